"""A model's Markdown as HTML that is safe in the console: it runs nothing, and loads nothing."""

import re
from collections.abc import Sequence
from contextlib import suppress
from html import escape

import msgspec
from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markdown_it.utils import EnvType, OptionsDict

_SAFE_ADDRESS = re.compile("https?://|mailto:", re.IGNORECASE)
_MOST_GROWTH_BY_INDENTING = 20


def _start_of_link(address: str) -> str:
    """Its title is its address, so that it cannot pass for another. With none, it would open the console."""
    if not address:
        return "<a>"
    return f'<a href="{escape(address)}" title="{escape(address)}" target="_blank" rel="noopener noreferrer">'


class _Renderer(RendererHTML):
    """markdown-it calls the method that is named after a token's type."""

    def link_open(self, tokens: Sequence[Token], index: int, options: OptionsDict, env: EnvType) -> str:
        return _start_of_link(str(tokens[index].attrs["href"]))

    def image(self, tokens: Sequence[Token], index: int, options: OptionsDict, env: EnvType) -> str:
        """Give a link. To load an image would send its address, and whatever a model put there, to a host."""
        token = tokens[index]
        address = str(token.attrs["src"])
        words = self.renderInlineAsText(token.children, options, env)
        return f"{_start_of_link(address)}[Image: {escape(words or address)}]</a>"

    def heading_open(self, tokens: Sequence[Token], index: int, options: OptionsDict, env: EnvType) -> str:
        """Keep every heading below those of the page itself."""
        return f'<h3 class="{tokens[index].tag}">'

    def heading_close(self, tokens: Sequence[Token], index: int, options: OptionsDict, env: EnvType) -> str:
        return "</h3>\n"

    def th_open(self, tokens: Sequence[Token], index: int, options: OptionsDict, env: EnvType) -> str:
        """Align a cell by a class, since the page allows no style in an attribute."""
        token = tokens[index]
        side = str(token.attrs.get("style", "left")).removeprefix("text-align:")
        return f'<{token.tag} class="align-{side}">'

    td_open = th_open


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """Leave any other link as text. A relative one would lead into the console."""
        return _SAFE_ADDRESS.match(url) is not None


_MARKDOWN = _Markdown("js-default", {"html": False, "breaks": True}, renderer_cls=_Renderer)
# A line such as "[1]: https://…" would be hidden, and each use of it would repeat an address of any length.
_MARKDOWN.disable("reference")


def html_of(text: str) -> str:
    """Render a reply. One that is JSON, as a typed answer is, is shown as code."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(msgspec.DecodeError, RecursionError):
            return f'<pre><code class="language-json">{escape(_indented(text))}</code></pre>'
    return str(_MARKDOWN.render(text))


def _indented(json: str) -> str:
    """Indent JSON, unless it is nested so deeply that this would give little but spaces."""
    formatted = msgspec.json.format(json)
    return formatted if len(formatted) <= _MOST_GROWTH_BY_INDENTING * len(json) else json
