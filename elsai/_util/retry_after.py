"""HTTP's `Retry-After` header."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime


def retry_after_in(headers: Mapping[str, str]) -> float | None:
    """Give the seconds that a response asks to be left alone for, which it may say as a date."""
    with suppress(KeyError, ValueError):
        seconds = float(headers["retry-after"])
        return max(seconds, 0) if math.isfinite(seconds) else None
    with suppress(KeyError, ValueError, OverflowError):
        return max(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0)
    return None
