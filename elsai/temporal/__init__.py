"""A fleet of workers. Temporal decides who should run a log, and PostgreSQL who may write it."""

from importlib.util import find_spec

from elsai.errors import _missing_extra

if find_spec("temporalio") is None:
    raise _missing_extra("temporal", "elsai.temporal")

from elsai.temporal._client import Client, Submission
from elsai.temporal._worker import serve

__all__ = ["Client", "Submission", "serve"]
