"""What a person has attached to a message, told apart from what they typed.

A model can be given an image's name, and an app's own data, only as text. People get them back as they were.
"""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from elsai.core.data.frozen import to_json
from elsai.core.data.messages import Json

_IMAGES_NAME = re.compile(r"\[Image: (.+)\]", re.DOTALL)


def name_of_image(name: str) -> Json:
    """Give the block that goes before an image, and tells the model its name."""
    return {"text": f"[Image: {name}]"}


def as_attached(blocks: Iterable[Json]) -> list[Json]:
    """Give a message's blocks with each image's `name` in the image, and each data part as `{"part": …}`."""
    restored: list[Json] = []
    for block in blocks:
        name = _IMAGES_NAME.fullmatch(restored[-1].get("text", "")) if restored else None
        if name is not None and "image" in block:
            restored[-1] = {"image": {**block["image"], "name": name[1]}}
        elif (part := _data_part_in(block.get("text", ""))) is not None:
            restored.append({"part": part})
        else:
            restored.append(block)
    return restored


def words_of(blocks: Iterable[Json]) -> str:
    """Give what was typed in a message, or with nothing typed, the names of its files."""
    restored = as_attached(blocks)
    typed = [block["text"] for block in restored if "text" in block]
    files = [block.get("image") or block.get("document") or {} for block in restored]
    return " ".join(typed) or ", ".join(file["name"] for file in files if "name" in file)


def _data_part_in(text: str) -> dict[str, Any] | None:
    """Only text that the part would become again counts, so that the model is sent the same."""
    try:
        part = msgspec.json.decode(text, type=dict[str, Any])
        is_data = str(part.get("type")).startswith("data-") and "data" in part
        return part if is_data and to_json(part) == text else None
    except (ValueError, RecursionError):
        return None
