"""Showing a run's progress on stderr: a bar on a terminal, a line now and then in a log."""

import sys
import time

from tqdm import tqdm

from cosal_dask.pipeline.summary import Summary

LOG_LINE_SECONDS = 30


class _Bar(tqdm):  # type: ignore[type-arg]
    monitor_interval = 0


class Progress:
    def __init__(self, summary: Summary, visible: bool) -> None:
        self._summary, self._visible = summary, visible
        self._bar: _Bar | None = None
        self._logged = time.monotonic()
        self._is_live = sys.stderr.isatty() or "ipykernel" in sys.modules

    def _say(self, text: str) -> None:
        if self._visible:
            print(text, file=sys.stderr)

    def update(self) -> None:
        summary = self._summary
        total = summary.images_planned if summary.listed else None
        label = "" if summary.listed else "still listing"
        if self._visible and self._is_live:
            if self._bar is None:
                self._bar = _Bar(unit=" images", smoothing=0.1, dynamic_ncols=True, leave=False)
            self._bar.total = total
            self._bar.set_postfix_str(label, refresh=False)
            self._bar.update(summary.images_tried - self._bar.n)
        elif self._is_due():
            done, seconds = summary.images_tried, summary.computing_seconds
            self._say(
                tqdm.format_meter(done, total or 0, seconds, 0, unit=" images", postfix=label)
            )

    def note_listing(self) -> None:
        if self._is_due():
            self._say(f"Listing: {self._summary.images_unchanged:,} images so far, all unchanged")

    def _is_due(self) -> bool:
        if time.monotonic() - self._logged < LOG_LINE_SECONDS:
            return False
        self._logged = time.monotonic()
        return True

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
