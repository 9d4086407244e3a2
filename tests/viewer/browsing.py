"""What the tests of the console's screens share."""

from playwright.sync_api import expect

from tests.server.desk import TOKEN
from tests.support import ROOT, unavailable

expect.set_options(timeout=20_000)

NASTY = "<img src=x onerror=console.log(1)></script>"
PHONE = {"width": 360, "height": 740}
AXE = ROOT / "tests/server/clients/node_modules/axe-core/axe.min.js"

VIOLATIONS = """async () => {
  const { violations } = await axe.run(document, { preload: false, resultTypes: ["violations"] });
  return violations.flatMap(({ id, nodes }) =>
    nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`));
}"""
# As in WCAG, a link within text is exempt, and so is what a larger control does too: a whole row stands for
# its link, and the menu of periods for a chart's bars.
SMALL_TARGETS = """() => [...document.querySelectorAll("a[href], button, input, select, textarea, summary")]
  .filter((node) => node.checkVisibility() && !node.matches(".visually-hidden, .row-link, .bar"))
  .filter((node) => getComputedStyle(node).pointerEvents !== "none")
  .filter((node) => !(node.matches("a") && getComputedStyle(node).display === "inline"))
  .filter((node) => {
    const { width, height } = (node.closest("label") ?? node).getBoundingClientRect();
    return Math.min(width, height) < 43.5;
  })
  .map((node) => node.outerHTML)"""
SCROLLS_SIDEWAYS = """() => [document.documentElement, ...document.querySelectorAll("main")]
  .some((node) => node.scrollWidth > node.clientWidth)"""


def run(client, session, prompt, user="ada", wait="true", tenant="acme"):
    path = f"/agents/desk/sessions/{session}/runs?wait={wait}"
    assert client.post(path, json={"prompt": prompt}, headers={"x-user": user, "x-tenant": tenant}).is_success


def sign_in(page, client, place="runs", token=TOKEN):
    page.goto(f"{client.base_url}#{place}")
    page.fill("#token", token)
    page.keyboard.press("Enter")
    expect(page.locator("#operator")).to_be_visible()
    return page


def check_accessibility(page):
    """Have axe-core check what is shown, light and dark, and then see that it suits a phone."""
    if not AXE.exists():
        unavailable("There is no axe-core. Install Node and the packages in tests/server/clients.")
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE.read_text())
    size = page.viewport_size
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate(VIOLATIONS) == []
    page.set_viewport_size(PHONE)
    assert page.evaluate(SMALL_TARGETS) == []
    assert not page.evaluate(SCROLLS_SIDEWAYS)
    page.set_viewport_size(size)
