"""Ctrl-C and forks leave nothing claimed or open."""

import gc
import weakref

import pytest

from elsai import Agent
from elsai.testing import ScriptedModel
from tests.support import python

CTRL_C_AT_EVERY_LINE = """
import signal, sys
from elsai import Agent

signal.signal(signal.SIGINT, signal.default_int_handler)
agent = Agent(store=sys.argv[1], session_id="s")
other = Agent(store=sys.argv[1], session_id="s")
agent.state.set("n", 0)
lines_left = 0

def count_down(frame, event, _):
    global lines_left
    if "elsai" not in frame.f_code.co_filename:
        return None
    lines_left -= 1
    if lines_left == 0:
        signal.raise_signal(signal.SIGINT)
    return count_down

for line in range(1, 10_000, 3):
    lines_left = line
    sys.settrace(count_down)
    try:
        agent.state.set("n", line)
        break
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(None)
    other.state.set("n", -line)
    assert agent.state.update("n", lambda n: n) == -line
print(line)
"""


def test_ctrl_c_anywhere_in_a_write_leaves_the_log_free(sql_place):
    lines_in_a_write = int(python(CTRL_C_AT_EVERY_LINE, sql_place))
    assert 100 < lines_in_a_write < 9_000


FORK_DURING_A_WRITE = """
import os, threading
from elsai import Agent

agent = Agent()
is_writing, may_finish = threading.Event(), threading.Event()

def wait(value):
    is_writing.set()
    may_finish.wait()

writer = threading.Thread(target=agent.state.update, args=("n", wait))
writer.start()
is_writing.wait()
if os.fork() == 0:
    agent.state.set("n", 7)
    os._exit(agent.state.get("n"))
print(os.waitstatus_to_exitcode(os.wait()[1]))
may_finish.set()
"""


def test_a_forked_process_does_not_wait_for_a_write_of_its_parent():
    assert int(python(FORK_DURING_A_WRITE)) == 7


def test_a_fork_does_not_keep_its_source_alive():
    agent = Agent(ScriptedModel(["Hello."]))
    agent("Hi.")
    fork = agent.fork()
    source = weakref.ref(agent)
    del agent
    gc.collect()
    assert source() is None
    assert len(fork.messages) == 2


class Closable(ScriptedModel):
    is_closed = False

    async def aclose(self):
        self.is_closed = True


@pytest.mark.parametrize("has_own_model", [True, False])
def test_a_fork_closes_its_own_model_and_not_that_of_its_source(has_own_model):
    shared = Closable(["Hello."])
    own = Closable([])
    agent = Agent(shared)
    agent("Hi.")
    with agent.fork(model=own) if has_own_model else agent.fork():
        pass
    assert (own.is_closed, shared.is_closed) == (has_own_model, False)
