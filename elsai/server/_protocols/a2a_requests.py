"""Reading an A2A request."""

from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import msgspec
from msgspec import UNSET, UnsetType

from elsai.core.data.frozen import freeze, to_json
from elsai.core.data.messages import Json, LoggedMessage
from elsai.server._conversations.refusals import Refusal
from elsai.server._conversations.words import answer_in
from elsai.server._http.responses import without_parameters
from elsai.server._protocols.a2a_errors import A2aCode
from elsai.server._protocols.files import KNOWN_MEDIA_TYPES, blocks_for_file
from elsai.server._protocols.inputs import answer_of, chat_message_of
from elsai.server._protocols.jsonrpc import RequestId, RpcError, read_params

T = TypeVar("T")
_Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0)]

VERSION = "1.0"
TEXT = "text/plain"
JSON = "application/json"
INPUT_MODES = (*KNOWN_MEDIA_TYPES, JSON)
HOW_TO_ANSWER = 'Answer "yes" or "no", or with a data part such as {"answers": {"ID": true}}.'


class A2aCall(msgspec.Struct):
    """A JSON-RPC request. Its `params` are as A2A 1.0 has them for its `method`."""

    jsonrpc: Literal["2.0"]
    id: RequestId
    method: str
    params: Any = {}


class _Strict(msgspec.Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    """Refuses an unknown field, since that would not be honoured. `metadata` is taken, and is not used."""

    metadata: dict[str, Any] | None = None


class _Part(_Strict):
    text: str | UnsetType = UNSET
    raw: str | UnsetType = UNSET
    url: str | UnsetType = UNSET
    data: Any = UNSET
    filename: str = ""
    media_type: str = ""


class Message(_Strict):
    """A client's message. An extension that the card does not require may be passed over."""

    message_id: str
    role: Literal["ROLE_USER"]
    parts: Annotated[list[_Part], msgspec.Meta(min_length=1)]
    context_id: str = ""
    task_id: str = ""
    extensions: list[str] = []
    reference_task_ids: list[str] = []


class Configuration(_Strict):
    """How a client wants its reply."""

    accepted_output_modes: list[str] = []
    task_push_notification_config: dict[str, Any] | None = None
    history_length: _Count | None = None
    return_immediately: bool = False

    def accepts(self, media_type: str) -> bool:
        """Whether the client can take output of this type."""
        covering = (media_type, media_type.partition("/")[0] + "/*", "*/*")
        return any(without_parameters(mode) in covering for mode in self.accepted_output_modes or ["*/*"])


class SendParams(_Strict):
    """The params of SendMessage and SendStreamingMessage. The card names no `tenant`."""

    message: Message
    configuration: Configuration = msgspec.field(default_factory=Configuration)
    tenant: Literal[""] = ""


class TaskParams(_Strict):
    """The params of GetTask, CancelTask and SubscribeToTask."""

    id: str
    history_length: _Count | None = None
    tenant: Literal[""] = ""


def params_of(call: A2aCall, shape: type[T]) -> T:
    """Read a call's params, which have this shape."""
    try:
        freeze(call.params)  # which refuses what is nested too deeply
    except ValueError as error:
        raise Refusal(400, f"The parameters are not valid: {error!s:.300}.") from None
    return read_params(call.params, shape)


def require_the_version(given: str | None) -> None:
    """Refuse any version but ours. A request that names none is of 0.3, and a patch does not count."""
    version = (given or "0.3").strip()
    if version.split(".")[:2] != VERSION.split("."):
        raise RpcError(
            A2aCode.VERSION_NOT_SUPPORTED,
            f"This agent speaks A2A-Version {VERSION}, and not {version!r:.20}.",
        )


def prompt_in(parts: Sequence[_Part]) -> LoggedMessage:
    """Read a message that begins a task. Data reaches the model as JSON."""
    return chat_message_of([block for part in parts for block in _blocks_of(part)])


def answers_in(parts: Sequence[_Part]) -> Mapping[str, object] | bool | None:
    """Read a message for a task that asks: answers by their ids, or a yes or no. Any other gives `None`."""
    match list(map(_content_of, parts)):
        case [("text", text)]:
            return answer_in(text)
        case [("data", {"answers": dict(answers), **rest})] if answers and not rest:
            return {name: answer_of(given) for name, given in answers.items()}
    return None


def _content_of(part: _Part) -> tuple[str, Any]:
    kinds = [kind for kind in ("text", "raw", "url", "data") if getattr(part, kind) is not UNSET]
    if len(kinds) != 1:
        raise Refusal(400, "A part has exactly one of text, raw, url and data.")
    return kinds[0], getattr(part, kinds[0])


def _blocks_of(part: _Part) -> list[Json]:
    kind, content = _content_of(part)
    if kind == "url":
        raise RpcError(A2aCode.UNSUPPORTED_OPERATION, "No link is fetched. Send the file's bytes as raw.")
    media_type = without_parameters(part.media_type)
    needs_a_known_type = kind == "raw" or media_type != ""
    if needs_a_known_type and media_type not in INPUT_MODES:
        raise RpcError(
            A2aCode.CONTENT_TYPE_NOT_SUPPORTED,
            f"A part's mediaType is one of {', '.join(INPUT_MODES)}, and not {media_type!r:.100}.",
        )
    if kind == "raw":
        return blocks_for_file(media_type, _in_standard_base64(content), part.filename)
    return [{"text": content if kind == "text" else to_json(content)}]


def _in_standard_base64(encoded: str) -> str:
    """Give bytes in the usual base64. Protobuf's JSON also allows the alphabet for URLs, and no padding."""
    padded = encoded + "=" * (-len(encoded) % 4)
    try:
        return b64encode(b64decode(padded, altchars="-_", validate=True)).decode()
    except ValueError:
        raise Refusal(400, "A part's raw is not valid base64.") from None
