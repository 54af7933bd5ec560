"""The job's own page on Dask's dashboard."""

import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

import dask
from distributed import Client
from tornado import web

from cosal_dask.engine.asking import ask
from cosal_dask.engine.summary import Summary

PAGE = "cosal"
DEFAULT_PORT = 8787
_UPDATE_SECONDS = 1
_RATE_SECONDS = 15  # tasks end seconds apart, so a shorter window would show only their rhythm
_POINTS = 240


class JobPage:
    """The driver's side: it keeps the figures in the scheduler, which draws them."""

    def __init__(self, client: Client, summary: Summary) -> None:
        self._client, self._summary = client, summary
        self._window: deque[tuple[float, int]] = deque([(summary.seconds, 0)])
        self._rates: list[tuple[float, float]] = []
        self._spacing = self._updated = 0.0
        self.links: list[str] = []  # to Dask's pages, and to this one
        # A scheduler may have no pages or forbid adding one, and the job does not depend on them.
        with suppress(Exception):
            self.links.append(ask(client, _dashboard_link, client))
            ask(client, client.run_on_scheduler, _add_page)
            self.links.append(f"{self.links[0].rpartition('/')[0]}/{PAGE}")
        self.update()

    def update(self, state: str = "running") -> None:
        now = time.monotonic()
        if len(self.links) < 2 or (state == "running" and now - self._updated < _UPDATE_SECONDS):
            return
        self._updated = now
        job = self._summary.to_record() | {"state": state, "rate": self._rate()}
        job["rates"] = self._rates
        with suppress(Exception):
            ask(self._client, self._client.set_metadata, [PAGE], job, seconds=_UPDATE_SECONDS)

    def _rate(self) -> float:
        seconds, images = self._summary.seconds, self._summary.images
        self._window.append((seconds, images))
        while seconds - self._window[1][0] > _RATE_SECONDS:
            self._window.popleft()
        rate = (images - self._window[0][1]) / max(seconds - self._window[0][0], 1)
        if not self._rates or seconds - self._rates[-1][0] >= self._spacing:
            self._rates.append((seconds, rate))
        if len(self._rates) > _POINTS:
            self._rates, self._spacing = self._rates[::2], 2 * seconds / _POINTS
        return rate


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


def load_bokeh_on_first_visit(scheduler: Any) -> None:
    """Dask's own pages take a second to import, and most runs are never looked at."""
    routes = scheduler.http_application

    class Loader:
        """Stands in the list of applications that are asked for a page nobody else has."""

        is_loaded = False
        app_paths = ()
        default_router = wildcard_router = routes.default_router

        def find_handler(self, request: object, **options: object) -> None:
            if self.is_loaded:
                return
            from distributed.dashboard.scheduler import connect

            self.is_loaded = True
            # Dask's default lets any site that the user has open read these pages.
            key = "distributed.scheduler.dashboard.bokeh-application.allow_websocket_origin"
            ports = {scheduler.http_server.port, DEFAULT_PORT}  # a tunnel may end at the second
            origins = [f"{host}:{port}" for host in ("localhost", "127.0.0.1") for port in ports]
            with dask.config.set({key: origins}):
                connect(routes, scheduler.http_server, scheduler)

    if not routes.applications:
        routes.add_application(Loader())
