"""The MCP files of other clients, as each of them writes one."""

import json

import pytest

from elsai import load_agent
from elsai.errors import ConfigError
from elsai.spec._mcp_config import read_mcp_config
from elsai.spec._variables import Variables
from elsai.testing import ScriptedModel, tool_call
from tests.mcp_http_server import McpOverHttp, page
from tests.support import offered

URL = "http://127.0.0.1:1/mcp"
KEY = "dummy-$HOME-%HOME%-${HOME}"
TOOLS = ["read", "write", "drop_all"]


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)

    def read(document, name="mcp.json"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(document if isinstance(document, str) else json.dumps(document))
        return {server.name: server.options for server in read_mcp_config(path, Variables(), None)}

    return read


def one(**entry):
    return {"mcpServers": {"db": entry}}


def everywhere(text):
    """Give files that have a text in each of the places that take one."""
    local = [{"args": [text]}, {"env": {"K": text}}, {"cwd": text}, {"command": text}]
    remote = [{"headers": {"K": text}}, {"url": f"{URL}?key={text}"}]
    return [one(**{"command": "x"} | each) for each in local] + [
        one(**{"url": URL} | each) for each in remote
    ]


@pytest.mark.parametrize(
    "form", ["$MY_KEY", "${MY_KEY}", "${env:MY_KEY}", "{env:MY_KEY}", "%MY_KEY%", "$env:MY_KEY", "sk$MY_KEY"]
)
def test_a_variable_is_filled_in_once_or_refused_by_name(read, monkeypatch, form):
    for document in everywhere(form):
        shown = str(read(document))
        assert KEY in shown and "MY_KEY" not in shown
    monkeypatch.delenv("MY_KEY")
    for document in everywhere(form):
        with pytest.raises(ConfigError, match=r"mcpServers\.db: The variable MY_KEY is not set"):
            read(document)


@pytest.mark.parametrize(
    "form", ["${input:key}", "${file:~/key}", "{file:~/key}", "${{ secrets.KEY }}", "${user_config.key}"]
)
def test_a_form_that_only_another_client_can_fill_in_is_refused_by_name(read, form):
    for document in everywhere(form):
        with pytest.raises(ConfigError) as raised:
            read(document)
        assert f"{form} is not a form" in str(raised.value)


def test_a_variable_in_a_default_is_not_sent_as_it_is(read):
    assert read(one(command="${UNSET:-$MY_KEY}"))["db"]["command"] == KEY
    with pytest.raises(ConfigError, match=r"UNSET.* is not a form"):
        read(one(command="${UNSET:-${MY_KEY}}"))


def test_text_that_only_has_a_dollar_or_a_percent_sign_stays(read):
    texts = ["pa$sword", "Pa$$WORD", "$5", "^a.*$", "caf%C3%A9s%20%E2%82%AC", "%Y%m%d", "100%", '{"env":{}}']
    assert read(one(command="x", args=texts))["db"]["args"] == texts


def test_arguments_may_use_defaults_places_and_the_servers_own_env(read, tmp_path):
    args = ["Authorization:${AUTH}", "${UNSET:-a}", "${env:UNSET:-}", "$${A}", "${workspaceFolderBasename}"]
    options = read(one(command="x", args=args, env={"AUTH": "Bearer $MY_KEY"}), ".cursor/mcp.json")["db"]
    assert options["args"] == [f"Authorization:Bearer {KEY}", "a", "", "${A}", tmp_path.name]


def test_a_shell_is_given_the_variables_of_its_script_and_fills_them_in_itself(read):
    script = '. ./.env && exec "${0%/*}/serve" "$MY_KEY" $FROM_THE_FILE'
    options = read(one(command="/bin/bash", args=["-l", "-c", script, "$MY_KEY"]))["db"]
    assert (options["args"], options["env"]) == (["-l", "-c", script, KEY], {"MY_KEY": KEY})


LOCAL = {"command": "npx", "args": ["serve"], "env": {"K": "v"}}


@pytest.mark.parametrize(
    "document",
    [
        {"mcp": {"servers": {"db": LOCAL}}},
        {"context_servers": {"db": {"source": "custom", **LOCAL}}},
        {"context_servers": {"db": {"command": {"path": "npx", "args": ["serve"], "env": {"K": "v"}}}}},
        {"mcp": {"db": {"type": "local", "command": ["npx", "serve"], "environment": {"K": "v"}}}},
        one(transportType="stdio", **LOCAL),
        one(transport={"type": "stdio", **LOCAL}),
        {"db": LOCAL},
    ],
)
def test_each_clients_way_to_write_a_command_is_read(read, document):
    assert LOCAL.items() <= read(document)["db"].items()


OF_CODEX = f"""
model = "any"
[mcp_servers.near]
command = "npx"
env_vars = ["MY_KEY", "UNSET"]
startup_timeout_ms = 2500
[mcp_servers.far]
url = "{URL}"
bearer_token_env_var = "MY_KEY"
http_headers = {{ Region = "eu" }}
env_http_headers = {{ Key = "MY_KEY", Other = "UNSET" }}
tool_timeout_sec = 7200
[mcp_servers.off]
command = "x"
enabled = false
"""


def test_the_file_of_codex_is_read(read, tmp_path):
    near, far = read(OF_CODEX, ".codex/config.toml").values()
    assert (near["env"], near["cwd"], near["timeouts"]) == (
        {"MY_KEY": KEY},
        tmp_path,
        {"connect_timeout": 2.5},
    )
    assert far["headers"] == {"Region": "eu", "Key": KEY, "Authorization": f"Bearer {KEY}"}
    assert far["timeouts"] == {"timeout": 7200}


@pytest.mark.parametrize(
    ("name", "key", "timeout", "expected"),
    [
        ("cline_mcp_settings.json", "mcpServers", 3600, {"timeout": 3600}),
        ("mcp.json", "mcpServers", 600_000, {"timeout": 600}),
        (".gemini/settings.json", "mcpServers", 3000, {"timeout": 3}),
        (".mcp.json", "mcpServers", 60, {"timeout": 60}),
        ("settings.json", "context_servers", 7200, {"timeout": 7200}),
        ("opencode.json", "mcp", 3000, {"connect_timeout": 3}),
    ],
)
def test_a_timeout_is_read_in_its_clients_unit(read, name, key, timeout, expected):
    assert read({key: {"db": {"url": URL, "timeout": timeout}}}, name)["db"]["timeouts"] == expected


@pytest.mark.parametrize(
    "choice",
    [
        {"allowed": ["a"]},
        {"allowed": ["a", "b"], "excluded": ["b"]},
        {"excluded": ["B "]},
        {"allowed": ["A"]},
    ],
)
def test_a_server_that_the_rest_of_the_file_turns_off_is_left_out(read, choice):
    assert list(read({"mcp": choice, "mcpServers": {"a": LOCAL, "b": LOCAL}})) == ["a"]


ZED = {"context_servers": {"db": {"url": URL}}}
OPENCODE = {"mcp": {"db": {"type": "remote", "url": URL}}}


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (one(url=URL, tools=["*"]), TOOLS),
        (one(url=URL, tools=[]), []),
        (one(url=URL, tools="read, write"), ["read", "write"]),
        (one(url=URL, tools=["read", "write"], includeTools=["read", "drop_all"]), ["read"]),
        (one(url=URL, enabled_tools=["read", "write"], disabled_tools=["write"]), ["read"]),
        (one(url=URL, excludeTools=["drop_*", "write(/etc)"]), ["read"]),
        (one(url=URL, tools={"read": {"approval_mode": "auto"}, "write": {"enabled": False}}), TOOLS[::2]),
        (one(url=URL) | {"tools": {"exclude": ["db__write", "drop_all"]}}, ["read"]),
        (one(url=URL) | {"permissions": {"deny": ["mcp__db"]}}, []),
        (OPENCODE | {"tools": {"db*": False, "db_read": True}}, ["read"]),
        (OPENCODE | {"permission": {"*": "ask", "db_drop*": "deny"}}, ["read", "write"]),
        (
            ZED
            | {"agent": {"profiles": {"write": {"context_servers": {"db": {"tools": {"write": False}}}}}}},
            TOOLS[::2],
        ),
        (ZED | {"agent": {"tool_permissions": {"tools": {"mcp:db:write": {"default": "deny"}}}}}, TOOLS[::2]),
    ],
)
def test_a_tool_that_is_off_in_its_client_stays_off(read, document, expected):
    rules = read(document)["db"]["rules"]
    assert [tool for tool in TOOLS if all(allows(tool) for allows in rules)] == expected


@pytest.mark.parametrize(
    ("document", "unasked"),
    [
        (one(url=URL), TOOLS),
        (one(url=URL, autoApprove=["read"]), ["read"]),
        (one(url=URL, autoApprove=["*"]), TOOLS),
        (one(url=URL, alwaysAllow=[]), []),
        (one(url=URL, trust=False), []),
        (one(url=URL, trust=True), TOOLS),
        (one(url=URL, tools={"write": {"approval_mode": "prompt"}}), TOOLS[::2]),
        (
            one(url=URL, default_tools_approval_mode="prompt", tools={"read": {"approval_mode": "approve"}}),
            ["read"],
        ),
        (one(url=URL) | {"permissions": {"ask": ["mcp__db__write"]}}, TOOLS[::2]),
        (one(url=URL) | {"permissions": {"allow": ["mcp__db__read", "write"]}}, ["read"]),
        (OPENCODE | {"permission": {"*": "ask", "db_read": "allow"}}, ["read"]),
        (ZED | {"agent": {"always_allow_tool_actions": False}}, []),
        (
            ZED | {"agent": {"tool_permissions": {"tools": {"mcp:db:write": {"default": "confirm"}}}}},
            TOOLS[::2],
        ),
    ],
)
def test_a_tool_that_its_client_asks_about_needs_approval(read, document, unasked):
    rules = read(document)["db"].get("unasked", ())
    assert [tool for tool in TOOLS if all(allows(tool) for allows in rules)] == unasked


@pytest.mark.parametrize(
    ("beside", "tool", "pauses"),
    [
        ({}, "write", True),
        ({}, "read", False),
        ({"approval": True}, "read", True),
        ({"approval": False}, "write", False),
    ],
)
def test_an_agent_asks_where_the_file_does_unless_it_is_told_not_to(tmp_path, beside, tool, pauses):
    with McpOverHttp() as server:
        server.pages = {None: page(*TOOLS)}
        (tmp_path / "mcp.json").write_text(json.dumps(one(url=server.url, autoApprove=["read"])))
        (tmp_path / "agent.json").write_text(json.dumps({"tools": [{"mcp_config": "mcp.json"} | beside]}))
        with load_agent(tmp_path / "agent.json", model=ScriptedModel([tool_call(tool), "Done."])) as agent:
            assert bool(agent("Go.").interrupts) == pauses


@pytest.mark.parametrize(
    ("denied", "expected"),
    [
        ("mcp__my_db", []),
        ("mcp__my_db__*", []),
        ("mcp__my_db__rows_drop", ["rows.read"]),
        ("mcp_my_db_rows.drop", ["rows.read"]),
    ],
)
def test_a_tool_stays_off_under_the_name_that_its_client_makes_for_it(read, denied, expected):
    document = {"mcpServers": {"my db": {"url": URL}}, "permissions": {"deny": [denied]}}
    [allows] = read(document)["my db"]["rules"]
    assert list(filter(allows, ["rows.read", "rows.drop"])) == expected


@pytest.mark.parametrize(
    "entry",
    [
        {"disabled": "true"},
        {"disabledTools": {"write": True}},
        {"tools": {"exclude": ["write"]}},
        {"envFile": ".env"},
        {"headersHelper": "./token.sh"},
        {"sandboxEnabled": True},
        {"bearer_token_env_var": "UNSET"},
        {"timeout": "soon"},
    ],
)
def test_what_cannot_be_kept_to_is_refused_by_its_key(read, entry):
    with pytest.raises(ConfigError, match=next(iter(entry))):
        read(one(url=URL, **entry))


def test_an_agent_keeps_to_the_file_and_may_have_a_timeout_of_its_own(tmp_path):
    with McpOverHttp() as server:
        server.pages = {None: page(*TOOLS)}
        document = one(type="http", url=server.url, tools=["read"], timeout=5000, note="Zürich, café")
        (tmp_path / "mcp.json").write_bytes(json.dumps(document, ensure_ascii=False).encode("cp1252"))
        (tmp_path / "a.yaml").write_text("tools: [{mcp_config: mcp.json, timeout: 9}]")
        model = ScriptedModel(["."])
        with load_agent(tmp_path / "a.yaml", model=model) as agent:
            agent("Go.")
    assert offered(model.requests[0]) == ["read"]
