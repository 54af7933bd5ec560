"""A driver that is killed just before one of its changes to the store."""

import itertools
import os
import signal
import sys

import cosal_dask as cd
from cosal_dask.engine import clusters, dashboard, dispatch, preflight  # noqa: F401 (before forks)

CHANGES = {"os.mkdir", "os.rename", "os.link", "os.remove", "os.rmdir"}
OPTIONS = {"prune": True, "keep_hours": 0}


def drive(source, store, scheduler, moment, report=None):
    counter = itertools.count()

    def count(event, arguments):
        # A folder is emptied by relative names.
        is_change = event in CHANGES and (event == "os.remove" or str(store) in str(arguments[0]))
        if is_change and next(counter) == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    dispatch.MOST_IMAGES["cpu"] = 1
    sys.addaudithook(count)
    cd.run(source, store, "cluster", scheduler=scheduler, progress=False, **OPTIONS)
    report.put(next(counter))
