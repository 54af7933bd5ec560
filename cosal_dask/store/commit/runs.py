"""Each run's record. A run rewrites its own every few seconds, which is also its lease."""

import os
import socket
import time
import uuid

import psutil

from cosal_dask.store.files import Files
from cosal_dask.store.zarr.metadata import DamagedError, Json, read_attributes, write_attributes

RUNS = "runs"
LEASE_SECONDS = 60

# The claims that this process holds. Any other with its pid is left from a run that failed.
held_here: set[str] = set()


def new_claim(files: Files) -> Json:
    return {
        "run": max(_numbers(files), default=0) + 1,
        "token": uuid.uuid4().hex,
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "process_started": psutil.Process().create_time(),
        "started": time.time(),
    }


def write_record(files: Files, claim: Json, record: Json) -> None:
    identity = {name: claim[name] for name in ("run", "host", "pid", "started")}
    attributes = {**record, **identity, "updated": time.time()}
    write_attributes(files, _folder(claim["run"]), attributes, record["state"] != "running")


def has_record(files: Files, run: int) -> bool:
    return bool(files.names(_folder(run)))


def lease_left(files: Files, claim: Json | None) -> float:
    """For how many seconds more a claim stands if its run is silent; 0 if it may be taken."""
    if claim is None or (claim["host"] == socket.gethostname() and not _is_alive(claim)):
        return 0.0
    updated = _read_record(files, claim["run"]).get("updated") or claim["started"]
    return float(max(updated + LEASE_SECONDS - time.time(), 0))


def read_records(files: Files, claim: Json | None, last: int | None = None) -> list[Json]:
    """The runs' records, oldest first. One that stopped without saying so has `crashed`."""
    records = files.each(lambda n: _read_record(files, n), _numbers(files)[-last if last else 0 :])
    claimed = claim["run"] if claim else -1
    is_live = lease_left(files, claim) > 0
    for record in filter(None, records):
        if record["state"] == "running" and not (record["run"] == claimed and is_live):
            # A run may have begun since the claim was read.
            is_new = record is records[-1] and record["run"] != claimed
            if not (is_new and time.time() < record["updated"] + LEASE_SECONDS):
                record["state"] = "crashed"
    return list(filter(None, records))


def _numbers(files: Files) -> list[int]:
    return sorted(int(name) for name in files.names(RUNS) if name.isdigit())


def _folder(number: int) -> str:
    return f"{RUNS}/{number:06}"


def _read_record(files: Files, number: int) -> Json:
    try:
        return read_attributes(files, _folder(number))
    except DamagedError:
        return {}


def _is_alive(claim: Json) -> bool:
    if claim["pid"] == os.getpid():
        return claim["token"] in held_here
    try:
        process = psutil.Process(claim["pid"])
        is_same = abs(process.create_time() - claim["process_started"]) < 2
        return bool(is_same and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True
