"""Forks, imports and evals read the notebook, and their writes stay in the copy."""

import json
import re

import pytest

from elsai import Agent
from elsai.errors import ConfigError
from elsai.evals import Case, Contains, backtest, evaluate
from elsai.replay import read_log, verify
from elsai.replay._export import export_lines
from elsai.replay._import import import_log
from elsai.stores import MemoryStore
from tests.evals.agents import Ruled
from tests.notes.support import (
    ADA,
    asking_for,
    do,
    forget,
    id_of,
    noting,
    obey,
    remember,
    texts,
    through,
    with_a_clerk,
)


def forked(session):
    return session.fork(session_id="copy")


def imported(session):
    import_log(session.log, [], session.store, session.store, "copy")
    return session.session("copy")


@pytest.mark.parametrize("copy_of", [forked, imported])
def test_a_copy_reads_the_notebook_under_its_own_writes(any_store, copy_of):
    session = noting(any_store).session("one", labels=ADA)
    do(session, remember("a"), remember("b"))
    real = any_store.notes()
    copy = copy_of(session)
    assert do(copy, remember("A", replaces=real[0].id), forget(real[1].id), remember("c")) == ["a", "b"]
    do(session, remember("d"))
    assert do(copy) == ["A", "c", "d"]
    assert do(session) == texts(any_store) == ["a", "b", "d"]

    copy.rewind(before=1)
    assert do(copy) == texts(any_store) == ["a", "b", "d"]
    do(copy, forget(real[0].id))
    any_store.erase("copy")
    assert texts(any_store) == ["a", "b", "d"]


@pytest.mark.parametrize("copy_of", [forked, imported])
def test_a_copys_sub_agents_write_to_the_copy_and_its_rewind_spares_its_sources(any_store, copy_of):
    session = with_a_clerk(any_store).session("one", labels=ADA)
    session(asking_for(through("clerk", remember("real"))))
    copy = copy_of(session)
    copy(asking_for(through("clerk", remember("copied"))))
    assert do(noting(any_store).session("copy")) == ["real", "copied"]
    copy.rewind(before=1)
    assert do(noting(any_store).session("copy")) == texts(any_store) == ["real"]


def test_a_fork_at_any_event_leaves_the_notebook_as_it_is():
    session = noting(MemoryStore()).session("one", labels=ADA)
    do(session, remember("a"))
    real = session.store.notes()
    for at in range(2, len(session.log)):
        fork = session.fork(at)
        fork.resume()
        assert do(fork) in (["a"], ["a", "a"])
        fork.rewind(before=1)
        assert session.store.notes() == real


def test_a_trial_reads_the_agents_notebook_and_writes_to_its_own(folder, any_store):
    agent = noting(any_store)
    do(agent.session("one", labels=ADA), remember("real"))
    prompts = [asking_for(remember("tried")), "And now?"]
    cases = [
        Case("ada", prompts, labels=ADA, graders=[Contains('["real", "tried"]')]),
        Case("nobody", prompts, graders=[Contains('["tried"]')]),
    ]
    for store in (MemoryStore(), any_store):
        report = evaluate(agent, cases, trials=2, store=store)
        assert [trial.passed for trial in report.outcomes] == [True] * 4
        assert texts(any_store) == ["real"]


def test_a_backtest_shows_the_model_the_notes_that_were_logged(folder):
    session = noting(MemoryStore()).session("one", labels=ADA)
    do(session, remember("then"))
    do(session)
    model = Ruled(obey)
    today = noting(MemoryStore(), model=model)
    backtest(today, [session.log])
    assert any('"then"' in request.system_prompt for request in model.requests)
    assert texts(today.store) == []


def test_a_redacted_export_has_no_secret_in_its_notes_and_still_replays(tmp_path):
    session = noting(MemoryStore()).session("one", labels=ADA)
    do(session, remember('Her code is <4242> "x".'))
    session.rewind()
    do(session, remember('Her code is <4242> "x".'))
    do(session, forget(id_of(session.store, 'Her code is <4242> "x".')))
    text = b"".join(export_lines(session.log, [re.compile("<4242>")])).decode()
    assert "4242>" not in text and "4242\\\\u003e" not in text and "u003c4242" not in text
    (tmp_path / "log.jsonl").write_text(text, "utf-8")
    events = read_log(tmp_path / "log.jsonl")
    assert "Her code is [redacted]" in json.dumps([each.to_dict() for each in events])
    assert verify(events, noting(MemoryStore())).ok


def labelled_later(store):
    """Give a session that has Ada's name only as a label that may change, and has called a sub-agent."""
    do(noting(store).session("real", labels=ADA), remember("Ada's."))
    clerk = Agent(Ruled(obey), name="clerk", labels={"caller": "nobody"})
    session = Agent(Ruled(obey), tools=[clerk.as_tool()], store=store).session("late", labels={"org": "x"})
    session("Hello.")
    session.label(caller="ada")
    session(asking_for(through("clerk")))
    return session


def test_a_label_that_may_change_opens_no_notebook_in_a_sub_agents_log(any_store):
    labelled_later(any_store)
    [child] = [info for info in any_store.find(children=True) if info.parent]
    assert child.labels == {"org": "x", "caller": "ada"}
    with pytest.raises(ConfigError, match="not begun with that label"):
        noting(any_store).session(child.session_id)("Hello.")
    session = Agent(store=any_store).session(child.session_id)
    session.label(caller=None)
    assert session.labels == {"org": "x"}
    with pytest.raises(ConfigError, match="never changes"):
        session.label(org="y")


def test_a_label_that_may_change_opens_no_notebook_in_a_trial(any_store):
    case = Case.from_log(labelled_later(any_store).log, allow_gaps=True)
    trials = []
    evaluate(noting(any_store), [case], [lambda trial: trials.append(trial) or True])
    [trial] = trials
    assert (json.loads(str(trial.result)), trial.labels["caller"]) == ([], "ada")
