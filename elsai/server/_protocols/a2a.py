"""A2A 1.0 over JSON-RPC. A context is a session, a task an invocation, and a question `input-required`."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any
from urllib.parse import quote

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from elsai.agent._agent import session_of
from elsai.errors import ElsaiError
from elsai.server._conversations.failures import refusal_for
from elsai.server._conversations.refusals import Refusal, no_such_session
from elsai.server._conversations.session import ServedSession, name_for
from elsai.server._conversations.tasks import OpenQuestionError, Task, no_such_task
from elsai.server._http.exchange import CUT_SHORT, Exchange
from elsai.server._http.openapi import Endpoint, Errors
from elsai.server._http.responses import frame, json_response
from elsai.server._protocols import a2a_requests as wire
from elsai.server._protocols.a2a_errors import A2aCode, error_for, error_response, response_before_a_call
from elsai.server._protocols.a2a_replies import TaskRenderer, task_id_of
from elsai.server._protocols.a2a_requests import A2aCall, Configuration, Message
from elsai.server._protocols.inputs import message_id_of
from elsai.server._protocols.jsonrpc import Code, RpcError, RpcResponse, read_message, response
from elsai.server._protocols.optional import Setup

_PATH = "/agents/{agent}/a2a"


def endpoints(_: Setup) -> list[Endpoint]:
    """Give A2A's routes."""
    errors = Errors(RpcResponse, response_before_a_call)
    version = (("header", "A2A-Version", "string"),)
    return [
        Endpoint("POST", _PATH, call_a2a, {200: RpcResponse}, A2aCall, version, errors=errors),
        Endpoint("GET", f"{_PATH}/.well-known/agent-card.json", get_a2a_card, {200: dict[str, Any]}),
    ]


# The card


async def get_a2a_card(exchange: Exchange) -> Response:
    """Give an agent's A2A card. It needs a login, as does every route that names an agent.

    Its URL is made of the request's Host or X-Forwarded-Host, its X-Forwarded-Proto, and the app's prefix.
    """
    name = exchange.request.path_params["agent"]
    description = exchange.service.agent_named(name).description or f"The agent {name}."
    url = _base_url_of(exchange.request) + _PATH.format(agent=quote(name, safe=""))
    card = {
        "name": name,
        "description": description,
        "version": "1",
        "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": wire.VERSION}],
        "capabilities": {"streaming": True, "pushNotifications": False, "extendedAgentCard": False},
        "securitySchemes": {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
        "securityRequirements": [{"schemes": {"bearer": {"list": []}}}],
        "defaultInputModes": wire.INPUT_MODES,
        "defaultOutputModes": _output_modes_of(exchange),
        "skills": [{"id": name, "name": name, "description": description, "tags": [name]}],
    }
    return json_response(card)


def _base_url_of(request: Request) -> str:
    """Say how the client has reached the app. Nothing caches a card, so false headers mislead only it."""

    def forwarded(what: str) -> str:
        return request.headers.get(f"x-forwarded-{what}", "").partition(",")[0].strip().lower()

    is_secure = "https" in (request.scope["scheme"], forwarded("proto"))
    host = forwarded("host") or request.headers.get("host", "")
    prefix = quote(request.scope.get("root_path", "").rstrip("/"))
    return f"{'https' if is_secure else 'http'}://{host}{prefix}"


def _output_modes_of(exchange: Exchange) -> list[str]:
    definition = session_of(exchange.service.agent_named(exchange.request.path_params["agent"])).definition
    gives_only_text = definition.output is None and definition.workflow is None
    return [wire.TEXT] if gives_only_text else [wire.JSON, wire.TEXT]


# Calls


async def call_a2a(exchange: Exchange) -> Response:
    """Take a call of A2A 1.0, which must say so in `A2A-Version`.

    - `SendMessage` begins a task, or with a `taskId` answers one. Unless it has `returnImmediately`, it
      waits, through any sleep, until the task ends, asks or is stuck. `SendStreamingMessage` also streams the
      text, and the progress of the tools that the caller may see.
    - `GetTask` gives a task until it is rewound or erased. An invocation that was begun in any protocol also
      has an id such as `3:t7`: its number, and its session.
    - `CancelTask` ends that task, and leaves those behind it. If its tools take over five seconds to stop,
      the reply still says `working`.
    - `SubscribeToTask` streams a task that has not ended, and stays at an open question until somebody
      answers.

    A message has text, data, which the model gets as JSON, and files as `raw` bytes. Its `metadata` and
    `extensions` are not used. Its `messageId` counts once, and with other content is an error. With no
    `contextId`, the server makes one. A context runs one task at a time, up to 20 wait as `submitted`, and
    while a question is open a new one is refused.

    A task is `working` while it runs, sleeps or is stuck, and `failed` after an error or a limit. It is
    `input-required` at any question or client's tool, and the `metadata` of its status message then has the
    `interrupts` and `waits`. Its own has the `stopReason`. The artifact `text` is what the assistant last
    said, so in a stream each new message replaces it. The artifact `output` is typed output, as data, or as
    JSON text if `acceptedOutputModes` has only text.

    To answer, send one part: `{"data": {"answers": {ID: true}}}`, or the text `yes` or `no` for all that the
    sender may answer. A `yes` is refused if one of their questions has expired, or was answered by another,
    since their last answer: it may have been meant for that one.

    A2A's own errors come with HTTP 200. Push notifications, `ListTasks`, the extended card, `url` parts,
    `referenceTaskIds` of another context, a `tenant` and unknown fields are refused.
    """
    request = exchange.request
    exchange.service.agent_named(request.path_params["agent"])
    request_id = None
    try:
        call = read_message(await exchange.raw_body(), A2aCall)
        request_id = call.id
        wire.require_the_version(request.headers.get("a2a-version", request.query_params.get("A2A-Version")))
        return await _method_named(call.method)(exchange, call)
    except (Refusal, ElsaiError) as error:
        return error_response(refusal_for(error, exchange.person), request_id)


def _method_named(name: str) -> Callable[[Exchange, A2aCall], Awaitable[Response]]:
    if name in _METHODS:
        return _METHODS[name]
    if name.endswith(("TaskPushNotificationConfig", "TaskPushNotificationConfigs")):
        raise _no_push_notifications()
    code = A2aCode.UNSUPPORTED_OPERATION if name in _UNSUPPORTED else Code.METHOD_NOT_FOUND
    raise RpcError(code, f"This agent has no method {name!r:.60}. It has {', '.join(_METHODS)}.")


async def _send(exchange: Exchange, call: A2aCall) -> Response:
    params = wire.params_of(call, wire.SendParams)
    task = await _take(exchange, params)
    if task.state.status != "asking" and not params.configuration.return_immediately:
        await exchange.unless_abandoned(task.wait())
    return json_response(response(call.id, {"task": TaskRenderer(task, params.configuration).whole()}))


async def _send_streaming(exchange: Exchange, call: A2aCall) -> Response:
    params = wire.params_of(call, wire.SendParams)
    task = await _take(exchange, params)
    return _stream(exchange, call, task, params.configuration, follows=task.state.status != "asking")


async def _get(exchange: Exchange, call: A2aCall) -> Response:
    task, wanted = await _task_named_in(exchange, call)
    return json_response(response(call.id, TaskRenderer(task, wanted).whole()))


async def _cancel(exchange: Exchange, call: A2aCall) -> Response:
    task, wanted = await _task_named_in(exchange, call)
    await task.cancel()
    if task.state.status in ("done", "failed"):
        raise RpcError(A2aCode.TASK_NOT_CANCELABLE, "This task has ended.")
    return json_response(response(call.id, TaskRenderer(task, wanted).whole()))


async def _subscribe(exchange: Exchange, call: A2aCall) -> Response:
    task, wanted = await _task_named_in(exchange, call)
    if task.state.has_ended:
        raise RpcError(A2aCode.UNSUPPORTED_OPERATION, "This task has ended. GetTask gives it.")
    return _stream(exchange, call, task, wanted, follows=True)


_METHODS = {
    "SendMessage": _send,
    "SendStreamingMessage": _send_streaming,
    "GetTask": _get,
    "CancelTask": _cancel,
    "SubscribeToTask": _subscribe,
}
_UNSUPPORTED = ("ListTasks", "GetExtendedAgentCard")


async def _task_named_in(exchange: Exchange, call: A2aCall) -> tuple[Task, Configuration]:
    params = wire.params_of(call, wire.TaskParams)
    return await _find(exchange, params.id), Configuration(history_length=params.history_length)


async def _find(exchange: Exchange, task_id: str) -> Task:
    try:
        session = await exchange.session(_context_in(task_id))
        return await Task.find(session, task_id.partition(":")[0])
    except Refusal as refusal:
        if refusal.status in (400, 404, 409):  # it names no session of this agent
            raise no_such_task() from None
        raise


def _context_in(task_id: str) -> str:
    return task_id.partition(":")[2]


async def _take(exchange: Exchange, params: wire.SendParams) -> Task:
    """Begin a task with a message, or answer the one that it names."""
    message, wanted = params.message, params.configuration
    if wanted.task_push_notification_config is not None:
        raise _no_push_notifications()
    modes = _output_modes_of(exchange)
    if not any(map(wanted.accepts, modes)):
        raise RpcError(A2aCode.CONTENT_TYPE_NOT_SUPPORTED, f"This agent gives only {' or '.join(modes)}.")
    message_id_of(message.message_id)
    context = _context_in(message.task_id) or message.context_id or _new_context(exchange, message)
    if message.context_id not in ("", context):
        raise Refusal(400, "That task is not in that context.")
    if any(_context_in(task_id) != context for task_id in message.reference_task_ids):
        raise RpcError(A2aCode.UNSUPPORTED_OPERATION, "A message can refer only to tasks of its own context.")
    if message.task_id:
        return await _answer(exchange, message)
    return await _begin(exchange, message, context)


def _new_context(exchange: Exchange, message: Message) -> str:
    return "a2a-" + name_for(message.message_id, exchange.person, exchange.request.path_params["agent"])


async def _begin(exchange: Exchange, message: Message, context: str) -> Task:
    agent = exchange.request.path_params["agent"]
    is_named_here = not message.context_id
    served = await ServedSession.find(
        exchange.service, exchange.person, agent, context, is_named_here=is_named_here
    )
    try:
        return await Task.begin(served, message.message_id, wire.prompt_in(message.parts))
    except OpenQuestionError as error:
        task_id = task_id_of(error.name, context)
        raise Refusal(409, f"The task {task_id} waits for an answer. Send that with its taskId.") from None
    except Refusal as refusal:
        if str(refusal) == str(no_such_session()):  # for a tenant's operator, who may not name a new one
            raise Refusal(400, "There is no such context. To begin one, give no contextId.") from None
        raise


async def _answer(exchange: Exchange, message: Message) -> Task:
    task = await _find(exchange, message.task_id)
    answers = wire.answers_in(message.parts)
    if answers is None and task.state.status == "asking":
        raise Refusal(400, f"This task takes only an answer. {wire.HOW_TO_ANSWER}")
    if answers is None:
        raise Refusal(409, "This task takes no message. Send one with only its contextId, to begin another.")
    await task.answer(message.message_id, answers, msgspec.to_builtins(message.parts))
    return task


def _no_push_notifications() -> RpcError:
    return RpcError(A2aCode.PUSH_NOTIFICATION_NOT_SUPPORTED, "This agent sends no push notifications.")


def _stream(
    exchange: Exchange, call: A2aCall, task: Task, wanted: Configuration, *, follows: bool
) -> Response:
    """Stream the task as it stands, and if the client `follows` it, each change until it ends or asks."""
    renderer = TaskRenderer(task, wanted)

    async def frames() -> AsyncGenerator[bytes, None]:
        yield frame(response(call.id, {"task": renderer.whole()}))
        if not follows:
            return
        try:
            async with aclosing(task.updates()) as updates:
                async for update in updates:
                    for event in renderer.events_of(update):
                        yield frame(response(call.id, event))
        except Refusal as refusal:  # as when its session is erased meanwhile
            yield frame(error_for(refusal, call.id))

    return exchange.stream(frames(), frame(error_for(Refusal(500, CUT_SHORT), call.id)))
