"""Requests to a scheduler that may have died or frozen."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from cosal_dask.errors import CosalError

if TYPE_CHECKING:
    from distributed import Client

ANSWER_SECONDS = 600  # a scheduler that is silent for this long is frozen
_POLL_SECONDS = 0.1


class SchedulerLostError(CosalError):
    def __init__(self, how: str = "is gone, or cancelled the job") -> None:
        super().__init__(f"the scheduler {how}; run the job again to go on from here")


def ask(
    client: "Client", request: Callable[..., Any], *args: Any, seconds: float = 0, **options: Any
) -> Any:
    """Call a method of the client's, which by itself would wait for ever."""
    seconds = seconds or ANSWER_SECONDS

    async def answer() -> Any:
        # On the client's own loop, its methods return awaitables.
        pending = asyncio.ensure_future(request(*args, **options))
        try:
            while not (await asyncio.wait([pending], timeout=_POLL_SECONDS))[0]:
                if client.status != "running":
                    raise SchedulerLostError
            return pending.result()
        finally:
            pending.cancel()

    try:
        return client.sync(answer, callback_timeout=seconds)
    except TimeoutError:
        raise SchedulerLostError(f"did not answer in {seconds:g} s") from None
    except Exception as error:
        if isinstance(error, OSError) or client.status != "running":
            raise SchedulerLostError from error
        raise
