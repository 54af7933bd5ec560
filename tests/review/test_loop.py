"""From the report, by a hint, to a better mask, in Chromium."""

import os
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import cosal_dask as cd
from cosal_dask.report.page import write_report

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")

pytestmark = pytest.mark.skipif(
    CHROMIUM is None and not os.environ.get("COSAL_NEEDS_BROWSER"), reason="no Chromium on PATH"
)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        page, faults = playwright.chromium.launch(executable_path=CHROMIUM).new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))  # such as the policy's
        page.on(
            "request", lambda r: r.url.startswith(("file:", "data:", "blob:")) or faults.append(r)
        )
        yield page
        assert faults == []


def test_report_hint_rerun_better_mask(job, page, scenes, share_of, tmp_path):
    job(hints=[{"id": "badge/0.png", "mask": scenes["badge"][1][0]}])
    store, last = cd.open_store(tmp_path / "store"), "=both/<b>2,é.png"
    before = share_of(store.mask(last), 3)
    side = int(np.argmin(before))
    write_report(store, tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())

    cards = page.locator("details .card:visible")
    page.get_by_label("Search by name").fill("<B>")
    expect(cards).to_have_count(3)
    page.get_by_label("Order").select_option("id")
    cards.nth(1).get_by_role("button").press("Enter")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#viewer-name")).to_have_text("=both/<b>0,é.png")

    rows, columns = np.nonzero(scenes[("dahlia", "espresso")[side]][1][0])
    expect(page.locator("#photo")).to_have_attribute("width", "1800")
    photo = page.locator("#photo").bounding_box()
    for end, act in ((np.min, page.mouse.down), (np.max, page.mouse.up)):
        x, y = (end(columns) + 224 * side) / 448, end(rows) / 224
        page.mouse.move(photo["x"] + x * photo["width"], photo["y"] + y * photo["height"])
        act()
    for name in "xy":
        page.get_by_label(name, exact=True).fill("3")
    page.keyboard.press("Enter")
    expect(page.locator("#hint-rows tr")).to_have_count(3)
    page.get_by_role("button", name="Undo").click()
    page.keyboard.press("Escape")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download hints.csv (2)").click()
    download.value.save_as(file := tmp_path / "hints.csv")

    assert "\n\"'=both/" in file.read_text(encoding="utf-8")
    assert job(hints=file).groups == 1
    after = share_of(cd.open_store(tmp_path / "store").mask(last), 3)
    assert after[side] - after[1 - side] > max(0.6, before[side] - before[1 - side] + 0.5)
