"""A file's text as the model sees it, and the way back to the bytes that its owner saved.

The model sees no byte order mark, and "\\n" at the end of each line.
"""

import codecs
import re
from collections import defaultdict, deque
from itertools import islice
from typing import NamedTuple

_MARKS = {  # UTF-32's come first, since one starts with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_MARK = re.compile(b"|".join(_MARKS))

_WESTERN = "cp1252"
_OTHER_SCRIPTS = ["cp1251", "koi8_r", "cp1253", "cp1255", "cp1256", "cp874"]
_OTHER_SCRIPTS += ["cp932", "euc_jp", "gb18030", "cp949", "cp950"]
_WORD_BEYOND_ASCII = re.compile(rb"[\x80-\xff]\S{0,200}")
_RUN_BEYOND_ASCII = re.compile(rb"(?:[\x80-\xff][@-~]?){3,}")  # a character's second byte may be ASCII
_SAMPLE_WORDS = 500


class TextFile(NamedTuple):
    """A file's text, with its own line endings, and how it is stored.

    Bytes that mean nothing in the encoding are lone surrogates in the text. `is_certain` is false if the
    encoding is a guess that new characters should not rely on.
    """

    text: str
    encoding: str = "utf-8"
    mark: bytes = b""
    is_certain: bool = True

    def encode(self, text: str) -> bytes:
        """Give the bytes of a file that is stored like this one."""
        return self.mark + text.encode(self.encoding, "surrogateescape")


def decode(data: bytes) -> TextFile | None:
    """Give the text of a file, or None if it is binary."""
    mark = found[0] if (found := _MARK.match(data)) else b""
    encoding = _MARKS.get(mark, "utf-8")
    body = data[len(mark) :]
    try:
        file = TextFile(body.decode(encoding), encoding, mark)
    except UnicodeDecodeError:
        if encoding != "utf-8" or b"\0" in body:
            return None
        encoding = "utf-8" if mark else _guess_encoding(body)
        file = TextFile(body.decode(encoding, "surrogateescape"), encoding, mark, encoding == _WESTERN)
    return None if "\0" in file.text else file


def plain_text(data: bytes) -> str | None:
    """Give the text of a file with "\\n" for each line ending, or None if it is binary."""
    if data.isascii():  # as most files are, which then have neither a mark nor an encoding to find
        text = data.decode("ascii")
        if "\0" not in text and "\r" not in text:
            return text
    file = decode(data)
    return None if file is None else LineEndings(file.text).plain()


def _guess_encoding(data: bytes) -> str:
    """Name the encoding of text that is not valid UTF-8, from its words that are not ASCII.

    Accents here and there are taken for Windows-1252, as in other files that elsai reads. From so little, the
    library would often guess another script.
    """
    sample = b" ".join(word[0] for word in islice(_WORD_BEYOND_ASCII.finditer(data), _SAMPLE_WORDS))
    as_utf8 = sample.decode(errors="replace")
    invalid = as_utf8.count("\ufffd")
    valid = sum(not character.isascii() for character in as_utf8) - invalid
    if valid >= invalid:
        return "utf-8"  # with some damage

    beyond_ascii = sum(byte > 0x7F for byte in sample)
    scattered = sum(byte > 0x7F for byte in _RUN_BEYOND_ASCII.sub(b"", sample))
    if scattered * 2 >= beyond_ascii:
        return _WESTERN

    from charset_normalizer import from_bytes

    best = from_bytes(sample, cp_isolation=_OTHER_SCRIPTS, preemptive_behaviour=False).best()
    return best.encoding if best and best.encoding in _OTHER_SCRIPTS else "utf-8"


def readable(text: str) -> str:
    """Give text in which each byte that could not be decoded is the replacement character."""
    return text if text.isascii() else re.sub("[\udc80-\udcff]", "\ufffd", text)


class LineEndings:
    """The line endings of one text. A carriage return alone is one only where there is no line feed."""

    def __init__(self, text: str) -> None:
        self._only_returns = "\n" not in text and "\r" in text
        self._text = text

    def plain(self) -> str:
        """Give the text with "\\n" for each ending."""
        if "\r" not in self._text:  # which is found out far sooner than `replace` would
            return self._text
        return self._text.replace("\r" if self._only_returns else "\r\n", "\n")

    def each(self) -> list[str]:
        """Give the endings, in order."""
        return re.findall("\r" if self._only_returns else "\r?\n", self._text)


def with_endings(text: str, endings: list[str]) -> str:
    """Put the endings, in order, in the place of each "\\n"."""
    return "".join(line + ending for line, ending in zip(text.split("\n"), [*endings, ""], strict=True))


def inherited_endings(new: str, old: str, old_endings: list[str], usual: str) -> list[str]:
    """Choose endings for text that replaces other text, whose endings may be mixed.

    A line that stays keeps its own. Any other takes that of the old line in its place, or else the usual one.
    """
    by_line: defaultdict[str, deque[str]] = defaultdict(deque)
    for line, ending in zip(old.split("\n"), old_endings, strict=False):
        by_line[line].append(ending)
    endings = []
    for index, line in enumerate(new.split("\n")[:-1]):
        if by_line.get(line):
            endings.append(by_line[line].popleft())
        else:
            endings.append(old_endings[index] if index < len(old_endings) else usual)
    return endings
