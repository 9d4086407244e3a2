"""A task as A2A has it. What the assistant has last said is one artifact, and typed output is another."""

from collections.abc import Iterator, Mapping
from typing import Any

from elsai.core.data.frozen import fingerprint, to_json
from elsai.core.data.messages import Json
from elsai.server._conversations.attachments import as_attached
from elsai.server._conversations.results import Status
from elsai.server._conversations.shown import Discarded, Happening, Piece, Progressed, Prompted, Said
from elsai.server._conversations.tasks import Task, TaskState
from elsai.server._conversations.words import notice_in
from elsai.server._protocols.a2a_requests import HOW_TO_ANSWER, JSON, Configuration
from elsai.server._protocols.files import media_type_of

_Object = dict[str, Any]
_STATES: Mapping[Status, str] = {
    "queued": "TASK_STATE_SUBMITTED",
    "running": "TASK_STATE_WORKING",
    "sleeping": "TASK_STATE_WORKING",
    "stuck": "TASK_STATE_WORKING",  # since it may yet go on, and a task that has failed never does
    "asking": "TASK_STATE_INPUT_REQUIRED",
    "done": "TASK_STATE_COMPLETED",
    "failed": "TASK_STATE_FAILED",
    "cancelled": "TASK_STATE_CANCELED",
}


def task_id_of(name: str, context: str) -> str:
    """Give a task's id. It holds its context, since a request about a task may give nothing else."""
    return f"{name}:{context}"


class TaskRenderer:
    """Renders one task for one request."""

    def __init__(self, task: Task, wanted: Configuration) -> None:
        self._task = task
        self._wanted = wanted
        self._task_id = task_id_of(task.name, task.session_name)
        self._ids = {"taskId": self._task_id, "contextId": task.session_name}
        self._streaming: str | None = None  # the id of the message whose pieces the client has

    def whole(self) -> _Object:
        """Give the task as it stands."""
        state = self._task.state
        artifacts = self._output_in(state)
        if text := self._last_said():
            artifacts.append(_text_artifact(text))
        task = {"id": self._task_id, "contextId": self._task.session_name, "status": self._status(state)}
        more = {"artifacts": artifacts, "history": self._history(), "metadata": _metadata_of(state)}
        return task | {key: value for key, value in more.items() if value}

    def events_of(self, update: Happening | TaskState) -> Iterator[_Object]:
        """Give the events that bring a client's copy up to date. Each new message replaces the text."""
        match update:
            case Piece(message_id, text):
                yield self._artifact_update(_text_artifact(text), append=self._streaming == message_id)
                self._streaming = message_id
            case Said(message_id, text, rest):
                has_pieces = self._streaming == message_id
                artifact = _text_artifact(rest if has_pieces else text)
                yield self._artifact_update(artifact, append=has_pieces, is_last=True)
                self._streaming = None
            case Discarded():
                yield self._artifact_update(_text_artifact(self._last_said()), is_last=True)
                self._streaming = None
            case Progressed(_, progress) if progress["message"]:
                message = self._notice(progress["message"], progress)
                yield {"statusUpdate": {**self._ids, "status": {"state": _STATES["running"], **message}}}
            case TaskState():
                for artifact in self._output_in(update):
                    yield self._artifact_update(artifact, is_last=True)
                status = {"status": self._status(update), "metadata": _metadata_of(update)}
                yield {"statusUpdate": self._ids | status}

    def _artifact_update(self, artifact: _Object, *, append: bool = False, is_last: bool = False) -> _Object:
        return {"artifactUpdate": {**self._ids, "artifact": artifact, "append": append, "lastChunk": is_last}}

    def _last_said(self) -> str:
        return next((each.text for each in reversed(self._task.happenings) if isinstance(each, Said)), "")

    def _output_in(self, state: TaskState) -> list[_Object]:
        output = None if state.result is None else state.result["output"]
        if output is None:
            return []
        part = {"data": output} if self._wanted.accepts(JSON) else {"text": to_json(output)}
        return [{"artifactId": "output", "name": "output", "parts": [part]}]

    def _status(self, state: TaskState) -> _Object:
        status = {"state": _STATES[state.status]}
        result = state.result
        words = None if result is None else notice_in(result, HOW_TO_ANSWER)
        if result is None or words is None:
            return status
        return status | self._notice(words, {key: result[key] for key in ("interrupts", "waits")})

    def _notice(self, words: str, details: Mapping[str, Any]) -> _Object:
        message_id = f"elsai-{fingerprint([self._task_id, words, details])}"
        return {"message": self._message(message_id, "ROLE_AGENT", [{"text": words}]) | {"metadata": details}}

    def _history(self) -> list[_Object]:
        said = [each for each in self._task.happenings if isinstance(each, Prompted | Said)]
        if (length := self._wanted.history_length) is not None:
            said = said[-length:] if length else []
        return list(map(self._message_of, said))

    def _message_of(self, said: Prompted | Said) -> _Object:
        if isinstance(said, Said):
            return self._message(said.id, "ROLE_AGENT", [{"text": said.text}])
        parts = list(map(_part_of, as_attached(said.content)))
        return self._message(said.client_id or said.id, "ROLE_USER", parts)

    def _message(self, message_id: str, role: str, parts: list[_Object]) -> _Object:
        return {"messageId": message_id, **self._ids, "role": role, "parts": parts}


def _metadata_of(state: TaskState) -> _Object:
    """Give the stop reason, since A2A's states do not say that a run sleeps, or was cut off."""
    return {} if state.result is None else {"stopReason": state.result["stop_reason"]}


def _text_artifact(text: str) -> _Object:
    return {"artifactId": "text", "name": "text", "parts": [{"text": text}]}


def _part_of(block: Json) -> _Object:
    if "text" in block:
        return {"text": block["text"]}
    media = block.get("image") or block.get("document")
    if media is None or "bytes" not in media["source"]:
        return {"data": block.get("part", block)}
    named = {"filename": media["name"]} if "name" in media else {}
    return {"raw": media["source"]["bytes"], "mediaType": media_type_of(media), **named}
