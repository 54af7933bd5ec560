"""The steps that a job may ask for once its groups are stored. One that fails undoes nothing."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict

from cosal_dask.collection import describe_error
from cosal_dask.engine.computing import Workers
from cosal_dask.engine.job import Job
from cosal_dask.engine.summary import Summary
from cosal_dask.errors import CosalError
from cosal_dask.store.writer import StoreWriter


def update_distances(job: Job, summary: Summary, workers: Workers, progress: bool) -> None:
    if job.distances is None:
        return
    from cosal_dask.engine import distances

    with _step("distances", summary):
        done = distances.update_distances(
            job.store,
            **job.distances.model_dump(),
            device=job.device,
            cluster=job.cluster,
            client=workers.client,
            progress=progress,
        )
        summary.distances = asdict(done)
        summary.steps.append(str(done))


def write_report(job: Job, summary: Summary, writer: StoreWriter) -> None:
    if job.report is None:
        return
    from cosal_dask.evaluation import report

    with _step("report", summary):
        report.write_report(job.store, job.report, source=job.source)
        summary.steps.append(f"Wrote {job.report}")
    with suppress(CosalError):
        writer.claim.record("failed" if summary.undone else "finished")


@contextmanager
def _step(name: str, summary: Summary) -> Iterator[None]:
    summary.step = name
    try:
        yield
    except (CosalError, OSError) as error:
        summary.undone.append(f"The {name} step failed: {describe_error(error)}")
    finally:
        summary.step = None
        summary.tick()
