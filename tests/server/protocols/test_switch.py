"""Turning protocols on."""

import subprocess
import sys

import pytest

from elsai.errors import ConfigError
from elsai.server._protocols.optional import MODULES
from tests.server.desk import make_app
from tests.support import ROOT


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"protocols": ["OpenAI"]}, "no protocol 'OpenAI'"),
        ({"protocols": "openai"}, "protocols"),
        ({"session_header": "X Chat"}, "a header's name"),
    ],
)
def test_a_mistake_in_the_switch_is_named(options, error):
    with pytest.raises(ConfigError, match=error):
        make_app(**options)


def test_a_protocol_that_is_off_is_not_imported():
    program = "import sys; from tests.server.desk import make_app; make_app(); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    assert "elsai.server._protocols.optional" in imported
    assert not {*MODULES.values(), "mcp"} & set(imported)
