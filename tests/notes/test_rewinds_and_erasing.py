"""What takes a note away, and what may bring one back."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from elsai import Agent, Worker
from elsai import hooks as h
from elsai.replay._import import import_log
from elsai.stores._open import open_store
from tests.conversations.support import regenerate
from tests.notes.support import (
    ADA,
    asking_for,
    assert_nothing_is_left,
    do,
    forget,
    id_of,
    noting,
    remember,
    texts,
    through,
    with_a_clerk,
)
from tests.support import elsai_here, of_type


def replaced_in_another_session(store):
    """Give the session that has written "old", and the one that has replaced it with "new"."""
    first, second = (noting(store).session(name, labels=ADA) for name in ("first", "second"))
    do(first, remember("old"))
    do(second, remember("new", replaces=id_of(store, "old")))
    return first, second


# Rewinds


@pytest.mark.parametrize("is_delegated", [False, True])
def test_a_rewind_undoes_a_write_a_replace_and_a_forget(any_store, is_delegated):
    do(noting(any_store).session("first", labels=ADA), remember("a"), remember("b"))
    before = any_store.notes()
    calls = [remember("A", replaces=before[0].id), forget(before[1].id), remember("c")]
    session = (with_a_clerk if is_delegated else noting)(any_store).session("second", labels=ADA)
    prompt = asking_for(through("clerk", *calls)) if is_delegated else asking_for(*calls)
    session(prompt)
    session.rewind()
    assert any_store.notes() == before
    [rewind] = of_type(session, h.RewoundEvent)
    assert (rewind.note, rewind.recorded) == (None, ())

    session(prompt)
    assert texts(any_store) == ["A", "c"]


def test_a_second_rewind_undoes_only_what_the_first_has_left(any_store):
    session = noting(any_store).session("one", labels=ADA)
    do(session, remember("1"))
    for text in "234":
        do(session, remember(text, replaces=any_store.notes()[0].id))
    session.rewind(before=4)
    assert do(session) == ["3"]
    session.rewind(before=2)
    assert texts(any_store) == ["1"]
    session.rewind(before=1)
    assert_nothing_is_left(any_store)


def test_a_submitted_rewind_undoes_too(any_store):
    _, second = replaced_in_another_session(any_store)
    regenerate(second)
    Worker([noting(any_store)]).run(once=True)
    assert noting(any_store).session("second").messages[-1]["content"][0]["text"] == '["old"]'


def test_a_workflow_rewinds_past_a_step_that_has_only_noted(any_store):
    clerk = noting(None, name="clerk")

    async def work(flow, text: str):
        return await flow.step("clerk", clerk, text)

    session = Agent(workflow=work, store=any_store, labels=ADA)
    session(asking_for(remember("a")))
    assert texts(any_store) == ["a"]
    session.rewind()
    assert texts(any_store) == []


def test_a_rewind_never_brings_back_a_note_whose_log_was_erased(any_store):
    _, second = replaced_in_another_session(any_store)
    any_store.erase("first")
    noting(any_store).session("first", labels=ADA)("A namesake.")
    second.rewind()
    assert_nothing_is_left(any_store)


def test_a_rewind_never_brings_back_what_the_person_has_deleted_nor_its_earlier_forms(any_store):
    _, second = replaced_in_another_session(any_store)
    third = noting(any_store).session("third", labels=ADA)
    do(third, remember("newest", replaces=id_of(any_store, "new")))
    any_store.forget_notes(any_store.notes())
    for session in (second, third):
        session.rewind()
        assert texts(any_store) == []


def test_a_note_that_was_rewound_does_not_come_back_with_the_rewind_of_its_replacement(any_store):
    first, second = replaced_in_another_session(any_store)
    first.rewind()
    assert texts(any_store) == ["new"]
    second.rewind()
    assert_nothing_is_left(any_store)


# Erasing


@pytest.mark.parametrize("remove", ["erase", "delete"])
def test_erasing_a_log_takes_its_notes_and_never_brings_back_one_that_it_replaced(any_store, remove):
    first, _ = replaced_in_another_session(any_store)
    do(first, remember("other"))
    getattr(any_store, remove)("second")
    assert do(first) == ["other"]
    assert b'"old"' not in b"".join(each.value for each in any_store.records("note history"))
    getattr(any_store, remove)("first")
    assert_nothing_is_left(any_store)


def test_erasing_takes_the_notes_of_sub_agents(any_store):
    with_a_clerk(any_store).session("one", labels=ADA)(asking_for(through("clerk", remember("a"))))
    any_store.erase("one")
    assert_nothing_is_left(any_store)


@pytest.fixture
def retained(sql_place):
    """A store whose old logs retention has removed, and a way to run `rm` on it."""

    def rm(*flags):
        return json.loads(elsai_here("rm", *flags, "--yes", "--json", "--store", sql_place).stdout)

    with open_store(sql_place) as store:
        with time_machine.travel(datetime.now(UTC) - timedelta(days=90)):
            replaced_in_another_session(store)
            bob = with_a_clerk(store).session("bob", labels={"caller": "bob", "org": "x"})
            bob(asking_for(through("clerk", remember("Bob's."))))
            bob.fork(session_id="fork")
            do(noting(store).session("fork"), remember("The fork's."))
        assert len(rm("--before", "30d")["deleted"]) == 5
        yield store, rm


def test_retention_keeps_the_notes_that_stand_and_no_others(retained):
    store, _ = retained
    assert store.logs() == []
    assert texts(store) == ["new", "Bob's."]
    assert len(store.records("note history")) == 2
    assert do(noting(store).session("later", labels=ADA)) == ["new"]


def test_a_note_that_retention_has_kept_is_replaced_and_brought_back_like_any_other(retained):
    store, _ = retained
    session = noting(store).session("later", labels=ADA)
    do(session, forget(id_of(store, "new")))
    session.rewind()
    assert texts(store, caller="ada") == ["new"]


def test_erasing_by_label_takes_the_notes_that_retention_has_kept(retained):
    store, rm = retained
    kept = id_of(store, "Bob's.")
    assert rm("--label", "org=x", "--dry-run")["notes"] == [kept]
    assert "notes" not in rm("--label", "org=x", "--before", "100d") | rm("--label", "org=x", "--errors")
    assert texts(store) == ["new", "Bob's."]
    assert rm("--label", "org=x") == {"deleted": [], "notes": [kept]}

    do(noting(store).session("later", labels=ADA), remember("newest", replaces=id_of(store, "new")))
    rm("--label", "caller=ada")
    assert_nothing_is_left(store)


def test_the_import_of_a_log_that_retention_has_removed_cannot_rewind_its_notes(sql_place):
    with open_store(sql_place) as store:
        with time_machine.travel(datetime.now(UTC) - timedelta(days=90)):
            exported = replaced_in_another_session(store)[1].log
        elsai_here("rm", "--before", "30d", "--yes", "--store", sql_place)
        import_log(exported, [], store, store, "second")
        noting(store).session("second").rewind()
        assert texts(store) == ["new"]


def test_erasing_by_name_takes_them_too(retained):
    store, _ = retained
    store.erase("second")
    assert texts(store) == ["Bob's."]


@pytest.mark.parametrize("how", ["erase", "rm", "its own name", "a later log"])
def test_erasing_by_name_takes_the_kept_notes_of_its_sub_agents(retained, how):
    store, rm = retained
    store.erase("second")
    [kept] = store.notes()
    if how == "rm":
        assert rm("bob", "--dry-run")["notes"] == [kept.id]
        assert rm("bob") == {"deleted": [], "notes": [kept.id]}
    else:
        if how == "a later log":
            noting(store).session("bob", labels=ADA)("Hello.")
            rm("--before", "0s")
            assert store.notes() == [kept]
        store.erase(kept.session_id if how == "its own name" else "bob")
    assert_nothing_is_left(store)


def test_rm_with_any_other_filter_is_erasure(sql_place):
    with open_store(sql_place) as store:
        with time_machine.travel(datetime.now(UTC) - timedelta(days=90)):
            replaced_in_another_session(store)
        elsai_here("rm", "--before", "30d", "--agent", "desk", "--yes", "--store", sql_place)
        assert_nothing_is_left(store)
