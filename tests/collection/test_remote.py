import http.server
import threading

import pytest

from cosal_dask.collection import describe_error, load, open_source, outputs, read_image, urls
from cosal_dask.errors import CosalError
from tests.collection.pictures import JPEG, encoded, listing, scene
from tests.s3 import s3_bucket  # noqa: F401


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(urls, "REMOTE_RETRY_WAITS", (0.01, 0.01))


@pytest.fixture
def web():
    """A server that answers each path with the statuses queued for it, and then with a photo."""
    queued, seen = {}, []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.path)
            statuses = queued.get(self.path.partition("?")[0])
            self.send_response(statuses.pop() if statuses else 200)
            self.send_header("Content-Length", str(len(JPEG)))
            self.send_header("ETag", "v1")
            self.end_headers()
            self.wfile.write(JPEG)

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}", queued, seen
        server.shutdown()


def test_signed_urls_are_read_and_their_secrets_go_nowhere(tmp_path, web):
    address, queued, seen = web
    query = "?X-Amz-Credential=SECRET%2Fs3&X-Amz-Signature=SECRET"
    rows = [f"{address}/{name}.jpg{query},g" for name in ("busy", "denied", "fine one", "gone")]
    (tmp_path / "m.csv").write_text("\n".join(["path,group", *rows]))
    [group] = open_source(tmp_path / "m.csv").groups()
    queued.update({"/busy.jpg": [503] * 2, "/denied.jpg": [403] * 9, "/gone.jpg": [404] * 9})
    loaded = load(group.items, 8)
    assert [item.id for item in loaded.items] == [f"{address}/busy.jpg", f"{address}/fine one.jpg"]
    assert loaded.items[0].stamp == f"{len(JPEG)}-v1"
    assert [(skipped.cause, skipped.retry) for skipped in loaded.skipped] == [
        ("cannot read: HTTP 403 Forbidden", True),
        ("cannot read: no such file", True),
    ]
    assert f"/fine%20one.jpg{query}" in seen
    with pytest.raises(CosalError, match=r"denied\.jpg: cannot read") as raised:
        read_image(group.items[1])
    assert "SECRET" not in f"{group!r} {loaded!r} {raised.value}"


@pytest.mark.parametrize(
    "url",
    [
        "https://user:SECRET@host/a.jpg",
        "ftp://user:SE/CRET@host/a.jpg",
        "https://host/a.jpg?sv=1&se=2&sig=SECRET",
        "https://host/a.jpg?unheard_of=SECRET",
        "https://host/a.jpg?SECRET",
    ],
)
def test_no_name_of_a_url_holds_its_secret(url):
    for text in (urls.redact(url), urls.url_id(url), describe_error(OSError(f"GET {url} failed"))):
        assert "CRET" not in text
        assert "host/a.jpg" in text


def test_ids_survive_signing_anew_and_tell_images_apart():
    ids = [urls.url_id(f"https://h/i?n={n}&Expires={t}&Signature={t}") for n in "12" for t in "34"]
    assert ids[0] == ids[1] != ids[2] == ids[3]
    assert urls.url_id("https://h:80/logo@2x.png") == "https://h:80/logo@2x.png"
    assert urls.redact("s3://bucket/no #1?/photos") == "s3://bucket/no #1?/photos"


def test_s3_prefixes_and_manifests(s3_bucket):  # noqa: F811
    system, root = urls.file_system(s3_bucket)
    files = dict.fromkeys(["top.jpg", "g #1/é+a.JPG", "g #1/._a.jpg", "g #1/deep/b.jpg"], JPEG)
    files |= {"out.zarr/zarr.json": b"{}", "out.zarr/p/x.jpg": JPEG, "maps/.cosal-output": b"."}
    files["maps/g/a.png"] = outputs.sign_png(encoded(scene(), "PNG"))
    files["m.csv"] = b"path,group\ntop.jpg,007\n"
    system.pipe({f"{root}/{name}": content for name, content in files.items()})
    assert listing(s3_bucket) == {
        ".": ["top.jpg"],
        "g #1": ["g #1/é+a.JPG"],
        "g #1/deep": ["g #1/deep/b.jpg"],
    }
    items = [item for group in open_source(s3_bucket).groups() for item in group.items]
    assert load(items, 8).sizes.tolist() == [[96, 160]] * 3

    [group] = open_source(f"{s3_bucket}/m.csv").groups()
    assert (group.name, group.items) == ("007", (items[0],))
    system.pipe(f"{root}/top.jpg", JPEG[:-1] + b"x")
    assert next(open_source(s3_bucket).groups()).items[0].stamp != items[0].stamp
    with pytest.raises(CosalError, match="no images found"):
        listing(f"{s3_bucket}/nothing")


@pytest.mark.parametrize("secret", ["hunter2", "hun/ter2"])
def test_keys_in_an_s3_url_are_refused_without_being_repeated(secret, tmp_path, s3_bucket):  # noqa: F811
    url = f"s3://key:{secret}@bucket/photos"
    (tmp_path / "list.csv").write_text(f"path,group\n{url}/a.jpg,g\n")
    for source in (url, tmp_path / "list.csv"):
        with pytest.raises(CosalError, match="keys go in the environment") as raised:
            list(open_source(source).groups())
        assert "ter2" not in str(raised.value)
