"""Other backbones, and what is said when one cannot be had."""

import json
import shutil
import sys

import numpy as np
import pytest

import cosal_dask as cd
from cosal_dask.analysis import Analyser
from cosal_dask.cli import main
from cosal_dask.saliency.semantic import files
from cosal_dask.saliency.semantic.files import (
    HEADS,
    REFINER_FILE,
    check_available,
    model_folder,
)
from cosal_dask.settings import Settings

DEFAULT = Settings().model


@pytest.fixture
def local_copy(tmp_path):
    (folder := tmp_path / "model").mkdir()
    for path in model_folder(DEFAULT).iterdir():
        if path.suffix == ".json":
            shutil.copyfile(path, folder / path.name)
        else:
            (folder / path.name).symlink_to(path.resolve())
    return folder


@pytest.fixture
def refusal(collection, tmp_path, capsys):
    """The one line that `cosal run` fails with, before it has made a store."""

    def run(model=DEFAULT):
        store = tmp_path / "out.zarr"
        flags = ["--method", "semantic", "--set", f"model={model}"]
        assert main(["run", str(collection / "photos"), str(store), *flags]) == 1
        assert not store.exists()
        (line,) = capsys.readouterr().err.strip().splitlines()
        return line

    return run


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_the_shipped_weights_are_small():
    assert sum(path.stat().st_size for path in (*HEADS.iterdir(), REFINER_FILE)) < 1e6


def test_a_local_folder_is_the_same_model_and_may_bring_its_own_head(local_copy, monkeypatch):
    from cosal_dask.saliency.semantic.backbone import Backbone
    from cosal_dask.saliency.semantic.head import AttentionHead, FittedHead, load_head

    settings, backbone = Settings(model=str(local_copy)), Backbone(local_copy)
    assert check_available(settings) == check_available(Settings())
    assert isinstance(load_head(backbone), FittedHead)
    monkeypatch.setattr(files, "HEADS", local_copy / "none")
    without = check_available(settings)
    for name, kind in (("dinov2-small", AttentionHead), (DEFAULT.split("/")[1], FittedHead)):
        shutil.copyfile(HEADS / f"{name}.safetensors", local_copy / files.OWN_HEAD)
        assert isinstance(load_head(backbone), kind)
        assert check_available(settings) != without


@pytest.mark.parametrize(("has_head", "least"), [(True, 0.85), (False, 0.7)])
def test_another_backbone_finds_the_object(scenes, has_head, least, monkeypatch, tmp_path):
    if not has_head:
        monkeypatch.setattr(files, "HEADS", tmp_path)
    settings = Settings(method="semantic", model="facebook/dinov2-small")
    assert check_available(settings) != check_available(Settings())
    images, truth = (stack[[0, 2, 3]] for stack in scenes["espresso"])
    masks = Analyser(settings).analyse([images])[0]["masks"] > 0
    assert (masks & truth).sum() / (masks | truth).sum() > least


def test_class_attention_is_the_models_own(scenes, analyser):
    import torch
    from transformers import AutoModel

    from cosal_dask.saliency.semantic.backbone import Backbone

    folder, image = model_folder(DEFAULT), torch.from_numpy(scenes["badge"][0][:1, :112, :112])
    scaled = (image / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    with torch.inference_mode():
        tokens = Backbone(folder)(image)
        plain = AutoModel.from_pretrained(folder, attn_implementation="eager")
        expected = plain(scaled.permute(0, 3, 1, 2), output_attentions=True)
    rows = torch.stack(expected.attentions, 1)[:, :, :, 0, 5:]
    np.testing.assert_allclose(tokens.attention, rows, atol=1e-4)
    assert torch.cosine_similarity(tokens.token, expected.pooler_output) > 0.9999


def test_a_missing_extra_is_named(refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "pip install 'cosal-dask[semantic]'" in refusal()
    with pytest.raises(cd.CosalError, match=r"cosal-dask\[semantic\]"):
        cd.detect([np.zeros((8, 8, 3), np.uint8)], method="semantic", smoothness=1)


def test_a_missing_model_is_named(refusal, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert "nobody/no-such-model is not a folder, and could not" in refusal("nobody/no-such-model")
    assert f"{tmp_path}/typo is not a folder" in refusal(tmp_path / "typo")


def test_an_unfit_folder_is_named(refusal, local_copy):
    weights = local_copy / "model.safetensors"
    with weights.open("rb") as file:
        start = file.read(100_000)
    weights.unlink()
    assert "has no .safetensors weights" in refusal(local_copy)
    edit_config(local_copy, model_type="bert")
    assert "is of type bert" in refusal(local_copy)
    edit_config(local_copy, model_type="vit", architectures=["ViTForImageClassification"])
    assert "is a supervised classifier" in refusal(local_copy)
    weights.write_bytes(start)
    assert "cannot be read" in refusal(local_copy)


def test_missing_weights_are_not_made_up(local_copy):
    from cosal_dask.saliency.semantic.backbone import Backbone

    edit_config(local_copy, use_swiglu_ffn=True)
    with pytest.raises(cd.CosalError, match=r"lacks weights|cannot be loaded"):
        Backbone(local_copy)
