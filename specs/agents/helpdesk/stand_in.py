"""A few rules in the place of a model. They play the help desk, the judge, and the rewriter of prompts."""

import json
import re

from elsai.testing import ScriptedModel, tool_call


class StandIn:
    model_id = "stand-in"

    def stream(self, request):
        return ScriptedModel([reply], usage={"inputTokens": 500, "outputTokens": 50}).stream(request)


def reply(request):
    last = request.messages[-1]["content"][0]
    if request.system_prompt.startswith("You grade"):
        return judge(json.loads(last["text"]))
    if request.system_prompt.startswith("You improve"):
        return rewrite(json.loads(last["text"]))
    if "toolResult" in last:
        return f"It arrives on {last['toolResult']['content'][0]['text']}."
    if "delivery_date" in request.system_prompt:
        return tool_call("delivery_date", order=int(re.search(r"\d+", last["text"])[0]))
    return "It is on its way."


def judge(transcript):
    has_a_date = bool(re.search(r"\d+ March", transcript["conversation"][-1]["content"][0]))
    return json.dumps(
        {"reason": "It gives a date." if has_a_date else "It gives no date.", "passed": has_a_date}
    )


def rewrite(shown):
    lacks_a_date = any("no date" in trial["reason"] for trial in shown["trials"])
    advice = " Look up the date with delivery_date, and say it." if lacks_a_date else ""
    return shown["system_prompt"] + advice
