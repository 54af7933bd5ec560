import os
import re
import shutil
import subprocess

import pytest

from tests.pipeline.photos import run, wait_for

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


def test_a_job_has_a_span_with_named_tasks_and_timed_stages(photos, store, client):
    other_job = client.submit(int, key="cosal-cluster-0")
    run(photos, store, client)
    other_job.release()
    name = f"cosal {store}", "run 1"

    # On the scheduler's own thread, which may be adding to the span.
    def read_span(dask_scheduler):
        (span,) = dask_scheduler.extensions["spans"].spans_search_by_name[name]
        tasks = sorted({group.prefix.name for group in span.traverse_groups()})
        return tasks, [key[2] for key in span.cumulative_worker_metrics]

    assert list(client.run_on_scheduler(read_span)[0]) == ["cosal-cluster"]
    stages = {"read", "analyse", "distances", "write"}
    wait_for(lambda: stages <= set(client.run_on_scheduler(read_span)[1]))


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
def test_chromium_shows_the_jobs_page(photos, store, client, tmp_path):
    (photos / "a/<img src=x>.png").write_bytes(b"")
    run(photos, store, client)
    flags = [
        *("--headless", "--dump-dom", "--disable-gpu", "--disable-background-networking"),
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--user-data-dir={tmp_path / 'profile'}",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    link = client.dashboard_link.replace("/status", "/cosal")
    page = subprocess.check_output([CHROMIUM, *flags, link], text=True, timeout=120)
    figures = dict(re.findall(r'<dd id="(\w+)"[^>]*>(\d+)', page))
    assert figures.pop("rate").isdigit()
    assert figures == {"images": "12", "groups": "5", "skipped": "1", "failed": "0"}
    assert "a/&lt;img src=x&gt;.png" in page
