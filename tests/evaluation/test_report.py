import os
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from cosal_dask.cli import main
from cosal_dask.io import previews as preview
from cosal_dask.report import findings, gallery
from cosal_dask.report.page import write_report
from tests.known_stores import known_store, photo, save, star

MARKUP = "<b onclick=x>&amp;\"'{{ 1 }}"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def count(self, attribute, value):
        return sum(attributes.get(attribute) == value for _, attributes in self.elements)


@pytest.fixture
def store(tmp_path):
    for number in range(6):
        mask, background = star(turn=number), (20, 120 + number, 240 if number == 4 else 60)
        save(tmp_path / f"photos/{MARKUP}/{MARKUP}{number}.png", photo(mask, background))
        save(tmp_path / f"masks/{MARKUP}/{MARKUP}{number}.png", mask)
    save(tmp_path / "photos/alone.png", photo(star((1, 1))))
    save(tmp_path / "masks/alone.png", star((1, 1)))
    (tmp_path / f"photos/{MARKUP}.jpg").touch()
    return known_store(tmp_path / "photos", tmp_path / "store")


def check_contents(page):
    assert page.count("alt", "Image, map and mask") == 8
    assert page.count("alt", "Distance heat map") == 1
    assert page.count("data-kind", "stranger") == 2  # among the findings, and in its group
    assert [tag for tag, _ in page.elements].count("polyline") == 3
    assert page.count("data-id", f"{MARKUP}/{MARKUP}4.png") == 1
    assert "1 of 7 images need a look" in page.text
    assert f"{MARKUP}.jpgempty file" in page.text
    assert "After cosal distances" in page.text
    assert "sample" not in page.text
    for _, attributes in page.elements:
        assert "onclick" not in attributes
        assert attributes.get("src", attributes.get("href", "#")).startswith(("data:", "#"))


def test_the_page_is_whole_and_names_stay_text(tmp_path, store):
    arguments = [tmp_path / "store", tmp_path / "new/r.html", "--masks", tmp_path / "masks"]
    assert main(["report", *map(str, arguments)]) == 0
    check_contents(Page((tmp_path / "new/r.html").read_text()))


@pytest.mark.skipif(
    CHROMIUM is None and not os.environ.get("COSAL_NEEDS_BROWSER"), reason="no Chromium on PATH"
)
def test_chromium_draws_it(tmp_path, store):
    assert CHROMIUM, "COSAL_NEEDS_BROWSER is set, but there is no Chromium on PATH"
    write_report(store, tmp_path / "r.html", masks=tmp_path / "masks")
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
        f"--user-data-dir={tmp_path / 'profile'}",
        *("--window-size=1400,3000", f"--screenshot={tmp_path / 'shot.png'}", "--dump-dom"),
    ]
    command = [CHROMIUM, *flags, (tmp_path / "r.html").as_uri()]
    check_contents(Page(subprocess.check_output(command, text=True, timeout=120)))
    shot = np.asarray(Image.open(tmp_path / "shot.png").convert("RGB"), int)
    red = (np.abs(shot - (230, 30, 30)).max(axis=2) < 40).sum()
    assert red > 0.8 * 12 * star((120, 160)).sum()


def test_a_large_store_is_sampled_says_so_and_keeps_its_outliers(tmp_path, store, monkeypatch):
    monkeypatch.setattr(gallery, "choose_groups", lambda sizes: ([MARKUP], 4))
    write_report(store, tmp_path / "r.html")
    page = Page((tmp_path / "r.html").read_text())
    assert "are a sample: 3 of 7 images, from 1 of 2 groups" in page.text
    assert page.count("data-id", "alone.png") == 1


@pytest.mark.parametrize(("groups", "size"), [(1, 10**6), (7, 10**5), (10**5, 10), (1000, 1)])
def test_the_pictures_of_any_store_fit_in_20_megabytes(groups, size):
    chosen, most = gallery.choose_groups({str(name): size for name in range(groups)})
    noise = np.random.default_rng(0).integers(0, 256, (160, 160, 3), np.uint8)
    worst = preview.strip(noise, noise[..., 0], noise[..., 1] % 2, preview.panel_size((1, 99)))
    images = len(chosen) * min(most, size)
    assert 200 <= images <= gallery.MAX_IMAGES
    large = preview.strip(
        noise, noise[..., 0], noise[..., 1] % 2, preview.panel_size((1, 99), gallery.LARGE_HEIGHT)
    )
    flagged = findings.MOST_SHOWN * len(preview.jpeg_url(large, gallery.LARGE_STRIP_BYTES))
    assert flagged + images * len(preview.jpeg_url(worst, gallery.STRIP_BYTES)) < 17e6


def test_without_the_source_it_shows_maps_and_says_why(tmp_path, store):
    shutil.rmtree(tmp_path / "photos")
    [note] = write_report(store, tmp_path / "r.html").notes
    page = Page((tmp_path / "r.html").read_text())
    assert "Photos are not shown" in note
    assert note in page.text
    assert page.count("alt", "Image, map and mask") == 8


def test_a_photo_cannot_be_overwritten_by_a_slip(tmp_path, store):
    assert main(["report", str(tmp_path / "store"), str(tmp_path / "photos/alone.png")]) == 2
    assert Image.open(tmp_path / "photos/alone.png").size == (1, 1)


def test_a_result_for_a_notebook_shows_its_first_images():
    images = np.stack([photo(star((128, 128)))] * 30)
    arrays = {"maps": images[..., 0], "masks": images[..., 0] // 128, "presence": np.ones(30)}
    page = Page(preview.result_html(images, [(300, 400)] * 30, arrays))
    assert "The first 24 of 30 images" in page.text
    assert [tag for tag, _ in page.elements].count("img") == 24


def test_a_report_replaces_only_a_report(tmp_path, store, capsys):
    path = tmp_path / "index.html"
    for _ in range(2):
        assert main(["report", str(tmp_path / "store"), str(path)]) == 0
    path.write_text("<!doctype html>\n<title>Mine</title>")
    assert main(["report", str(tmp_path / "store"), str(path)]) == 1
    assert f"{path} exists and is not a report that cosal wrote" in capsys.readouterr().err
    assert path.read_text().endswith("Mine</title>")
