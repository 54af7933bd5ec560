"""Requests to a scheduler that may have died or frozen."""

from collections.abc import Callable
from typing import Any

from distributed import Client

from cosal_dask.errors import CosalError

ANSWER_SECONDS = 600  # a scheduler that is silent for this long is frozen


class SchedulerLostError(CosalError):
    def __init__(self, how: str = "is gone, or cancelled the job") -> None:
        super().__init__(f"the scheduler {how}; run the job again to go on from here")


def ask(
    client: Client, request: Callable[..., Any], *args: Any, seconds: float = 0, **options: Any
) -> Any:
    """Call a method of the client's, which by itself would wait for ever."""
    seconds = seconds or ANSWER_SECONDS
    try:
        # On the client's own loop, its methods return awaitables.
        return client.sync(lambda: request(*args, **options), callback_timeout=seconds)
    except TimeoutError:
        raise SchedulerLostError(f"did not answer in {seconds:g} s") from None
    except Exception as error:
        if isinstance(error, OSError) or client.status != "running":
            raise SchedulerLostError from error
        raise
