"""Searching for a better prompt."""

import asyncio
import json
import math
import re
import signal
import threading
from pathlib import Path

import pytest

from elsai import Agent
from elsai.errors import ConfigError, ElsaiError, ModelError
from elsai.evals import Called, Case, Report, TrialOutcome, compare, optimize, optimize_async
from elsai.evals._optimize.held_out import shows_a_gain
from elsai.models import FallbackModel, ModelResponse, OpenAIModel
from elsai.stores import MemoryStore
from elsai.testing import ScriptedModel
from tests.evals.agents import Ruled, calls_then_repeats, last_text, ruled
from tests.evals.planted import CONFIG, RULES, Lucky, Planted, cases, is_a_reflection, planted
from tests.support import ROOT, add, run_python, wait_until


def test_it_finds_a_planted_gain_in_two_steps_and_shows_it_on_cases_that_the_search_never_saw(capsys):
    requests, statuses, progress = [], [], []
    agent = planted(requests.append)
    best = optimize(
        agent, cases(), on_status=statuses.append, on_progress=lambda done, _: progress.append(done)
    )

    assert best.is_better and all(rule in best.system_prompt for rule in ("Be brief.", *RULES.values()))
    assert "Here it is" not in best.system_prompt and best.candidate == best.system_prompt
    assert (best.before.score, best.after.score, best.comparison.difference) == (0, 1, 1)
    assert (len(best.comparison.paired), best.cost) == (8, len(requests) / 100)
    assert "The new prompt is better" in str(best) and "every case passing, after 2 rounds" in str(best)

    held_out = [case.prompt for case in cases() if case.name in best.comparison.paired]
    reflections = [last_text(request) for request in requests if is_a_reflection(request)]
    assert not any(prompt in shown for prompt in held_out for shown in reflections)
    asked = [(each.system_prompt, last_text(each)) for each in requests if not is_a_reflection(each)]
    assert {prompt for prompt, question in asked if question in held_out} == {"Be brief.", best.system_prompt}
    assert len(set(asked)) == len(asked) == progress[-1]
    assert any(status.startswith("Round 2 of at most 20") for status in statuses)
    assert str(agent("How much?")) == "7" and capsys.readouterr() == ("", "")


def test_a_prompt_that_only_knows_the_searched_cases_is_not_believed():
    class Memorising(Planted):
        def answer(self, request, question):
            return "7 euros, 7 days" if question in (request.system_prompt or "") else "7"

        def reflect(self, shown):
            questions = [each["trial"]["conversation"][0]["content"][0] for each in shown["trials"]]
            return " ".join([shown["system_prompt"], *questions])

    best = optimize(Agent(Memorising()), cases())
    assert (best.is_better, best.system_prompt, best.cost) == (False, None, None)
    assert "How much" in best.candidate and "from 0.00 to 1.00" in best.search
    assert str(best).startswith("No gain was shown, so keep your prompt")


def test_where_no_prompt_is_better_the_search_is_fooled_and_the_test_is_not():
    results = [optimize(Agent(Lucky(seed), system_prompt="Hi."), cases(), max_rounds=4) for seed in range(20)]
    assert sum(each.candidate is not None for each in results) >= 8
    assert sum(each.is_better for each in results) <= 1
    assert all(each.system_prompt == "Hi." for each in results if not each.is_better)


@pytest.mark.parametrize("held_out", [6, 7, 8, 9, 10, 12, 16, 24, 40])
def test_the_exact_chance_of_claiming_a_gain_that_is_not_there_is_under_5_percent(held_out):
    def is_claimed(ups, downs):
        same = held_out - ups - downs
        before, after = [0] * ups + [1] * downs + [0] * same, [1] * ups + [0] * downs + [0] * same
        reports = (
            Report(TrialOutcome(str(at), "", score) for at, score in enumerate(each))
            for each in (before, after)
        )
        return shows_a_gain(compare(*reports))

    claims = [
        (ups, downs)
        for ups in range(held_out + 1)
        for downs in range(min(ups, held_out - ups + 1))
        if is_claimed(ups, downs)
    ]
    for moves in (
        0.05,
        0.1,
        0.15,
        0.2,
        0.25,
        0.35,
        0.5,
    ):  # the chance that a case goes up, and that it goes down
        chance = sum(
            math.comb(held_out, ups)
            * math.comb(held_out - ups, downs)
            * moves ** (ups + downs)
            * (1 - 2 * moves) ** (held_out - ups - downs)
            for ups, downs in claims
        )
        assert 0 < chance <= 0.05


def test_trials_with_no_score_count_against_the_new_prompt():
    def breaks_on_the_old_answers(trial):
        return 1 / (str(trial.result) != "7")

    bare = [Case(case.name, case.prompt, case.expected if "1" in case.name else None) for case in cases(40)]
    best = optimize(planted(), bare, [breaks_on_the_old_answers])
    unscored = len(best.comparison.unscored)
    assert unscored and best.comparison.difference == pytest.approx(1 - unscored / 16)

    with pytest.raises(ElsaiError, match=r"No trial has a score.*ZeroDivisionError"):
        optimize(planted(), [Case(case.name, case.prompt) for case in cases()], [breaks_on_the_old_answers])


def test_a_pass_after_a_call_that_the_recording_lacks_is_no_evidence():
    def adds_if_told(request):
        return calls_then_repeats("add", a=1, b=1)(request) if request.system_prompt else "Two."

    agent = ruled(adds_if_told, tools=[add])
    sessions = [agent.session() for _ in range(12)]
    suite = [Case.from_log(each(f"Sum {each.session_id}.") and each.log) for each in sessions]
    options = {"graders": [Called("add")], "reflection_model": Ruled(lambda _: "Use add.")}
    missed = optimize(agent, suite, **options)
    assert (missed.after.score, missed.is_better) == (1, False) and "a call to add" in str(missed)
    assert optimize(agent, suite, live_tools=["add"], **options).is_better


def test_a_model_that_gets_better_by_itself_gives_the_new_prompt_no_gain():
    class Learning(Planted):
        calls = 0

        def answer(self, request, question):
            self.calls += 1
            return "7 euros, 7 days" if self.calls > 12 else "7"

    best = optimize(Agent(Learning()), cases())
    assert best.candidate is not None and (best.is_better, best.comparison.difference) == (False, 0)


@pytest.mark.parametrize("max_cost", [0.005, 0.075, 0.2, 0.355, 0.47, 0.55, 0.8])
def test_it_never_spends_past_max_cost_and_keeps_enough_back_for_the_test(max_cost):
    calls = []
    best = optimize(planted(calls.append), cases(), max_cost=max_cost, max_concurrency=8)
    assert best.cost == len(calls) / 100 <= max_cost
    assert (best.before.errors, best.after.errors) == (0, 0)
    assert ("at max_cost" in best.search, best.candidate is None) == (max_cost < 0.6, max_cost < 0.4)


@pytest.mark.parametrize(("options", "tokens"), [({"max_tokens": 32_000}, 32_000), ({}, 128_000)])
def test_a_call_needs_room_for_the_longest_reply_that_its_model_can_give(server, options, tokens):
    model = OpenAIModel("planted", base_url=server.url, api_key="dummy", **options)
    longest = tokens * 1.25 / 1e6
    enough_for_the_rest = 0.12 + 1.25 * 0.16
    best = optimize(
        planted(), cases(), reflection_model=model, max_cost=enough_for_the_rest + longest - 0.001
    )
    assert server.requests == [] and "at max_cost, after 1 round" in best.search


@pytest.mark.parametrize(("max_tokens", "is_called"), [(None, False), (-1, False), (100_000, True)])
@pytest.mark.parametrize("is_a_fallback", [False, True])
def test_a_long_reply_from_a_model_of_ones_own_cannot_pass_max_cost(
    server, max_tokens, is_called, is_a_fallback
):
    class Wordy:
        model_id = "planted"

        async def stream(self, request):
            calls.append(request)
            usage = {"inputTokens": 1, "outputTokens": max_tokens if is_called else 128_000}
            yield ModelResponse({"role": "assistant", "content": [{"text": "7"}]}, "end_turn", usage)

    calls, model = [], Wordy()
    if max_tokens is not None:
        model.max_tokens = max_tokens
    if is_a_fallback:
        model = FallbackModel(
            model, OpenAIModel("planted", base_url=server.url, api_key="dummy", max_tokens=9)
        )
    best = optimize(Agent(model, config=CONFIG), cases(), max_cost=0.15)
    assert len(calls) == is_called and best.cost <= 0.15


def test_an_agent_that_a_grader_runs_draws_on_max_cost_too():
    calls = []

    async def second_opinion(trial):
        return bool(await planted(calls.append).invoke_async("How much?"))

    best = optimize(planted(calls.append), cases(), [second_opinion], max_cost=0.15)
    assert 0.1 < best.cost == len(calls) / 100 <= 0.15


def optimize_in_a_process(max_cost, code=0):
    return run_python(ROOT / "tests/evals/planted.py", max_cost, code=code, cwd=Path.cwd())


def test_it_goes_on_after_kills_in_every_stage_and_pays_again_only_for_what_was_cut_off(folder):
    calls = []
    whole = optimize(planted(calls.append), cases())
    first_reflection = next(number for number, each in enumerate(calls, 1) if is_a_reflection(each))
    Path("kill-at").write_text(f"3 {first_reflection + 2} {len(calls) - 2}")
    for _ in range(3):
        optimize_in_a_process(5, code=-signal.SIGKILL)
    best = json.loads(optimize_in_a_process(5))

    billed = len(Path("ledger").read_text())
    assert (best["system_prompt"], best["is_better"]) == (whole.system_prompt, True)
    assert len(calls) + 3 <= billed <= len(calls) + 3 * 4  # four calls at once
    assert billed / 100 <= best["cost"] <= (len(calls) + 3 * 5) / 100


def test_a_resume_counts_what_was_spent_and_cannot_search_on_once_the_test_was_taken():
    calls, store = [], MemoryStore()
    agent = planted(calls.append)
    options = {"store": store, "resume": True}
    for _ in range(2):
        poor = optimize(agent, cases(), max_cost=0.3, **options)
        assert (poor.candidate, poor.system_prompt, poor.cost) == (None, "Be brief.", len(calls) / 100)
        assert poor.cost <= 0.3 and "No better prompt was found" in str(poor)

    halfway = optimize(agent, cases(), max_rounds=1, **options)
    paid = len(calls)
    again = optimize(agent, cases(), max_rounds=9, **options)
    assert (again.candidate, again.cost, len(calls)) == (halfway.candidate, paid / 100, paid)
    stricter = [Case(each.name, each.prompt, "8") for each in cases()]
    assert optimize(agent, stricter, reflection_model=Ruled(lambda _: ""), **options).candidate is None
    assert halfway.after.score < 1 == optimize(agent, cases(), store=store).after.score


def test_cases_that_give_each_other_away_stay_on_one_side_and_erasing_takes_the_reflections():
    store = MemoryStore()
    suite = []
    for number in range(12):
        session = planted(store=store, session_id=f"t-{number}")
        for invocation in (1, 2):
            session(f"How much is order {number}, part {invocation}?")
            suite.append(Case.from_log(session.log, invocation=invocation, expected="7 euros"))

    def quotes(request):
        first = json.loads(last_text(request))["trials"][0]["trial"]["conversation"][0]["content"][0]
        return f"{RULES['euros']} As in: {first}"

    best = optimize(planted(), suite[::-1], reflection_model=Ruled(quotes), store=store)

    assert (best.is_better, len(best.before.cases), len(best.comparison.paired)) == (True, 12, 6)
    assert len({name.partition("#")[0] for name in best.before.cases}) == 6
    assert any(info.agent == "reflection" for info in store.find())
    quoted = re.search(r"order (\d+),", best.system_prompt)
    store.erase(f"t-{quoted[1]}")
    assert not any(quoted[0] in repr(event) for info in store.logs() for event in store.read(info.session_id))
    with pytest.raises(ConfigError, match=r"With 11 cases.*count as one"):
        optimize(planted(), suite[2:])


async def echo(flow, text):
    return text


@pytest.mark.parametrize(
    ("agent", "count", "options", "words"),
    [
        ({}, 11, {}, "With 11 cases, no prompt could be shown to be better"),
        ({"system_prompt": lambda context: "Hi."}, 20, {}, "is a function"),
        ({}, 20, {"held_out": 1}, "between 0 and 1"),
        ({}, 20, {"resume": True}, "needs the store"),
        ({}, 20, {"reflection_model": ScriptedModel([]), "max_cost": 5}, "price"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_spent(agent, count, options, words):
    calls = []
    with pytest.raises(ConfigError, match=words):
        optimize(planted(calls.append, **agent), cases(count), **options)
    assert calls == []


def test_a_workflow_is_refused():
    with pytest.raises(ConfigError, match="workflow has no system prompt"):
        optimize(Agent(workflow=echo, config=CONFIG), cases())


def searches():
    return [thread for thread in threading.enumerate() if thread.name == "elsai-search"]


def test_a_reflection_that_fails_loses_nothing_that_was_found_and_a_silent_one_only_its_round():
    with pytest.raises(ModelError, match="No such key"):
        optimize(planted(), cases(), reflection_model=Ruled(lambda _: ModelError("No such key.")))
    once = ScriptedModel([" ".join(["Be brief.", RULES["euros"]])] * 2)
    salvaged = optimize(planted(), cases(), reflection_model=once)
    assert RULES["euros"] in salvaged.candidate and "the reflection failed" in salvaged.search
    silent = Ruled(lambda _: "")
    assert optimize(planted(), cases(), reflection_model=silent, max_rounds=3).candidate is None
    assert len(silent.requests) == 3
    wait_until(lambda: not searches())


def test_a_cancel_ends_the_search():
    async def cancelled():
        has_begun = asyncio.Event()

        async def stall(_):
            has_begun.set()
            await asyncio.Event().wait()

        task = asyncio.create_task(optimize_async(planted(), cases(), reflection_model=Ruled(stall)))
        await has_begun.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancelled())
    wait_until(lambda: not searches())
