"""Job files and cluster files, and the commands that an operator types."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import cosal_dask as cd
from cosal_dask.cli import main
from cosal_dask.cluster.config import make_cluster
from cosal_dask.pipeline.config import make_job
from tests.pipeline.photos import add_photo, run

ROOT = Path(__file__).parents[2]
CLEAN = "source: photos\nstore: café.zarr\nmethod: cluster\ncluster:\n  workers: 2\nprune: true\n"


@pytest.fixture
def job_file(tmp_path):
    def write(text, encoding="utf-8"):
        (path := tmp_path / "job.yaml").write_bytes(text.encode(encoding))
        return path

    return write


def test_the_examples_are_valid():
    nightly, on_s3 = (make_job(ROOT / "jobs" / name) for name in ("nightly.yaml", "s3-gpu.yaml"))
    assert (nightly.source, nightly.distances.top_k) == (str(ROOT.resolve() / "demo/photos"), 100)
    assert (on_s3.cluster.kind, on_s3.device) == ("kubernetes", "cuda")
    clusters = {path.stem: make_cluster(path) for path in ROOT.glob("cluster_configs/*.yaml")}
    assert {name: (cluster.kind, cluster.device) for name, cluster in clusters.items()} == {
        "local-cpu": ("local", "cpu"),
        "local-gpu": ("local", "cuda"),
        "scheduler-tls": ("scheduler", "auto"),
        "slurm": ("slurm", "cuda"),
        "kubernetes": ("kubernetes", "cuda"),
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("metod: fused", "unknown key 'metod': did you mean 'method'?"),
        ("Prune: true", "unknown key 'Prune': did you mean 'prune'?"),
        ("group-by: none", "did you mean 'group_by'?"),
        ("smoothness: 1", "did you mean 'settings.smoothness'?"),
        ("settings: {smothness: 1}", "'settings.smothness': did you mean 'settings.smoothness'?"),
        ("cluster: {wokers: 1}", "'cluster.wokers': did you mean 'cluster.workers'?"),
        ("distances: {topk: 1}", "did you mean 'distances.top_k'?"),
        ("method: fast", "method: should be one of 'semantic', 'fused'"),
        ("prune: perhaps", "prune: should be a valid boolean"),
        ("keep_hours: 1,5", "keep_hours: should be a valid number"),
        ("distances: {metric: chi2}", "`metric` needs `dense: true`"),
        ("report: s3://bucket/r.html", "report: should be a local file"),
        ("cluster: {kind: scheduler}", "`address` and `kind: scheduler` go together"),
        ("cluster: nowhere.yaml", "nowhere.yaml: no such file"),
        ("store: other", "line 3: store is set twice"),
        ("cluster:\n\tworkers: 2", "line 4: not valid YAML"),
        ("prune:\xa0true\nforce: true", "it holds non-breaking spaces"),
        ("report: ${NOT_SET_ANYWHERE}/r.html", "the variable NOT_SET_ANYWHERE is not set"),
        ("cluster: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("# " + "x" * 2**20, "larger than the limit of 1 MiB"),
    ],
    ids=lambda value: value[:24],
)
def test_a_fault_is_named_with_its_file(job_file, line, message):
    with pytest.raises(cd.CosalError, match=r"(job|nowhere)\.yaml") as raised:
        make_job(job_file(f"source: a\nstore: b\n{line}\n"))
    assert message in str(raised.value)


def test_a_message_does_not_quote_a_secret(job_file):
    for text in ('source: "s3://key:hunter2@bucket\n', "sorce: s3://key:hunter2@bucket\n"):
        with pytest.raises(cd.CosalError) as raised:
            make_job(job_file(text))
        assert "hunter2" not in str(raised.value)
    assert "hunter2" not in repr(make_job(source="s3://key:hunter2@bucket", store="out"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(job_file, encoding):
    clean = make_job(job_file(CLEAN))
    assert make_job(job_file(CLEAN.replace("\n", " \r\n\r\n"), encoding)) == clean
    with pytest.raises(cd.CosalError, match="is not UTF-8 or UTF-16"):
        make_job(job_file(CLEAN, "cp1252"))


def test_values_are_read_as_they_are_written(job_file, tmp_path, monkeypatch):
    monkeypatch.setenv("RESULTS", "/results")
    text = "source: 2026-01-31\nstore: ${RESULTS}/007\nworkers: 010\n"
    job = make_job(job_file(text + "cluster: {kind: slurm, options: {walltime: 10:00:00}}"))
    assert (job.source, job.store) == (str(tmp_path / "2026-01-31"), "/results/007")
    assert (job.cluster.workers, job.cluster.options) == (10, {"walltime": "10:00:00"})


def test_flags_override_the_file(job_file):
    file = job_file(CLEAN + "settings: {smoothness: 3}\ndistances: {top_k: 7}\n")
    job = make_job(file, store="other", method="single", workers=5, prune=False, distances=True)
    assert (job.store, job.cluster.workers, job.prune) == ("other", 5, False)
    assert (job.settings.method, job.settings.smoothness, job.distances.top_k) == ("single", 3, 7)
    job = make_job(file, scheduler="tcp://127.0.0.1:1", distances=False)
    assert (job.cluster.kind, job.cluster.workers, job.distances) == ("scheduler", None, None)
    assert make_job(file, cluster=ROOT / "cluster_configs/slurm.yaml", device="cpu").device == "cpu"


def test_three_nights_of_one_job(photos, store, client, job_file, capsys):
    file = job_file(
        f"source: photos\nstore: out.zarr\nmethod: cluster\nscheduler: {client.scheduler.address}\n"
        "prune: true\ndistances:\nreport: report.html\n"
    )

    def night(status):
        assert main(["run", "--job", str(file), "--json"]) == status
        printed = capsys.readouterr()
        return json.loads(printed.out), printed.err

    summary, said = night(0)
    assert summary["distances"]["neighbours"] == "computed"
    assert "computed 12 images in 5 groups" in said
    assert "finished" in file.with_name("report.html").read_text("utf-8")

    add_photo(photos / "f/new.png")
    (photos / "a/cut\n.png").write_bytes(b"")
    shutil.rmtree(photos / "b")
    summary, said = night(3)
    assert "Skipped a/cut\\n.png: empty file" in said
    assert "pruned: 1 group (b)" in said
    assert "computed 4 images in 2 groups (1 new, 1 changed); 7 images unchanged, 1 skipped" in said
    assert "1 skipped, 2 removed" in said
    stored = cd.open_store(store)
    assert {id for id, _ in stored.neighbours("f/new.png", 99)} == set(stored.ids) - {"f/new.png"}
    assert main(["status", str(store)]) == 0
    assert "a/cut\\n.png: empty file" in capsys.readouterr().out

    add_photo(photos / "a/cut\n.png")
    os.truncate(store / f"parts/{stored.blocks(['c'])[0].part:016x}/maps/c.0.0.0", 9)
    assert main(["verify", str(store)]) == 1
    assert "to be computed again: c" in capsys.readouterr().out
    summary, said = night(0)
    assert (summary["images"], summary["images_unchanged"]) == (4 + 7, 1)
    assert main(["verify", str(store)]) == 0
    assert [run["state"] for run in cd.open_store(store).runs()] == ["finished"] * 3


def test_a_step_that_fails_is_reported_and_undoes_nothing(photos, store, client, capsys):
    summary = run(photos, store, client, report=next(photos.glob("a/*")) / "report.html")
    assert (summary.exit_status, len(cd.open_store(store))) == (1, 12)
    assert main(["status", str(store)]) == 0
    assert "The report step failed" in capsys.readouterr().out


@pytest.mark.parametrize(
    "arguments",
    [["photos"], ["a", "b", "--set", "smoothness"], ["a", "b", "--set", "smothness=1"]],
    ids=" ".join,
)
def test_wrong_usage_exits_with_2(arguments):
    assert main(["run", *arguments]) == 2


def test_a_closed_pipe_ends_quietly(photos, store, client):
    run(photos, store, client)
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "cosal_dask", "status", store]
    ended = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (ended.returncode, ended.stderr) == (141, b"")
