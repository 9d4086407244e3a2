"""Reading logs: what a run did, what the model saw, and what would change today."""

from elsai.replay._compare import Difference, diff
from elsai.replay._read import read_log
from elsai.replay._snapshot import Snapshot, replay, request_at
from elsai.replay._verify import Verification, verify

__all__ = ["Difference", "Snapshot", "Verification", "diff", "read_log", "replay", "request_at", "verify"]
