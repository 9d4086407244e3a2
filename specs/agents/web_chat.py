"""A chat API for refunds.yaml. Any number of these processes can share one store.

Run it with `uvicorn --app-dir specs/agents web_chat:app`. Add your own authentication: whoever knows a
session id can read that conversation and approve its calls.
"""

import json
import os
from pathlib import Path

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from elsai import load_agent
from elsai.errors import ElsaiError

agent = load_agent(Path(__file__).with_name("refunds.yaml"), store=os.environ.get("ELSAI_STORE", "chat.db"))


async def chat(request):
    """Takes {"prompt": ...} or {"answers": {id: true}}, and streams server-sent events."""
    body, session = await request.json(), agent.session(request.path_params["session"])

    async def events():
        try:
            async for item in session.stream_async(body.get("prompt"), answers=body.get("answers")):
                if result := item.get("result"):
                    questions = {asked.id: asked.tool_use for asked in result.interrupts}
                    item = {"stop_reason": result.stop_reason, "text": str(result), "questions": questions}
                yield f"data: {json.dumps(item)}\n\n"
        except ElsaiError as error:
            yield f"data: {json.dumps({'error': type(error).__name__})}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


async def stop(request):
    """The stop button. It works whichever process is running the conversation."""
    await run_in_threadpool(agent.session(request.path_params["session"]).cancel)
    return JSONResponse({"stopping": True})


app = Starlette(
    routes=[
        Route("/chat/{session}", chat, methods=["POST"]),
        Route("/chat/{session}/stop", stop, methods=["POST"]),
    ]
)
