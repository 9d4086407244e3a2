"""The sample runs that `tools/quickstart --serve` opens the console on."""

import os
import subprocess
import sys

from elsai.stores import SQLiteStore
from tests.support import ROOT


def test_the_sample_store_has_runs_of_every_kind_and_one_question_that_waits(folder):
    two_days = f"import history; history.DAYS = 2; history.fill({str(folder / 'demo.db')!r})"
    environment = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tools' / 'demo'}"}
    subprocess.run([sys.executable, "-c", two_days], env=environment, check=True)
    with SQLiteStore("demo.db") as store:
        assert {run.status for run in store.runs()} == {"end_turn", "error", "sleeping", "paused"}
        assert len(store.find(status="paused")) == 1
        assert store.notes() and store.runs(labels={"schedule": "nightly"})
