"""The official clients chat, see tools, approve, stop and reconnect."""

import subprocess
from pathlib import Path

import pytest

from tests.server.desk import ledger
from tests.support import ROOT, unavailable

CLIENTS = Path(__file__).with_name("clients")
NODE = ROOT / ".venv-servers" / "bin" / "node"


@pytest.mark.parametrize("script", [["ag-ui.js"], ["ai-sdk.js", "ai6"], ["ai-sdk.js", "ai7"]], ids=str)
def test_an_official_client(ada, script):
    if not (NODE.exists() and (CLIENTS / "node_modules").exists()):
        unavailable("There is no Node 22 with the chat clients. Install micromamba, and run tools/test.")
    command = [NODE, CLIENTS / script[0], *script[1:], str(ada.base_url)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert done.stdout.endswith("All is well.\n"), done.stdout + done.stderr
    assert [line[0] for line in ledger()] == ["refund-7", "refund-7", "telling", "telling"]
