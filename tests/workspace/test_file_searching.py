"""Searches are bounded in time and in size, and say what they passed over."""

import random

import pytest
import regex

from elsai._workspace.file_tools.searching import find_files, grep
from elsai._workspace.paths import RefusedError
from tests.workspace.file_tools import view_of


@pytest.fixture
def view(tmp_path):
    names = [
        "a.py",
        "src/b.py",
        "src/c.js",
        "src/[id]/d.ts",
        "build/e.py",
        "app.log",
        "sub/.git/f.py",
        "sub/g.py",
    ]
    (tmp_path / "empty").mkdir()
    files = dict.fromkeys(names, "hit\n") | {"src/bin": b"hit\0"}
    return view_of(tmp_path, files, left_out={"build", "app.log"})


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("*.py", "a.py src/b.py sub/g.py"),
        ("**/*.py", "a.py src/b.py sub/g.py"),
        ("./*", "a.py empty/ src/ sub/"),
        ("*/", "empty/ src/ src/[id]/ sub/"),
        ("*/*", "src/[id]/ src/b.py src/bin src/c.js sub/g.py"),
        ("src/**", "src/[id]/ src/[id]/d.ts src/b.py src/bin src/c.js"),
        ("/workspace/src/**/*.{js,ts}", "src/[id]/d.ts src/c.js"),
        ("{src,sub}/?.py", "src/b.py sub/g.py"),
        ("[!a-b].py", "sub/g.py"),
        ("src/[id]/*", "src/[id]/d.ts"),
        ("src/b.py", "src/b.py"),
        ("build/*", "build/e.py"),
        ("app.log", "app.log"),
    ],
)
def test_a_glob_finds_its_paths(view, pattern, found):
    assert find_files(view, pattern).split("\n") == found.split()


@pytest.mark.parametrize(
    ("path", "found"),
    [
        (None, "a.py src/[id]/d.ts src/b.py src/c.js sub/g.py"),
        ("src/[id]", "src/[id]/d.ts"),
        ("*.js", "src/c.js"),
        ("build", "build/e.py"),
        ("app.log", "app.log"),
        ("sub/.git", "sub/.git/f.py"),
    ],
)
def test_grep_passes_over_what_is_ignored_unless_it_is_named(view, path, found):
    assert grep(view, "(?i)HIT", path).split("\n") == [f"{name}:1:hit" for name in found.split()]


def test_an_empty_result_names_what_was_ignored(view):
    note = "No matches.\n[Ignored, unless you name them: app.log, build.]"
    assert grep(view, "miss", None) == find_files(view, "e.py") == note


@pytest.mark.parametrize(
    "pattern",
    [
        "",
        "^$",
        r"^\s*def",
        r"a\s+b",
        r"a(?!\s)",
        r"(?<!\s)b",
        r"\Ab",
        r"a\Z",
        r"[^x]+f",
        r"a\s*+$",
        r"[^\n]b",
    ],
)
def test_each_line_is_matched_alone(tmp_path, pattern):
    lines = ["x", "a", "b", "", "  def f", "a b"]
    view = view_of(tmp_path, {"t": "\r\n".join([*lines, ""]), "empty": ""})
    expected = [f"t:{n}:{line}" for n, line in enumerate(lines, 1) if regex.search(pattern, line)]
    assert grep(view, pattern, None).split("\n") == expected


def test_ruling_out_whole_files_loses_no_match(tmp_path):
    rng = random.Random(0)
    files = {
        f"{n}": ["".join(rng.choices("abA .]", k=rng.randrange(5))) for _ in range(3)] for n in range(10)
    }
    view = view_of(tmp_path, {name: "\n".join([*lines, ""]) for name, lines in files.items()})
    pieces = r"a a b b ab \. \] . ? * + {0} {,1} {2} | ^ $ \s \b \x61 [ab] [^a] []a] [^]a] [[:alpha:]]"
    pieces += r" (a|b) (?:ab) ( ) (?i) (?x) (?!b) (?<!\W) (?=a) (?#c) {e<=1} \1"
    pieces += r" [b.] [\].] [A-b] [a\s] [.^] [b|] {00} {0,2} {1,} +? *? ++"
    for _ in range(2000):
        pattern = "".join(rng.choices(pieces.split(), k=rng.randint(1, 5)))
        try:
            compiled = regex.compile(pattern)
        except regex.error:
            continue
        expected = [
            f"{name}:{number}:{line}"
            for name, lines in files.items()
            for number, line in enumerate(lines, 1)
            if compiled.search(line)
        ]
        assert grep(view, pattern, None) == ("\n".join(expected) or "No matches."), pattern


def test_many_results_are_cut_with_advice(tmp_path):
    view = view_of(tmp_path, {f"{n:03}": "hit\n" for n in range(501)})
    assert find_files(view, "*").endswith(
        "499\n[There are more than these 500. Narrow the pattern, or name a folder in it.]"
    )
    assert grep(view, "hit", None).endswith(
        "199:1:hit\n[There are more than these 200. Narrow the pattern or the path.]"
    )


def test_a_pattern_that_backtracks_is_stopped(tmp_path):
    view = view_of(tmp_path, {"0": "aa\n", "d/" + "a" * 200: "a" * 200 + "!\n"})
    assert grep(view, "^(a|aa)+$", None, seconds=0.2).startswith("0:1:aa\n[The search was stopped")
    with pytest.raises(RefusedError, match="stopped"):
        grep(view, "^(a|aa)+$", "d", seconds=0.2)
    with pytest.raises(RefusedError, match="stopped"):
        find_files(view, "{a,aa,?}" * 60 + "[bc]", seconds=0.2)


@pytest.mark.parametrize("ending", ["[;!]", "[;!]+", ";+", ";{1,2}"])
def test_files_and_lines_that_lack_a_required_character_cause_no_backtracking(tmp_path, ending):
    slow = "a" * 200 + "\n"
    view = view_of(tmp_path, {"0": slow, "1": "aa;\n" + slow})
    assert grep(view, f"^(a|aa)+{ending}$", None) == "1:1:aa;"


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        ("f(", "not a valid"),
        pytest.param("(" * 900 + ")" * 900, "not a valid", id="deep"),
        (r"a\nb", "newline"),
        ("a{999999999}", "repeats too much"),
        ("(?x)((a{999}) {9 99}){999}", "repeats too much"),
        ("(" * 40 + "a" + ")+" * 40, "repeats too much"),
        pytest.param("a" * 2001, "at most", id="long"),
    ],
)
def test_a_bad_pattern_is_refused(view, pattern, reason):
    with pytest.raises(RefusedError, match=reason):
        grep(view, pattern, None)
