"""Small or endless inputs that ask for all the memory, read in a process that may have little."""

import gzip
import http.server
import json
import subprocess
import sys
import threading
import zipfile
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest

from cosal_dask.errors import CosalError
from cosal_dask.io.documents import read_mapping
from cosal_dask.io.loading import read_image
from cosal_dask.io.sources.choice import open_source
from cosal_dask.search.trec import read_run
from tests.io.pictures import JPEG, listing

# The cap is set after the imports, whose libraries reserve more on a machine of more cores.
CAPPED = """
import resource, sys
from pathlib import Path
import psutil, pyarrow.parquet
from cosal_dask.io.loading import read_image
from cosal_dask.io.sources.choice import open_source
from cosal_dask.io.documents import read_mapping
from cosal_dask.errors import CosalError
from cosal_dask.search.trec import read_run

pyarrow.set_memory_pool(pyarrow.system_memory_pool())
pyarrow.set_cpu_count(1)
memory = psutil.Process().memory_info().data + 2**30
resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
reader, location = sys.argv[1:]
try:
    globals()[reader](location if "://" in location else Path(location))
except CosalError as error:
    print(error)
"""
RUN = b"".join(b"q Q0 %d %d 1 tag\n" % (rank, rank) for rank in range(1000))

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")


def refusal(reader, location):
    command = [sys.executable, "-c", CAPPED, reader.__name__, str(location)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    assert (done.returncode, done.stderr) == (0, "")
    assert str(location) in done.stdout
    return done.stdout


@pytest.fixture
def web():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            if self.path.startswith("/stated"):
                self.send_header("Content-Length", str(2**40))
            self.end_headers()
            if self.path == "/photo.jpg":
                self.wfile.write(JPEG)
                return
            with suppress(ConnectionError):
                while True:
                    self.wfile.write(bytes(2**20))

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("reader", "name", "limit"),
    [
        (read_image, "endless.jpg", "256 MiB"),
        (open_source, "endless.csv", "256 MiB"),
        (read_image, "stated.jpg", "2 GiB"),
    ],
)
def test_an_endless_body_is_refused(web, reader, name, limit):
    assert f"limit of {limit}" in refusal(reader, f"{web}/{name}")


def test_a_body_of_unstated_length_is_read(web):
    assert read_image(f"{web}/photo.jpg").shape == (96, 160, 3)


def test_a_huge_member_of_an_archive_is_refused(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "p.zip", "w") as archive:
        archive.writestr("a.jpg", JPEG)
    monkeypatch.setattr("cosal_dask.io.filesystem.base.MAX_FILE_BYTES", len(JPEG) - 1)
    with pytest.raises(CosalError, match="larger than the limit"):
        read_image(f"zip://a.jpg::{tmp_path}/p.zip")


def chained(form, count):
    links = (f"a{n + 1}: &a{n + 1} {form.replace('*', f'*a{n}')}\n" for n in range(count))
    return "a0: &a0 {x: y}\n" + "".join(links)


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (chained("[*,*,*,*,*,*,*,*,*]", 10) + "? [*a10]\n: 1", "1 MiB"),
        (chained("{<<: [*,*,*,*,*,*,*,*,*]}", 10), "1 MiB"),
        (chained("[*]", 5000), "50 levels"),
        ("a: &a [*a]", "50 levels"),
        ("a: " + "[" * 100_000, "50 levels"),
    ],
    ids=["aliases", "merges", "chain", "loop", "deep"],
)
def test_yaml_that_grows_without_end_is_refused(tmp_path, text, limit):
    (tmp_path / "job.yaml").write_text(text)
    assert f"limit of {limit}" in refusal(read_mapping, tmp_path / "job.yaml")


def test_plain_anchors_work(tmp_path):
    (tmp_path / "job.yaml").write_text("a: &a {x: &n 1, y: 2}\nb: *a\nc: {<<: *a, y: *n}\n")
    both = {"x": 1, "y": 2}
    assert read_mapping(tmp_path / "job.yaml") == {"a": both, "b": both, "c": {"x": 1, "y": 1}}


def test_deeply_nested_json_lines_are_refused(tmp_path):
    wide = json.dumps({"path": "[" * 200, "group": "g", "boxes": [[1, 2]] * 200})
    (tmp_path / "m.jsonl").write_text(f'{wide}\n{{"path": {"[" * 100_000}')
    message = refusal(open_source, tmp_path / "m.jsonl")
    assert "row 2 is nested deeper than the limit of 100 levels" in message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(RUN)[:10] + b"\xff" * 99, "damaged"),
        (gzip.compress(RUN)[:-99], "damaged"),
        (gzip.compress(RUN)[:-8] + bytes(8), "damaged"),
        (gzip.compress(b"q" * 2**20) * 3000, "limit of 100 times its size"),
    ],
    ids=["garbled", "cut", "checksum", "inflating"],
)
def test_a_bad_gzipped_run_is_refused(tmp_path, content, cause):
    (tmp_path / "a.run.gz").write_bytes(content)
    assert cause in refusal(read_run, tmp_path / "a.run.gz")


def repeated(value, rows):
    return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int8()), rows), [value])


@pytest.mark.parametrize("store_schema", [False, True])
@pytest.mark.parametrize(("length", "rows"), [(10**6, 3000), (300, 10**7)])
def test_a_tiny_parquet_file_that_asks_for_gigabytes_is_refused(
    tmp_path, length, rows, store_schema
):
    table = pa.table({"path": repeated("a" * length, rows), "group": repeated("g", rows)})
    path = tmp_path / "m.parquet"
    pyarrow.parquet.write_table(table, path, compression="zstd", store_schema=store_schema)
    assert path.stat().st_size < 2**19
    assert "limit of 1,000 times its size" in refusal(open_source, path)


def test_a_parquet_file_that_packs_well_is_read(tmp_path):
    paths = [f"catalogue/spring/shoes/{number:09}.jpg" for number in range(20_000)]
    table = pa.table({"path": paths, "group": repeated("g", len(paths))})
    options = {"use_dictionary": False, "column_encoding": {"path": "DELTA_BYTE_ARRAY"}}
    pyarrow.parquet.write_table(table, tmp_path / "m.parquet", compression="zstd", **options)
    assert listing(tmp_path / "m.parquet") == {"g": paths}
