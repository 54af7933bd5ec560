import email.utils
import http.server
import json
import os
import threading
import time
import zipfile
from types import SimpleNamespace

import pytest
import s3fs

from cosal_dask.errors import CosalError
from cosal_dask.io import filesystem, outputs, urls
from cosal_dask.io.filesystem import REMOTE, objects
from cosal_dask.io.filesystem.remote import resolve
from cosal_dask.io.loading import load, read_image
from cosal_dask.io.sources.choice import open_source
from cosal_dask.io.urls import describe_error
from cosal_dask.store.files import Files
from tests.io.pictures import JPEG, encoded, listing, scene
from tests.s3 import s3_bucket  # noqa: F401


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(REMOTE.retry, "waits", (0.01, 0.01))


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
    assert loaded.items[0].version == f"{len(JPEG)}-v1"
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
        "https://host/a.jpg?token=SECRET",
        "https://host/a.jpg;jsessionid=SECRET",
        "https://host/a.jpg;JSESSIONID=SECRET.node1?n=1",
        "https://host/a.jpg%3Bjsessionid%3DSECRET",
        "https://host;sid=SECRET/a.jpg;auth_token=SECRET",
        "https://host/(S(SECRET))/a.jpg",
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
    system, root = resolve(s3_bucket)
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
    assert next(open_source(s3_bucket).groups()).items[0].version != items[0].version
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


def manifest_of(tmp_path, paths):
    (tmp_path / "m.csv").write_text("\n".join(["path,group", *(f"{path},g" for path in paths)]))
    return tmp_path / "m.csv"


@pytest.mark.parametrize(
    "row",
    [
        *(f"ADDRESS/get?{name}=VALUE" for name in ("token", "sig", "si", "sku", "policy")),
        *(f"ADDRESS/get;{name}=VALUE" for name in ("jsessionid", "key")),
        "ADDRESS/get?access_token=VALUE",
        "ADDRESS/get?sku=VALUE&sv=1&sig=2",
        "http://VALUE:password@HOST/get",
    ],
)
def test_different_urls_never_share_an_id(tmp_path, web, row):
    row = row.replace("ADDRESS", web[0]).replace("HOST", web[0].removeprefix("http://"))
    paths = [row.replace("VALUE", value) for value in ("SECRETA", "SECRETB", "SECRETC")]
    source = open_source(manifest_of(tmp_path, paths))
    ids = [item.id for item in next(source.groups()).items]
    assert sorted(source.find(id).location for id in ids) == paths
    assert "SECRET" not in f"{ids} {[source.path_of(id) for id in ids]}"


@pytest.mark.parametrize(
    "ending",
    [
        "?X-Amz-Algorithm=A&X-Amz-Date={0}&X-Amz-Security-Token={0}&X-Amz-Signature={0}",
        "?X-Goog-Algorithm=G&X-Goog-Date={0}&X-Goog-Signature={0}",
        "?AWSAccessKeyId=A&Expires={0}&Signature={0}",
        "?GoogleAccessId=G&Expires={0}&Signature={0}",
        "?Policy={0}&Signature={0}&Key-Pair-Id=K",
        "?sp=r&st={0}&se={0}&skoid=O&sktid=T&skt={0}&ske={0}&sks=b&skv=1&sv=1&sr=b&sig={0}",
    ],
)
def test_one_file_signed_twice_keeps_its_plain_id(tmp_path, web, ending):
    url = f"{web[0]}/a.jpg"
    assert listing(manifest_of(tmp_path, [url + ending.format(n) for n in "12"])) == {"g": [url]}


def test_ordinary_names_and_new_sessions_leave_an_id_alone():
    for url in ("https://h/a;w=9;author=b.jpg", "s3://b/a;key=1.jpg", "zip://a@2x.png::/p.zip"):
        assert urls.url_id(url) == url
    assert urls.url_id("https://h/a.jpg;jsessionid=1") == "https://h/a.jpg"
    assert urls.url_id("https://h/i?n=1") == "https://h/i~a269f7e0d4a2"


def test_one_given_id_for_two_urls_is_refused_wherever_they_sort(tmp_path):
    rows = [f"x,g,https://h/i?Expires={t}&Signature=s&n={n}" for t, n in ("11", "22", "31")]
    (tmp_path / "m.csv").write_text("\n".join(["id,group,path", *rows]))
    with pytest.raises(CosalError, match="the id x stands for both"):
        open_source(tmp_path / "m.csv")


def test_relative_rows_of_a_remote_manifest_keep_their_secrets_out_of_ids(web, monkeypatch):
    rows = b"path,group\na.jpg,g\nb.jpg;jsessionid=SECRET,g\nget?token=SECRET//1,g\n"
    monkeypatch.setattr(REMOTE, "fetch", lambda url: rows)
    source = open_source(f"{web[0]}/m.csv;jsessionid=SECRET")
    ids = [item.id for item in next(source.groups()).items]
    assert ids[:2] == ["a.jpg", f"{web[0]}/b.jpg"]
    assert "SECRET" not in f"{source.name} {ids} {source.path_of(ids[2])}"
    assert "/get?token=SECRET//1" in web[2]


def stamp_in(manifest):
    return next(open_source(manifest).groups()).items[0].version


def test_a_member_of_an_archive_that_keeps_its_size_changes_its_version(tmp_path):
    manifest, versions = manifest_of(tmp_path, [f"zip://a.jpg::{tmp_path}/p.zip"]), []
    for content in (JPEG, JPEG, JPEG[:-1] + b"x"):
        with zipfile.ZipFile(tmp_path / "p.zip", "w") as archive:
            archive.writestr(zipfile.ZipInfo("a.jpg"), content)
        versions.append(stamp_in(manifest))
    assert versions[0] == versions[1] != versions[2]


@pytest.mark.parametrize("status", [429, 503])
def test_a_passing_failure_does_not_hide_a_version(tmp_path, web, status):
    address, queued, _ = web
    manifest = manifest_of(tmp_path, [f"{address}/a.jpg"])
    queued["/a.jpg"] = [status] * 2
    assert stamp_in(manifest) == f"{len(JPEG)}-v1"
    # If it outlasts the retries, no later run may take the file for unchanged.
    queued["/a.jpg"] = [status] * 6
    assert stamp_in(manifest) != stamp_in(manifest)


def test_a_remote_listing_counts_the_files_left_out(s3_bucket):  # noqa: F811
    system, root = resolve(s3_bucket)
    names = ["a.jpg", "g/download", "g/a.PSD", "g/.DS_Store", "g/Thumbs.db", "s.zarr/zarr.json"]
    names += ["out/.cosal-output", "out/coco.json"]
    system.pipe({f"{root}/{name}": JPEG for name in names})
    source = open_source(s3_bucket)
    assert len(list(source.groups())) == 1
    assert source.left_out == {"": 1, ".psd": 1}


def test_a_manifest_on_s3_is_checked_by_listing_or_by_its_own_column(
    tmp_path,
    s3_bucket,  # noqa: F811
    monkeypatch,
):
    system, root = resolve(s3_bucket)
    system.pipe({f"{root}/p/{n % 7}/{n}.jpg": JPEG[: n + 1] for n in range(70)})
    paths = [f"{s3_bucket}/p/{n % 7}/{n}.jpg" for n in range(60, -1, -1)] + [
        f"{s3_bucket}/p/3/no.jpg"
    ]
    expected = sorted(map(filesystem.version_of, paths))
    asked, version = [], filesystem.OBJECTS.version
    monkeypatch.setattr(
        filesystem.OBJECTS, "version", lambda url: asked.append(url) or version(url)
    )
    monkeypatch.setattr(objects, "_PAGE", 40)
    items = next(open_source(manifest_of(tmp_path, paths)).groups()).items
    assert (sorted(item.version for item in items), asked) == (expected, paths[-1:])
    (tmp_path / "m.csv").write_text(f"path,group,version\n{paths[0]},g,7")
    assert (stamp_in(tmp_path / "m.csv"), len(asked)) == ("7", 1)


def test_object_storage_reads_ranges_as_a_disk_does(tmp_path, s3_bucket):  # noqa: F811
    for root in (filesystem.absolute(s3_bucket), tmp_path):
        system = filesystem.of(file := f"{root}/a b#é")
        system.create(file, b"0123456789")
        with pytest.raises(FileExistsError):
            system.create(file, b"other")
        ranges = [(0, None), (2, 5), (-3, None), (-99, None), (8, 99), (4, 4), (50, 60), (7, None)]
        expected = [b"0123456789"[start:stop] for start, stop in ranges]
        assert [system.read(file, *span) for span in ranges] == expected
        system.delete([file, f"{root}/never"])
        with pytest.raises(FileNotFoundError):
            system.read(file)


class Answers(http.server.BaseHTTPRequestHandler):
    """Each request gets the next of the server's `answers`: a status, headers and a body."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(self.path)
        status, headers, body = self.server.answers.pop(0)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_PUT = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def scripted():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Answers) as server:
        server.seen, server.address = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_rate_limit_is_waited_out(scripted, monkeypatch):
    waits, later = [], email.utils.formatdate(time.time() + 30, usegmt=True)
    monkeypatch.setattr(
        "cosal_dask.io.retry.time", SimpleNamespace(**vars(time) | {"sleep": waits.append})
    )
    limits = [(429, {"Retry-After": value}, b"") for value in ("12", later)]
    scripted.answers = [*limits, (200, {}, JPEG)]
    assert read_image(f"{scripted.address}/a.jpg").shape == (96, 160, 3)
    assert waits == [12, pytest.approx(28, abs=3)]


def test_a_proxy_is_used(scripted, web, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", scripted.address)
    scripted.answers = [(200, {}, JPEG)]
    read_image(url := f"{web[0]}/a.jpg")
    assert (scripted.seen, web[2]) == ([url], [])


def test_a_lost_conditional_write_is_known_by_its_status_alone(scripted, s3_bucket, monkeypatch):  # noqa: F811
    monkeypatch.setenv("AWS_ENDPOINT_URL", scripted.address)
    known = {"ETag": "1", "Last-Modified": email.utils.formatdate(usegmt=True)}
    scripted.answers = [(412, {}, b""), (200, known, b"theirs")]
    with pytest.raises(FileExistsError):
        Files(s3_bucket).create("log/1", b"ours")
    assert len(scripted.seen) == 2


def test_a_google_bucket_is_a_source(s3_bucket, monkeypatch):  # noqa: F811
    """Google's XML interface lists and reads as S3's does, so the same server stands in for it."""
    (system := s3fs.S3FileSystem()).mkdir(bucket := "google", acl="public-read")
    for name in ("a/1.jpg", "a/2.jpg", "b/1.jpg"):
        system.pipe(f"{bucket}/photos/{name}", name.encode(), ACL="public-read")
    account = dict.fromkeys(("private_key", "private_key_id", "client_email"), "")
    account |= {"gcs_base_url": os.environ["AWS_ENDPOINT_URL"], "disable_oauth": True}
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps(account))
    groups = open_source(f"gs://{bucket}/photos").groups()
    assert {group.name: [item.read() for item in group.items] for group in groups} == {
        "a": [b"a/1.jpg", b"a/2.jpg"],
        "b": [b"b/1.jpg"],
    }
