"""A fleet of workers. Temporal decides who should run a log, and PostgreSQL who may write it."""

from importlib.util import find_spec

from elsai.errors import missing_extra_error

if find_spec("temporalio") is None:
    raise missing_extra_error("temporal", "elsai.temporal")

from elsai.temporal._client import Client, Submission
from elsai.temporal._worker import serve

__all__ = ["Client", "Submission", "serve"]
