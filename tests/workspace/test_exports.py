"""A workspace's files in exports and imports, in subscribers, and through `elsai files`."""

import json
import os
from base64 import b64encode
from hashlib import sha256
from pathlib import Path

import attrs
import msgspec
import pytest

from elsai import hooks as h
from elsai._workspace.snapshots.trees import Entry
from elsai.errors import LogFormatError
from elsai.replay import read_log, replay
from elsai.stores import SQLiteStore
from elsai.tools import Workspace
from tests.loopback import Answer
from tests.support import elsai_here, of_type
from tests.workspace.agents import Coder, edit, make, on_disk, read, shell, write
from tests.workspace.shells import require_bubblewrap

FILES = {"a.txt": "one\r\n", "src/b.bin": b"\0\xff", "empty.txt": "", os.fsdecode(b"odd\xff\n\x1b[2J"): "x"}


@pytest.fixture
def repo(folder):
    repo = make(folder / "repo", FILES)
    (repo / "a.txt").chmod(0o750)
    (repo / "link").symlink_to("../nowhere")
    (repo / "hollow").mkdir(0o710)
    return repo


@pytest.fixture
def coder(repo):
    """One whose log is in the default store, and in log.jsonl."""
    coder = Coder(Workspace(repo, shell=False), store=".elsai/log.db", session_id="work")
    coder.does(edit("a.txt", "one", "two\x1b[2J"), write("new/ada-secret.txt", "PIN 1234"))
    elsai_here("export", "work", "-o", "log.jsonl")
    return coder


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def save(path, lines):
    Path(path).write_text("".join(json.dumps(line) + "\n" for line in lines))


def imported(*tools, name="work"):
    return Coder(*tools, store="other.db", session_id=name)


@pytest.mark.parametrize("form", ["lines", "array", "again", "database"])
def test_an_import_has_the_files_of_every_event(coder, form):
    path = {"database": ".elsai/log.db"}.get(form, "log.jsonl")
    if form in ("array", "again"):
        elsai_here("export", path, "-o", path := "second.json", *["--json"] * (form == "array"))
    assert read_log(path) == coder.agent.log
    assert elsai_here("import", path, "--store", "other.db").stderr == ""
    copy = imported().agent
    assert all(copy.files(at=event.seq) == coder.agent.files(at=event.seq) for event in copy.log)
    assert copy.files()["new/ada-secret.txt"] == b"PIN 1234"


def test_logs_that_share_a_blob_have_it_once_in_an_export(coder):
    coder.agent.fork(session_id="twin")
    elsai_here("export", "--since", "1d", "-o", "both.jsonl")
    hashes = [line["hash"] for line in lines_of("both.jsonl") if line["type"] == "Blob"]
    assert sorted(hashes) == [line["hash"] for line in lines_of("log.jsonl") if line["type"] == "Blob"]
    elsai_here("import", "both.jsonl", "--store", "other.db")
    elsai_here("rm", "work", "--store", "other.db", "--no-forks")
    assert imported(name="twin").agent.files() == coder.agent.files()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ({"base64": b64encode(b"other").decode()}, "does not have its hash"),
        ({"base64": "é?"}, "not base64"),
        ({"base64": None}, "blob is damaged"),
        (None, "cut off"),
    ],
)
def test_damage_to_any_blob_is_refused_and_nothing_is_stored(coder, damage, words):
    lines = lines_of("log.jsonl")
    for index in range(len(coder.agent.log), len(lines)):
        save("bad.jsonl", [*lines[:index], *([lines[index] | damage] if damage else []), *lines[index + 1 :]])
        assert words in elsai_here("import", "bad.jsonl", "--store", "other.db", code=2).stderr
    assert SQLiteStore("other.db").logs() == []


def test_a_redacted_export_has_no_file_and_no_hash_to_test_a_guess_with(coder):
    assert "left out" in elsai_here("export", "work", "--redact", "ada|PIN ....|e", "-o", "safe.jsonl").stderr
    text = Path("safe.jsonl").read_text()
    hashes = [line["hash"] for line in lines_of("log.jsonl") if line["type"] == "Blob"]
    assert sha256(b"PIN 1234").hexdigest() in hashes
    assert not any(secret[:6] in text for secret in ["ada-", "PIN 1234", *hashes])
    assert replay(read_log("safe.jsonl")).seq == len(text.splitlines())
    assert of_type(read_log("safe.jsonl"), h.FilesChangedEvent)[-1].paths[0].startswith("n[redacted]w/")

    elsai_here("export", "work", "--redact", "ada", "-o", "safe.jsonl")
    assert "without its files" in elsai_here("import", "safe.jsonl", "--store", "other.db").stderr
    assert "redacted" in elsai_here("files", "safe.jsonl", code=2).stderr
    elsai_here("export", "work", "--store", "other.db")
    with pytest.raises(LogFormatError, match="not with this log"):
        imported(Workspace("repo", shell=False)).does()


def test_a_fork_of_an_export_has_its_files(coder, repo):
    Path("agent.yaml").write_text("model: openai:none\ntools: [{workspace: {path: repo, shell: false}}]\n")
    arguments = ["--before", 1, "--session", "fork", "--store", "other.db"]
    elsai_here("fork", "agent.yaml", "log.jsonl", *arguments)
    assert imported(name="fork").agent.files() == coder.agent.files(at=0)


def test_an_import_never_writes_in_the_folder_that_it_names(coder, repo):
    elsai_here("import", "log.jsonl", "--store", "other.db")
    before = on_disk(repo)
    copy = imported(Workspace(repo, shell=False))
    copy.does(write("more.txt", "x"))
    elsai_here("rewind", "work", "--before", 1, "--store", "other.db")
    assert copy.agent.files() == coder.agent.files(at=0)
    assert on_disk(repo) == before


def export_of(entries, folder=None, content=b"x"):
    """Write tree.jsonl, a log with a snapshot that no scan would give."""
    part = msgspec.msgpack.encode({os.fsencode(path): entry for path, entry in entries.items()})
    root = msgspec.msgpack.encode({0: sha256(part).digest()})
    agent = Coder(Workspace(shell=False), session_id="work")
    agent.does()
    first, *rest = agent.agent.log
    first = attrs.evolve(first, tree=sha256(root).hexdigest(), folder=folder)
    header = {"v": 1, "type": "Blob", "session_id": "work"}
    blobs = [
        header | {"hash": sha256(each).hexdigest(), "base64": b64encode(each).decode()}
        for each in (part, root, content)
    ]
    save("tree.jsonl", [*(event.to_dict() for event in (first, *rest)), *blobs])


FILE = Entry("file", 0o4755, sha256(b"x").digest(), 1)


@pytest.mark.parametrize("kind", ["up", "absolute", "through a link", "mount through a link", "bad link"])
def test_a_tree_cannot_lead_out_of_a_copy_or_of_the_output_folder(folder, kind):
    outside = make(folder / "outside", {})
    link = Entry("link", data=bytes(outside))
    trees = {
        "up": {"../outside/x": FILE},
        "absolute": {f"{outside}/x": FILE},
        "through a link": {"a": link, "a/x": FILE},
        "mount through a link": {"a": link, "a/b/x": Entry("ignored")},
        "bad link": {"a": Entry("link", data=b"\0")},
    }
    export_of(trees[kind])
    assert "A snapshot of the workspace" in elsai_here("files", "tree.jsonl", "-o", "out", code=2).stderr
    if kind in ("up", "absolute"):
        elsai_here("import", "tree.jsonl", "--store", "other.db", code=2)
    else:
        elsai_here("import", "tree.jsonl", "--store", "other.db")
        assert "is damaged" in imported(Workspace(shell=False)).does(read("a"))[0]
    assert on_disk(outside) == on_disk(folder / "out") == {}


@pytest.mark.parametrize(
    ("count", "size", "complaint"),
    [
        (501, 10**6, "over 500 MB"),
        (100_001, 0, "over 100,000 files"),
        (501, 1, "a wrong size"),
        (1, -1, "is damaged"),
        (1, 10**7 + 1, "is damaged"),
    ],
)
def test_a_tree_that_repeats_one_blob_is_held_to_a_workspaces_limits(folder, count, size, complaint):
    content = bytes(10**6)
    entry = Entry("file", 0o644, sha256(content).digest(), size)
    export_of({str(number): entry for number in range(count)}, content=content)
    assert complaint in " ".join(elsai_here("files", "tree.jsonl", "-o", "out", code=2).stderr.split())
    assert on_disk(folder / "out") == {}
    if count == 501:
        elsai_here("import", "tree.jsonl", "--store", "other.db")
        assert complaint in imported(Workspace(shell=False)).does(read("0"))[0]


def test_an_import_mounts_nothing_from_the_folder_that_it_names_and_nothing_hidden(folder):
    require_bubblewrap()
    named = make(folder / "named", {"key": "SECRET"})
    own = make(folder / "own", {".env": "SECRET", "lib": "mine"})
    (own / "away").symlink_to(named)
    export_of({name: Entry("ignored") for name in ("key", ".env", "away", "lib")}, str(named))
    elsai_here("import", "tree.jsonl", "--store", "other.db")
    calls = [shell("cat lib key .env away/key"), read("key"), read(".env"), read("away/key")]
    results = imported(Workspace(own)).does(*calls)
    assert "mine" in results[0]
    assert "SECRET" not in str(results)


@pytest.mark.parametrize("log", ["work", "log.jsonl"])
def test_files_are_listed_compared_and_extracted(coder, repo, folder, log):
    listing = elsai_here("files", log).stdout.splitlines()
    assert [line.split(maxsplit=2)[-1] for line in listing if " -> " not in line] == [
        *("a.txt", "empty.txt", "hollow", "new/ada-secret.txt", '"odd\\udcff\\n\\u001b[2J"', "src/b.bin")
    ]
    assert {"750          9  a.txt", "710     folder  hollow", "          link  link -> ../nowhere"} < {
        *listing
    }
    at_first = json.loads(elsai_here("files", log, "--at", 0, "--json").stdout)
    assert (at_first[0]["sha256"], len(at_first)) == (sha256(b"one\r\n").hexdigest(), 7)

    diff = elsai_here("files", log, "--diff").stdout
    assert "-one\n+two\\x1b[2J\nadded: new/ada-secret.txt\n" in diff
    assert json.loads(elsai_here("files", log, "--diff", "--at", 1, "--json").stdout) == []

    elsai_here("files", log, "-o", "out/deep")
    assert on_disk(folder / "out/deep") == on_disk(repo)
    for taken in ("out/deep", "log.jsonl"):
        assert "not an empty folder" in elsai_here("files", log, "--at", 0, "-o", taken, code=2).stderr
    assert on_disk(folder / "out/deep") == on_disk(repo)


def test_files_refuses_what_it_cannot_do_and_extracts_no_special_mode(coder, folder):
    Coder(store=".elsai/log.db", session_id="plain").does()
    assert "no workspace" in elsai_here("files", "plain", code=2).stderr
    assert "from 0 to" in elsai_here("files", "work", "--at", 999, code=2).stderr
    assert "It has 'main'" in elsai_here("files", "work", "--workspace", "x", code=2).stderr
    assert "either" in elsai_here("files", "work", "--diff", "-o", "out", code=2).stderr
    save("bad.jsonl", [line for line in lines_of("log.jsonl") if line.get("base64") != "AP8="])
    assert "is missing" in elsai_here("files", "bad.jsonl", "-o", "out", code=2).stderr
    assert not Path("out").exists()
    export_of({"run": FILE})
    elsai_here("files", "tree.jsonl", "-o", "out")
    assert Path("out/run").stat().st_mode & 0o7777 == 0o755


def test_a_webhook_and_a_trace_tell_of_a_change_and_name_no_path(repo, server):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    from elsai.subscribers import OpenTelemetrySubscriber, WebhookSubscriber

    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    server.will(*[Answer(b"{}")] * 4)
    secret = "whsec_" + b64encode(b"k" * 32).decode()
    types = [h.FilesChangedEvent, h.AfterToolCallEvent]
    webhook = WebhookSubscriber("hook", server.url, secret=secret, event_type=types)
    subscribers = [webhook, OpenTelemetrySubscriber(tracer_provider=provider)]
    Coder(Workspace(repo, shell=False), subscribers=subscribers).does(write("ada.txt", "x"))
    bodies = [request.json["data"] for request in server.requests]
    assert [(body["cause"], body["count"], body["tool"]) for body in bodies[-2:-1]] == [
        ("call", 1, "write_file")
    ]
    assert [event.name for event in spans.get_finished_spans()[-1].events] == ["FilesChangedEvent"]
    assert "ada.txt" not in str([bodies, [span.to_json() for span in spans.get_finished_spans()]])
