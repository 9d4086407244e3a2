"""An MCP server that hangs is started again, however steadily it is called."""

from elsai.testing import tool_call
from elsai.tools import MCPServer
from tests.support import ROOT, results, scripted


def test_a_hung_server_is_replaced_for_the_very_next_call():
    server = MCPServer("python", [str(ROOT / "tests" / "mcp_server.py")], timeout=5, connect_timeout=90)
    script = [tool_call("pid"), tool_call("hang"), tool_call("pid"), tool_call("pid")]
    agent, _ = scripted(*script, "Done.", tools=[server])
    with agent:
        agent("Go.")
    before, hung, _, after = results(agent)
    assert [before[0], hung[0], after[0]] == ["success", "error", "success"]
    assert after[1] != before[1]
