from PIL import Image

from cosal_dask.cli import main
from cosal_dask.evaluation import evaluate
from cosal_dask.store import open_store


def test_the_demo_finds_its_objects_and_ends_with_the_report(tmp_path, capsys):
    assert main(["demo", str(tmp_path)]) == 0
    assert capsys.readouterr().out.split()[-1] == str(tmp_path / "report.html")
    figures = evaluate(tmp_path / "results.zarr", tmp_path / "masks").overall
    assert figures["images"] == len(list(tmp_path.glob("cutouts/*/*.png"))) == 18
    assert figures["iou"] > 0.8
    page, store = (tmp_path / "report.html").read_text(), open_store(tmp_path / "results.zarr")
    assert store.settings.method == "semantic"
    for id, distance in store.neighbours(store.ids[0], 4):
        assert f"<b>{distance:.2f}</b> {id}" in page
    with Image.open(tmp_path / "results.jpg") as picture:
        assert picture.width > 1000


def test_the_demo_leaves_a_folder_of_the_users_alone(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert main(["demo", str(tmp_path)]) == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_without_the_model_the_demo_says_so_and_runs_fused(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    assert main(["demo", str(tmp_path / "demo")]) == 0
    assert "goes on with --method fused" in capsys.readouterr().err
    assert open_store(tmp_path / "demo/results.zarr").settings.method == "fused"
