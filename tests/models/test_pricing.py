"""What each model call is logged as costing. Unknown is never zero."""

import pytest

from elsai import Agent
from elsai import hooks as h
from elsai.agent import AgentConfig, ModelMetrics, Price
from elsai.errors import ConfigError, ModelTransientError
from elsai.models import FallbackModel, OpenAIModel, TextDelta, _pricing
from elsai.models._choice import as_model
from elsai.replay import read_log, replay
from elsai.testing import ScriptedModel, tool_call
from tests.loopback import chunk, sse
from tests.support import ADD, NO_WAIT, ROOT, add, of_type, reply

MILLION = 1_000_000


def named(model_id, *replies):
    model = ScriptedModel(replies, usage={"inputTokens": MILLION, "outputTokens": MILLION})
    model.model_id = model_id
    return model


def priced(model, **prices):
    return Agent(model, tools=[add], config=AgentConfig(prices=prices, retry_strategy=NO_WAIT))


def costs(agent):
    return [call.cost for call in of_type(agent, h.AfterModelCallEvent)]


@pytest.mark.parametrize(
    ("price", "dollars"),
    [(Price(3, 15), 10 * 3 + 15), (Price(3, 15, cache_read=0.3, cache_write=4), 3 + 7 * 0.3 + 2 * 4 + 15)],
)
def test_cached_tokens_have_their_own_prices_or_else_the_input_price(price, dollars):
    usage = {"inputTokens": 10, "cacheReadInputTokens": 7, "cacheWriteInputTokens": 2, "outputTokens": 1}
    model = named("m", reply("Hi.", usage={key: count * MILLION for key, count in usage.items()}))
    assert priced(model, m=price)("Go.").metrics.cost == pytest.approx(dollars)


def test_the_services_figure_beats_the_users_prices_which_beat_the_table():
    usage = {"inputTokens": MILLION // 10, "outputTokens": MILLION // 10}

    def cost_of(own_figure, **prices):
        return priced(named("gpt-4o", reply("Hi.", usage=usage, cost=own_figure)), **prices)(
            "Go."
        ).metrics.cost

    assert cost_of(0.5, **{"gpt-4o": Price(1, 1)}) == 0.5
    assert cost_of(None, **{"gpt-4o": Price(1, 1)}) == 0.2
    assert cost_of(None) == 0.25 + 1


@pytest.mark.parametrize(
    ("name", "dollars"),
    [("anthropic:claude-sonnet-4-5", 0.018), ("openai:gpt-4o-mini", 0.00075), ("ollama:gpt-4o-mini", None)],
)
def test_the_table_is_asked_by_provider(name, dollars, monkeypatch):
    for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(variable, "dummy")
    usage = {"inputTokens": 1000, "outputTokens": 1000}
    assert _pricing.Pricing({}).cost(as_model(name), usage) == dollars


def test_the_local_model_is_free():
    assert _pricing.Pricing({}).cost(as_model("local"), {}) == 0


def test_without_the_extra_a_cost_limit_says_how_to_get_a_price(monkeypatch):
    monkeypatch.setattr(_pricing, "has_table", lambda: False)
    agent = priced(named("gpt-4o", "Hi."))
    with pytest.raises(ConfigError, match="or install the 'prices' extra"):
        agent("Go.", limits={"cost": 1})
    assert agent("Go.").metrics.cost is None


def test_openrouter_reports_its_cost_and_needs_no_price(server):
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "cost": 0.125}
    server.will(sse(chunk(content="Hi."), chunk(finish="stop"), {"choices": [], "usage": usage}, "[DONE]"))
    model = OpenAIModel("lab/new-model", provider="openrouter", base_url=server.url, api_key="dummy")
    with Agent(model) as agent:
        assert agent("Go.", limits={"cost": 1}).metrics.cost == 0.125


def test_a_fallback_costs_what_the_member_that_answered_does():
    model = FallbackModel(named("dear", ModelTransientError("Down.")), named("cheap", "Hi."))
    metrics = priced(model, dear=Price(100, 100), cheap=Price(1, 2))("Go.").metrics
    assert (metrics.cost, list(metrics.by_model)) == (3, ["cheap"])


def test_a_call_that_failed_before_any_output_costs_nothing():
    agent = priced(named("m", ModelTransientError("Down."), "Hi."), m=Price(1, 2))
    assert agent("Go.").metrics.cost == 3
    assert costs(agent) == [0, 3]


def test_one_call_without_a_price_makes_the_sum_unknown():
    child = Agent(named("mystery", "Found."), name="child")
    model = named("m", tool_call("child", prompt="Look."), "Done.")
    agent = Agent(model, tools=[child.as_tool()], config=AgentConfig(prices={"m": Price(1, 2)}))
    metrics = agent("Go.").metrics
    assert metrics.cost is None
    assert {name: (model.calls, model.cost) for name, model in metrics.by_model.items()} == {
        "m": (2, 6),
        "mystery": (1, None),
    }
    assert isinstance(metrics.by_model["m"], ModelMetrics)
    assert replay(agent.log).metrics == metrics


def test_output_with_no_usage_is_unknown_and_a_limit_is_charged_an_estimate():
    class Cut:
        model_id = "m"

        async def stream(self, request):
            yield TextDelta("word " * 600)
            raise ModelTransientError("The stream was cut.")

    agent = priced(Cut(), m=Price(0, 1000))
    result = agent("Go.", limits={"cost": 1.5})
    assert (result.stop_reason, result.metrics.cost) == ("limit_cost", None)
    assert [(call.cost, call.estimate) for call in of_type(agent, h.AfterModelCallEvent)] == [(None, 1)] * 2


def test_a_reply_that_never_counts_its_tokens_cannot_run_for_ever():
    silent = ScriptedModel([ADD] * 1000, usage={})
    result = priced(silent, scripted=Price(1000, 1000))("Go.", limits={"cost": 1})
    assert (result.stop_reason, result.metrics.cost) == ("limit_cost", None)


def test_a_log_keeps_the_cost_that_it_was_written_with():
    agent = priced(named("m", "One."), m=Price(1, 2))
    agent("Go.")
    config = AgentConfig(prices={"m": Price(10, 20)})
    later = Agent(named("m", "Two."), config=config, store=agent.store, session_id=agent.session_id)
    assert later("Again.").metrics.cost == 30
    assert later.metrics.cost == 33


def test_the_first_releases_logs_have_no_cost():
    assert replay(read_log(ROOT / "specs" / "logs" / "v1" / "everything.jsonl")).metrics.cost is None


@pytest.mark.parametrize("dollars", [-1, "3", None, True, float("nan"), float("inf")])
def test_a_bad_price_is_refused(dollars):
    with pytest.raises(ConfigError, match="The output price must be a number of dollars"):
        Price(input=1, output=dollars)


@pytest.mark.parametrize(
    "prices", [[Price(1, 1)], {"m": 3}, {"m": {"input": 1, "output": 1}}, {1: Price(1, 1)}]
)
def test_bad_prices_are_refused(prices):
    with pytest.raises(ConfigError, match=r"Price\("):
        AgentConfig(prices=prices)
