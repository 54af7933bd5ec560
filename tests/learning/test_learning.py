import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression

import cosal_dask as cd
from cosal_dask.cli import main
from cosal_dask.learning import model as model_file
from cosal_dask.learning import predict, training
from cosal_dask.learning.features import APPEARANCE, CONTEXT, SIDE
from cosal_dask.learning.model import NO_TOKENS
from tests.io.pictures import listing
from tests.known_stores import known_store, photo, save, star
from tests.video.clips import write_video

BACKGROUNDS = [(20, 120, 60), (30, 40, 200), (90, 90, 90), (10, 160, 160), (100, 110, 20)]


def cosal(*arguments):
    return main(list(map(str, arguments)))


def iou(found, truth):
    return (found & truth).sum() / (found | truth).sum()


def new_scene():
    """The star far off centre, beside a larger yellow one, on a background never seen."""
    truth, decoy = np.zeros((2, 200, 320), bool)
    truth[5:105, 10:110], decoy[30:190, 140:300] = star((100, 100)), star((160, 160))
    pixels = photo(truth, (70, 130, 180))
    pixels[decoy] = 250, 240, 20
    return pixels, truth


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("learning")
    for number, background in enumerate(BACKGROUNDS):
        save(home / f"photos/stars/{number}.png", photo(star(turn=number), background))
    save(home / "photos/nothing/a.png", photo(np.zeros((20, 20), bool)))
    save(home / "photos/one/a.png", photo(star()))
    cd.learn(known_store(home / "photos", home / "store"), "stars").save(home / "stars.json")
    return home


def test_the_commands_find_the_object_and_not_a_decoy(home, tmp_path, capsys):
    assert cosal("learn", home / "store", tmp_path / "new/model", "--group", "stars") == 0
    assert capsys.readouterr().out.count("context round") == 2
    assert (tmp_path / "new/model").read_bytes() == (home / "stars.json").read_bytes()
    pixels, truth = new_scene()
    save(tmp_path / "in/g/a.png", pixels)
    save(tmp_path / "in/g/a.jpg", photo(np.zeros((50, 60), bool), (70, 130, 180)))
    for what in ("maps", "masks", "cutouts"):
        arguments = tmp_path / "new/model", tmp_path / "in", tmp_path / "in" / what
        assert cosal("predict", *arguments, "--what", what) == 0
        found, empty = (
            np.atleast_3d(Image.open(arguments[2] / f"g/a.{kind}.png"))[..., -1] > 127
            for kind in ("png", "jpg")
        )
        assert iou(found, truth) > 0.9
        assert (empty.shape, empty.any()) == ((50, 60), False)
    assert listing(tmp_path / "in") == {"g": ["g/a.jpg", "g/a.png"]}


def test_a_model_takes_an_array_a_lone_file_or_a_video(home, tmp_path):
    model, (pixels, truth) = cd.load_model(home / "stars.json"), new_scene()
    saliency = model.predict(pixels)
    assert saliency.dtype == np.float32
    assert iou(saliency > 0.5, truth) > 0.9
    save(tmp_path / "a.png", pixels)
    assert predict(model, tmp_path / "a.png", tmp_path / "out").written == 1
    assert np.abs(np.asarray(Image.open(tmp_path / "out/a.png")) - 255 * saliency).max() < 0.51
    write_video(tmp_path / "clip.mp4", [pixels] * 3)
    assert predict(model, tmp_path / "clip.mp4", tmp_path / "out", "cutouts").written == 3
    assert (tmp_path / "out/clip.mp4/000002.png").exists()


def test_context_mends_what_single_pixels_get_wrong():
    random = np.random.default_rng(0)
    masks = np.array([star((SIDE, SIDE), turn) for turn in range(6)])
    images = [photo(mask ^ (random.random(mask.shape) < 0.25)) for mask in masks]
    model = training.fit("speckled", images[:5], masks[:5], 2, [NO_TOKENS] * 5)
    scores = [iou(model.predict(images[5], rounds) > 0.5, masks[5]) for rounds in range(3)]
    assert scores[0] < 0.6 < 0.85 < min(scores[1:])
    assert model.rounds[0].agreement + 0.2 < model.rounds[2].agreement
    with pytest.raises(cd.CosalError, match="0 to 2 rounds"):
        model.predict(images[5], 3)


def test_a_saved_round_gives_scikit_learns_probabilities():
    random = np.random.default_rng(0)
    planes = random.normal(3, 2, (1 + APPEARANCE + CONTEXT, SIDE, SIDE)).astype(np.float32)
    samples = planes.reshape(len(planes), -1).T
    labels = samples[:, 0] - samples[:, 9] + random.normal(size=len(samples)) > 1
    scaled = (samples - samples.mean(0)) / (samples.std(0) + 0.01)
    oracle = LogisticRegression(C=1 / (training.PENALTY * len(labels)), tol=1e-7)
    expected = oracle.fit(scaled, labels).predict_proba(scaled)[:, 1]
    found = training._regression(samples, labels).opinion(list(planes[1:]), planes[0])
    assert np.abs(found.ravel() - expected).max() < 2e-3


def test_one_image_is_enough(home):
    model = cd.learn(home / "store", "one")
    assert iou(model.predict(photo(star(turn=2))) > 0.5, star(turn=2)) > 0.9


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_is_refused_and_not_run(home, tmp_path, capsys):
    (tmp_path / "model").write_bytes(pickle.dumps(Touch(tmp_path / "ran")))
    assert cosal("predict", tmp_path / "model", home / "photos", tmp_path / "out") == 1
    assert "is not a model" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 3}, "version"),
        ({"rounds": []}, "rounds"),
        ({"rounds": [{"weights": [0] * 20, "bias": float("nan")}]}, "rounds.0.bias"),
        ({"likelihoods": [[0]] * 4}, "likelihoods.0"),
    ],
)
def test_a_damaged_model_is_refused_with_the_cause(home, tmp_path, change, cause):
    (tmp_path / "m").write_text(json.dumps(json.loads((home / "stars.json").read_text()) | change))
    with pytest.raises(cd.CosalError, match=f"m is not a model.*: {cause}"):
        cd.load_model(tmp_path / "m")


def test_a_model_may_be_saved_by_an_editor_but_not_be_huge(home, tmp_path, monkeypatch):
    text = json.dumps(json.loads((home / "stars.json").read_text()), indent=1)
    (tmp_path / "m").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert cd.load_model(tmp_path / "m").images == 5
    monkeypatch.setattr(model_file, "MAX_FILE_BYTES", 1000)
    with pytest.raises(cd.CosalError, match="above the limit"):
        cd.load_model(tmp_path / "m")


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ([], 2, "name a group"),
        (["--group", "star"], 1, "such as 'stars'"),
        (["--group", "nothing"], 1, "show no object"),
        (["--group", "stars", "--rounds", "99"], 2, "from 0 to 10"),
    ],
)
def test_what_cannot_be_learned_is_explained(home, tmp_path, capsys, options, status, message):
    assert cosal("learn", home / "store", tmp_path / "m", *options) == status
    assert message in capsys.readouterr().err
    assert not (tmp_path / "m").exists()


def test_no_file_of_the_users_is_overwritten(home, tmp_path):
    model, before = cd.load_model(home / "stars.json"), (home / "photos/one/a.png").read_bytes()
    with pytest.raises(cd.CosalError, match="is not a model"):
        model.save(home / "photos/one/a.png")
    assert cosal("predict", home / "stars.json", home / "photos", home / "photos") == 1
    assert (home / "photos/one/a.png").read_bytes() == before
    for _ in range(2):
        model.save(tmp_path / "m")


def test_unreadable_images_are_named_and_the_rest_is_used(home, tmp_path, capsys):
    moved = shutil.copytree(home / "photos", tmp_path / "moved")
    (moved / "stars/1.png").write_bytes(b"")
    save(moved / "stars/2.png", photo(star((30, 30))))
    assert (
        cosal("learn", home / "store", tmp_path / "m", "--group", "stars", "--source", moved) == 3
    )
    errors = capsys.readouterr().err
    assert "stars/1.png: empty file" in errors
    assert "stars/2.png: the image has changed size" in errors
    assert cd.load_model(tmp_path / "m").images == 3
    assert cosal("predict", tmp_path / "m", moved, tmp_path / "out") == 3
    assert len(list(tmp_path.glob("out/*/*.png"))) == 6


def test_a_model_of_the_first_release_still_loads_and_predicts_the_same(home, tmp_path):
    model = cd.learn(home / "store", "one")
    old = model.model_dump(exclude={"tokens": True, "rounds": {"__all__": {"token_weight"}}})
    (tmp_path / "old.json").write_text(json.dumps(old | {"version": 1}))
    found = cd.load_model(tmp_path / "old.json").predict(photo(star()))
    np.testing.assert_allclose(found, model.predict(photo(star())), atol=1 / 255)
