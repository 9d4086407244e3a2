"""What a person wrote, told apart into their words and their files."""

from collections.abc import Iterable, Sequence

from elsai.core import events as e
from elsai.core.data.frozen import to_json
from elsai.core.data.messages import Json, Message
from elsai.server._conversations.attachments import as_attached
from elsai.server._transcripts.entries import Attachment


def blocks_in(event: e.Event | None) -> list[Json]:
    """Give the blocks of the prompt or the sent message that an event has, if it has one."""
    if isinstance(event, e.MessageReceivedEvent):
        return users_blocks([event.message])
    return users_blocks(event.messages) if isinstance(event, e.BeforeInvocationEvent) else []


def users_blocks(messages: Iterable[Message]) -> list[Json]:
    """Join the blocks of the user's messages."""
    return [block for message in messages if message["role"] == "user" for block in message["content"]]


def text_in(blocks: Sequence[Json]) -> str:
    """Give what was typed, with any data that a chat client has added."""
    paragraphs = []
    for block in as_attached(blocks):
        if "text" in block:
            paragraphs.append(block["text"])
        elif "part" in block:
            paragraphs.append(to_json(block["part"]))
    return "\n\n".join(paragraphs)


def attachments_in(blocks: Sequence[Json]) -> list[Json]:
    """Give the blocks that are images or documents, each with its name if it has one."""
    return [block for block in as_attached(blocks) if "image" in block or "document" in block]


def files_in(blocks: Sequence[Json]) -> list[Attachment]:
    """Describe those."""
    files = []
    for block in attachments_in(blocks):
        is_an_image = "image" in block
        media = block["image" if is_an_image else "document"]
        unnamed = f"{'image' if is_an_image else 'document'}.{media['format']}"
        files.append(Attachment(media.get("name") or unnamed, is_an_image))
    return files
