"""How Sphinx makes a site of these pages. They are plain Markdown, and the README is the front page."""

import html
import re
import shutil
import tomllib
from pathlib import Path

project = "elsai"
release = tomllib.loads(Path("../pyproject.toml").read_text("utf-8"))["project"]["version"]
root_doc = "README"
include_patterns = ["README.md", "docs/**.md", "specs/machine.md"]
extensions = ["myst_parser"]
myst_heading_anchors = 4
html_theme = "furo"
html_show_copyright = False
html_copy_source = False


def as_a_diagram(block):
    diagram = f'<pre class="mermaid" style="background: white">{html.escape(block[1])}</pre>'
    return f"```{{raw}} html\n{diagram}\n```"


def add_mermaid(app, page, template, context, doctree):
    """Only pages with a diagram load it. `tools/docs` puts it into the site."""
    if 'class="mermaid"' in context.get("body", ""):
        app.add_js_file("mermaid.min.js")


def adapt(app, name, source):
    """Make the sidebar from the README's tables, and leave each diagram for Mermaid to draw."""
    text = source[0].replace("```pyi", "```python")
    text = re.sub(r"(?s)```mermaid\n(.*?)```", as_a_diagram, text)
    if name.startswith("specs/"):
        text = f"---\norphan: true\n---\n{text}"  # which a page links to, and the sidebar does not
    if name == root_doc:
        for section in text.partition("\n## Manual\n")[2].split("\n### ")[1:]:
            caption = section.splitlines()[0]
            pages = "\n".join(re.findall(r"^\| \[.*?\]\((.*?)\)", section, re.MULTILINE))
            text += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"
    source[0] = text


def add_index(app, error):
    if error is None:
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def setup(app):
    app.connect("source-read", adapt)
    app.connect("html-page-context", add_mermaid)
    app.connect("build-finished", add_index)
