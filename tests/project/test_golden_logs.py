"""The logs that each released format wrote still open, and go on."""

import json
import shutil
from datetime import timedelta

import attrs
import jsonschema
import pytest
import time_machine

from elsai import hooks as h
from elsai.core.codec import VERSION
from elsai.core.data.header import HEADER
from elsai.core.events import event_codec
from elsai.core.machine import TABLE
from elsai.replay import read_log, replay
from elsai.replay._read import blobs_in
from elsai.runtime import copy_log
from elsai.stores import SQLiteStore
from elsai.testing import tool_call
from elsai.tools import Workspace
from tests.support import ROOT, assert_is_its_log, scripted

FORMATS = [ROOT / "specs" / "logs" / f"v{version}" for version in range(1, VERSION + 1)]
EXPORTS = sorted(path for folder in FORMATS for path in folder.glob("*.jsonl"))


@pytest.mark.parametrize("golden", FORMATS, ids=lambda path: path.name)
def test_a_golden_log_opens_whole_and_goes_on(golden, tmp_path):
    with SQLiteStore(shutil.copy(golden / "logs.db", tmp_path)) as store:
        log = read_log(store, "everything")
        assert log == read_log(golden / "everything.jsonl")
        assert all(read_log(store, info.session_id) for info in store.logs())
        snapshot = json.loads(json.dumps(attrs.asdict(replay(log))))
        recorded = json.loads((golden / "snapshot.json").read_bytes())
        assert recorded.pop("metrics").items() <= snapshot["metrics"].items()
        assert recorded.items() <= snapshot.items()
        agent, _ = scripted("Still here.", store=store, session_id="everything")
        assert_is_its_log(agent)  # if only this fails, raise the revision in core/checkpoint.py
        assert str(agent("Hello?")) == "Still here."


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_an_exported_golden_log_replays_to_its_end(path):
    log = read_log(path)
    assert not any(isinstance(event, h.UnknownEvent) for event in log)
    assert replay(log).seq == sum("seq" in json.loads(line) for line in path.read_bytes().splitlines())


def test_the_newest_golden_logs_have_every_event_and_verdict_and_fit_the_schema():
    schema = jsonschema.Draft202012Validator(json.loads((ROOT / "specs" / "event.schema.json").read_bytes()))
    lines = [event.to_dict() for path in FORMATS[-1].glob("*.jsonl") for event in read_log(path)]
    assert all(map(schema.is_valid, lines))
    assert not schema.is_valid(lines[0] | {"seq": "1"})
    absent = {name for name in h.__all__ if f'"type": "{name}"' not in json.dumps(lines)}
    parts_of_events = {"Failure", "Fallback", "ModelSpend", "Parent", "Ruling", "Settings", "StepRequest"}
    assert absent - parts_of_events == {
        "Event",
        "UnknownEvent",
        "HookContext",
        "HookProvider",
        "HookRegistry",
    }


def test_the_newest_golden_logs_use_every_field_of_every_event():
    unused = {(kind, name) for kind in TABLE for name in kind.__struct_fields__ if name not in HEADER}
    for path in FORMATS[-1].glob("*.jsonl"):
        for event in read_log(path):
            unused -= {(type(event), name) for name in event_codec().fields_of(event)}
    assert unused == set()


def test_a_golden_run_that_sleeps_goes_on_at_its_time_and_its_signal():
    agent, model = scripted("Followed up.", session_id="waited")
    copy_log(read_log(FORMATS[0] / "waited.jsonl"), agent.store, "waited")
    wake_at = replay(agent.log).result.wake_at
    with time_machine.travel(wake_at - timedelta(days=1)):
        agent.signal("reply", "Thanks.")
        assert agent.resume().stop_reason == "sleeping"
    with time_machine.travel(wake_at):
        assert str(agent.resume()) == "Followed up."
    results = [block["toolResult"]["content"] for block in model.requests[0].messages[-1]["content"]]
    assert results == [[{"text": "The time has come: 2026-03-12 10:00:00 UTC."}], [{"text": "Thanks."}]]


def test_a_golden_export_has_its_files_and_goes_on_in_them():
    script = [tool_call("edit_file", path="link", old="Hello", new="Bye"), "Done."]
    agent, _ = scripted(*script, tools=[Workspace(shell=False)], session_id="files")
    path = FORMATS[0] / "files.jsonl"
    copy_log(read_log(path), agent.store, "files", blobs=blobs_in(path))
    assert dict(agent.files(at=0)) == {"hello.py": b"print('Helo')\r\n"}
    agent("Go on.")
    assert dict(agent.files()) == {"hello.py": b"print('Bye')\r\n", "logo.bin": b"\0\xff"}


def test_a_golden_store_keeps_its_logs_their_labels_and_a_message_that_waits(tmp_path):
    with SQLiteStore(shutil.copy(FORMATS[0] / "added.db", tmp_path)) as store:
        names = {info.session_id for info in store.find(children=True)}
        assert names == {"steered", "shaped", "team", "workflow"}
        assert all(read_log(store, name) == read_log(FORMATS[0] / f"{name}.jsonl") for name in names)
        assert [info.session_id for info in store.find(labels={"tenant": "acme"})] == ["shaped"]
        agent, model = scripted("Got it.", store=store, session_id="shaped")
        assert str(agent([])) == "Got it."
        assert model.requests[0].messages[-1]["content"] == [{"text": "This waits in the mailbox."}]
