"""The job's own page on Dask's dashboard."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from distributed import Client, span
from distributed.metrics import context_meter
from tornado import web

from cosal_dask.cluster.requests import ask

if TYPE_CHECKING:
    from cosal_dask.cluster.executor import Executor

PAGE = "cosal"
_UPDATE_SECONDS = 1
_RATE_SECONDS = 15  # tasks end seconds apart, so a shorter window would show only their rhythm
_POINTS = 240


@contextmanager
def showing_job(
    executor: "Executor", names: Sequence[str], figures: Callable[[], dict[str, Any]]
) -> Iterator[Callable[[], None]]:
    """Put its tasks in a span of these names. Call what it gives to bring the page up to date."""
    client = executor.client
    assert client
    rates, has_page, updated, state = _Rates(), False, -float("inf"), "stopped"
    # A scheduler may have no pages or forbid adding one, and the job does not depend on them.
    with suppress(Exception):
        link = ask(client, _dashboard_link, client)
        if executor.demand.shows_dashboard(executor.cluster):
            executor.say(f"Dashboard: {link}")
        ask(client, client.run_on_scheduler, _add_page)
        executor.say(f"This job: {link.rpartition('/')[0]}/{PAGE}")
        has_page = True

    def update(state: str = "running") -> None:
        nonlocal updated
        if has_page and (state != "running" or time.monotonic() - updated >= _UPDATE_SECONDS):
            updated, job = time.monotonic(), figures()
            rate = rates.add(job["seconds"], job["images"])
            job |= {"state": state, "rate": rate, "rates": rates.points}
            with suppress(Exception):
                ask(client, client.set_metadata, [PAGE], job, seconds=_UPDATE_SECONDS)

    try:
        update()
        with span(*names):
            yield update
        state = "computed"
    finally:
        update(state)


class _Rates:
    """Images a second, over the whole job, in a bounded number of points."""

    def __init__(self) -> None:
        self.points: list[tuple[float, float]] = []
        self._window: deque[tuple[float, int]] = deque()
        self._spacing = 0.0

    def add(self, seconds: float, images: int) -> float:
        self._window.append((seconds, images))
        while len(self._window) > 1 and seconds - self._window[1][0] > _RATE_SECONDS:
            self._window.popleft()
        rate = (images - self._window[0][1]) / max(seconds - self._window[0][0], 1)
        if not self.points or seconds - self.points[-1][0] >= self._spacing:
            self.points.append((seconds, rate))
        if len(self.points) > _POINTS:
            self.points, self._spacing = self.points[::2], 2 * seconds / _POINTS
        return rate


def meter(stage: str) -> AbstractContextManager[Any]:
    """On a worker: count the time under this name, for Dask's Fine Performance Metrics."""
    return context_meter.meter(stage)


async def _dashboard_link(client: Client) -> str:
    return str(client.dashboard_link)


class _PageHandler(web.RequestHandler):
    def initialize(self, scheduler: Any) -> None:
        self._scheduler = scheduler

    def get(self) -> None:
        from jinja2 import Template

        template = Template(Path(__file__).with_suffix(".html").read_text("utf-8"), autoescape=True)
        self.write(template.render(job=self._scheduler.get_metadata([PAGE], None)))


def _add_page(dask_scheduler: Any) -> None:
    if dask_scheduler.get_metadata([PAGE], None) is None:
        route = (f"/(?:.*/)?{PAGE}", _PageHandler, {"scheduler": dask_scheduler})
        dask_scheduler.http_application.add_handlers(".*", [route])
