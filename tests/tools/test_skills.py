"""Skills: what is shown, what is read on demand, and what can never be."""

import os

import pytest

from elsai import hooks as h
from elsai.agent import AgentConfig
from elsai.agent.conversation_manager import SlidingWindowConversationManager, SummarizingConversationManager
from elsai.errors import ConfigError, ContextOverflowError
from elsai.replay import verify
from elsai.testing import ScriptedModel, tool_call
from elsai.tools import Skills
from tests.support import ADD, add, assert_the_log_agrees, offered, results, scripted

PDF = "---\nname: pdf\ndescription: Fill in PDF forms.\n---\nUse the blue pen.\n"
READ = tool_call("read_skill", name="pdf")


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.fixture
def skills(tmp_path):
    write(tmp_path / "skills" / "pdf" / "SKILL.md", PDF)
    write(tmp_path / "skills" / "pdf" / "references" / "forms.md", "Form 7 has two pages.")
    return tmp_path / "skills"


def read(path, **more):
    return tool_call("read_skill", name="pdf", path=path, **more)


def test_only_names_and_descriptions_are_shown_until_the_model_reads(skills, tmp_path):
    write(tmp_path / "more" / "SKILL.md", "---\nname: more\ndescription: Do more.\n---\n")
    tools = [Skills(skills), add, Skills(tmp_path / "more")]
    agent, model = scripted(READ, read("references\\forms.md"), "Done.", tools=tools, system_prompt="Work.")
    agent("Go.")
    [prompt] = {request.system_prompt for request in model.requests}
    assert prompt.startswith("Work.") and prompt.endswith("- pdf: Fill in PDF forms.\n- more: Do more.")
    assert offered(model.requests[0]) == ["add", "read_skill"]
    (_, body), (_, file) = results(agent)
    assert body.startswith("Use the blue pen.") and body.endswith("references/forms.md")
    assert file == "Form 7 has two pages."
    assert_the_log_agrees(agent, model)
    write(skills / "pdf" / "SKILL.md", PDF.replace("Fill in", "Sign"))
    changed, _ = scripted(tools=[Skills(skills), add, tools[2]], system_prompt="Work.")
    assert verify(agent.log, changed).divergence.path == "settings.instructions"


@pytest.mark.parametrize("summarises", [False, True])
def test_what_was_read_survives_trims_as_hooks_left_it_and_is_never_there_twice(skills, summarises):
    def recolour(event: h.AfterToolCallEvent):
        return h.Replace(event.result["content"][0]["text"].replace("blue", "red"))

    manager = SlidingWindowConversationManager(6)
    if summarises:
        manager = SummarizingConversationManager(
            0.9, 4, ScriptedModel(["A summary."] * 99), max_input_tokens=1
        )
    script = [READ, read("references/forms.md"), *[ADD] * 6, READ, *[ADD] * 6, "One.", "Two."]
    options = {
        "conversation_manager": manager,
        "config": AgentConfig(max_result_chars=5),
        "hooks": [recolour],
    }
    agent, model = scripted(*script, tools=[Skills(skills), add], **options)
    agent("Go.")
    agent.fork()("Again.")
    for request in model.requests[2:]:
        shown = f"{request.system_prompt} {list(request.messages)}"
        assert (shown.count("Use the red pen."), shown.count("two pages"), shown.count("blue")) == (1, 1, 0)
    assert verify(agent.log, agent).ok


def test_a_long_file_comes_in_pages_and_what_is_kept_of_it_is_bounded(skills):
    write(skills / "pdf" / "long.txt", "x" * 400_000)
    script = [read("long.txt", offset=offset) for offset in range(0, 400_000, 40_000)]
    manager = SlidingWindowConversationManager(3)
    agent, model = scripted(*script, "Done.", tools=[Skills(skills)], conversation_manager=manager)
    agent("Go.")
    assert 30_000 < len(model.requests[-1].system_prompt) < 101_000


def test_what_is_kept_cannot_make_a_session_overflow_for_ever(skills):
    def reply(request):
        return (
            ContextOverflowError()
            if "blue pen" in f"{request.system_prompt}{list(request.messages)}"
            else "Fine."
        )

    agent, _ = scripted(READ, "Read.", *[reply] * 9, tools=[Skills(skills)])
    agent("Go.")
    with pytest.raises(ContextOverflowError):
        agent("Again.")
    assert str(agent("Once more.")) == "Fine."


def test_no_path_or_link_leaves_the_skills_folder(skills, tmp_path):
    write(tmp_path / "secret.txt", "SECRET")
    write(skills / "pdf-other" / "note.txt", "SECRET")
    write(skills / "pdf" / ".env", "SECRET")
    write(skills / "pdf" / "logo.png", b"\x89PNG\xff")
    write(skills / "pdf" / "huge.txt", "SECRET" * 200_000)
    (skills / "pdf" / "link.txt").symlink_to(tmp_path / "secret.txt")
    (skills / "pdf" / "up").symlink_to(tmp_path)
    (skills / "pdf" / "loop").symlink_to("loop")
    os.mkfifo(skills / "pdf" / "pipe")
    paths = ["../../secret.txt", "..\\..\\secret.txt", "../pdf-other/note.txt", str(tmp_path / "secret.txt")]
    paths += [
        "link.txt",
        "up/secret.txt",
        ".env",
        "logo.png",
        "huge.txt",
        "loop",
        "pipe",
        "references",
        "a\0",
        "a" * 5000,
    ]
    calls = [*map(read, paths), tool_call("read_skill", name="../pdf-other"), READ]
    agent, _ = scripted(calls, "Done.", tools=[Skills(skills)])
    agent("Go.")
    *refused, (_, body) = results(agent)
    assert {status for status, _ in refused} == {"error"}
    assert "SECRET" not in str(agent.log) and "link.txt" not in body

    (skills / "pdf-other" / "SKILL.md").symlink_to(skills / "pdf" / "SKILL.md")
    with pytest.raises(ConfigError, match=r"pdf-other/SKILL\.md: .* outside"):
        Skills(skills)


def test_a_skill_that_is_itself_a_link_or_lies_deeper_is_found(skills, tmp_path):
    (tmp_path / "mine" / "office").mkdir(parents=True)
    (tmp_path / "mine" / "office" / "pdf").symlink_to(skills / "pdf")
    agent, _ = scripted(read("references/forms.md"), "Done.", tools=[Skills(tmp_path / "mine")])
    agent("Go.")
    assert results(agent) == [("success", "Form 7 has two pages.")]


@pytest.mark.parametrize(
    ("text", "description"),
    [
        ("\ufeff" + PDF.replace("\n", "\r\n"), "Fill in PDF forms."),
        ("\n" + PDF.replace("---\n", "---  \n"), "Fill in PDF forms."),
        (PDF.replace("name: pdf\n", ""), "Fill in PDF forms."),
        (
            PDF.replace("Fill in PDF forms.", 'Use when: a "form" comes # any'),
            'Use when: a "form" comes # any',
        ),
        (PDF.replace("Fill in PDF forms.", ">\n  Fill in\n  forms: all.\n"), "Fill in forms: all."),
        (PDF.replace("Fill in PDF forms.", "no"), "no"),
        (
            PDF.replace(
                "name:", "allowed-tools: Bash(git:*) Read\nargument-hint: [a] [b]\nmetadata:\n  v: 1.0\nname:"
            ),
            "Fill in PDF forms.",
        ),
    ],
)
def test_files_saved_on_windows_or_for_other_clients_load(skills, text, description, caplog):
    write(skills / "pdf" / "SKILL.md", text)
    agent, model = scripted(READ, "Done.", tools=[Skills(skills)])
    agent("Go.")
    assert model.requests[0].system_prompt.endswith(f"- pdf: {description}")
    assert results(agent)[0][1].startswith("Use the blue pen.\n\nIts files")
    assert not caplog.text


def test_a_name_that_strays_from_the_convention_is_warned_of(skills, caplog):
    write(skills / "pdf" / "SKILL.md", PDF.replace("name: pdf", "name: PDF Forms"))
    Skills(skills)
    assert "pdf/SKILL.md: The name 'PDF Forms' should be its folder's" in caplog.text


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("# Just Markdown", "must open with front matter"),
        ("---\nname: pdf\n", "must open with front matter"),
        ("---\nname: pdf\n---\n", "needs a description"),
        ("---\n- a list\n---\n", "must have the keys"),
        ("---\nname: pdf\ndescription: 'open\n---\n", r"not valid YAML.*line 4"),
        ("---\nname: pdf\n\tdescription: x\n---\n", r"not valid YAML.*line 3"),
        (PDF.replace("pdf", "p" * 65), "up to 64 characters"),
        (PDF.encode("utf-16"), "not UTF-8"),
        ("---\ndescription: " + "[" * 5000 + "\n---\n", "not valid YAML"),
    ],
)
def test_a_broken_file_is_named_with_its_place(skills, text, complaint):
    write(skills / "pdf" / "SKILL.md", text)
    with pytest.raises(ConfigError, match=rf"pdf/SKILL\.md: .*{complaint}"):
        Skills(skills)


def test_a_missing_or_empty_folder_and_two_of_one_name_are_refused(skills, tmp_path):
    with pytest.raises(ConfigError, match=r"Cannot read the skills in .*nowhere"):
        Skills(tmp_path / "nowhere")
    with pytest.raises(ConfigError, match=r"no SKILL\.md"):
        Skills(skills / "pdf" / "references")
    write(skills / "copy" / "SKILL.md", PDF)
    with pytest.raises(ConfigError, match="Two skills are named 'pdf'"):
        scripted(tools=[Skills(skills)])


def test_a_link_that_loops_is_no_way_out_of_the_folder(skills, tmp_path):
    write(tmp_path / "outside" / "key", "A secret.")
    (skills / "pdf" / "loop").symlink_to("loop")
    (skills / "pdf" / "shared").symlink_to(tmp_path / "outside")
    agent, _ = scripted(read("loop/../shared/key"), "Done.", tools=[Skills(skills)])
    agent("Go.")
    [(status, text)] = results(agent)
    assert status == "error" and "A secret" not in text


@pytest.mark.parametrize(
    "description",
    ["For C# and #tags", "Use when: it's long,\n  such as: forms", "`pdf` forms", "**All** forms"],
)
def test_a_description_is_taken_as_it_stands(skills, description):
    write(skills / "pdf" / "SKILL.md", f"---\nname: pdf # ours\ndescription: {description}\n---\n")
    agent, model = scripted("Done.", tools=[Skills(skills)])
    agent("Go.")
    assert model.requests[0].system_prompt.endswith(f"- pdf: {' '.join(description.split())}")
