"""The one policy for requests that fail: which are tried again, and for how long."""

import errno
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import TypeVar

from cosal_dask.errors import CosalError
from cosal_dask.host.threads import thread_each
from cosal_dask.io.urls import http_status, root_cause

T = TypeVar("T")
R = TypeVar("R")

LONGEST_ASKED = 60  # seconds of one wait

_LASTING = (CosalError, FileNotFoundError, FileExistsError, PermissionError, ValueError)
_LASTING_ERRNOS = (errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EINVAL, errno.ENOSPC)


def may_pass(error: BaseException) -> bool:
    """Whether the same request might succeed in a moment."""
    error = root_cause(error)
    if status := http_status(error):
        return status in (408, 425, 429) or status >= 500
    lasting: tuple[type[Exception], ...] = _LASTING
    if aws := sys.modules.get("botocore.exceptions"):
        lasting += aws.NoCredentialsError, aws.PartialCredentialsError, aws.ParamValidationError
    return not isinstance(error, lasting) and getattr(error, "errno", None) not in _LASTING_ERRNOS


def retry_after(error: object) -> float:
    """The seconds that a server has asked us to wait."""
    assert isinstance(error, BaseException)
    text = (getattr(root_cause(error), "headers", None) or {}).get("Retry-After", "").strip()
    with suppress(ValueError):
        return (
            int(text) if text.isdecimal() else parsedate_to_datetime(text).timestamp() - time.time()
        )
    return 0


@dataclass
class Retry:
    """`waits` come between attempts. Emptying them ends the retries that are under way."""

    waits: tuple[float, ...]

    def __call__(self, request: Callable[[], R]) -> R:
        (outcome,) = self.each(lambda call: call(), [request])
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def each(
        self, request: Callable[[T], R], values: Sequence[T], threads: int = 1
    ) -> list[R | Exception]:
        """Each value's result or error. In rounds, a hundred failures wait no longer than one."""

        def attempt(value: T) -> R | Exception:
            try:
                return request(value)
            except MemoryError:
                raise
            except Exception as error:  # each storage library has its own kinds
                error.__context__ = None  # tracebacks would keep a file's bytes alive
                return error.with_traceback(None)

        outcomes = thread_each(attempt, values, threads)
        if not any(isinstance(outcome, Exception) for outcome in outcomes):
            return outcomes
        deadline = time.monotonic() + sum(self.waits) + 1
        for wait in self.waits:
            pending = [
                i for i, e in enumerate(outcomes) if isinstance(e, Exception) and may_pass(e)
            ]
            if not (pending and self.waits) or time.monotonic() > deadline:
                break
            asked = min(max(0, *(retry_after(outcomes[i]) for i in pending)), LONGEST_ASKED)
            deadline += asked
            time.sleep(max(wait, asked))
            again = thread_each(attempt, [values[i] for i in pending], threads)
            for index, outcome in zip(pending, again, strict=True):
                outcomes[index] = outcome
        return outcomes
