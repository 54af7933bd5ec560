"""Other backbones, and what is said when one cannot be had."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import save_file

import cosal_dask as cd
from cosal_dask.analysis.analyser import Analyser
from cosal_dask.cli import main
from cosal_dask.saliency.registry import DEFAULT_MODEL
from cosal_dask.saliency.semantic import model as models
from cosal_dask.saliency.semantic.checkpoint import rotation
from cosal_dask.saliency.semantic.model import HEADS, IMAGENET, OWN_HEAD, REFINER_FILE, open_model
from cosal_dask.saliency.semantic.torch_runtime import load_module
from cosal_dask.settings import Settings

TINY = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2, "image_size": 224}


@pytest.fixture
def refusal(collection, tmp_path, capsys):
    """The one line that `cosal run` fails with, before it has made a store."""

    def run(model=DEFAULT_MODEL):
        store = tmp_path / "out.zarr"
        capsys.readouterr()
        assert main(["run", str(collection / "photos"), str(store), f"--set=model={model}"]) == 1
        assert not store.exists()
        (line,) = capsys.readouterr().err.strip().splitlines()
        return line

    return run


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def made_up_model(folder, kind, dtype=torch.float32, **config):
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(kind, **TINY, **config)
    )
    for weights in model.parameters():  # scales start at 1 and shifts at 0, which would hide faults
        weights.data += 0.1 * torch.randn_like(weights)
    model.to(dtype).save_pretrained(folder)
    return str(folder)


def test_the_shipped_weights_are_small():
    assert sum(path.stat().st_size for path in (*HEADS.iterdir(), REFINER_FILE)) < 5e6


def test_a_local_folder_is_the_same_model_and_may_bring_its_own_head(local_copy, monkeypatch):
    settings = Settings(model=str(local_copy))
    assert settings.revision() == Settings().revision()
    assert open_model(settings.model).head_file.stem == DEFAULT_MODEL.split("/")[1]
    monkeypatch.setattr(models, "HEADS", local_copy / "none")
    without = settings.revision()
    assert open_model(settings.model).head == "attention-head"
    shutil.copyfile(HEADS / "dinov2-small.safetensors", local_copy / OWN_HEAD)
    assert open_model(settings.model).head == "fitted-head"
    assert settings.revision() != without


@pytest.mark.parametrize(("has_head", "least"), [(True, 0.85), (False, 0.7)])
def test_another_backbone_finds_the_object(scenes, has_head, least, monkeypatch, tmp_path):
    if not has_head:
        monkeypatch.setattr(models, "HEADS", tmp_path)
    settings = Settings(model="facebook/dinov2-small")
    assert settings.revision() != Settings().revision()
    images, truth = (stack[[0, 2, 3]] for stack in scenes["espresso"])
    masks = Analyser(settings).analyse([images])[0]["masks"] > 0
    assert (masks & truth).sum() / (masks | truth).sum() > least


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        (None, {}),
        ("dinov2", {"use_swiglu_ffn": True, "patch_size": 14, "dtype": torch.bfloat16}),
        ("vit", {"intermediate_size": 48, "patch_size": 16}),
    ],
)
def test_without_merging_the_backbone_is_that_of_transformers(scenes, tmp_path, kind, config):
    model = open_model(made_up_model(tmp_path, kind, **config) if kind else DEFAULT_MODEL)
    image, backbone = (
        torch.from_numpy(scenes["badge"][0][:1, :112, :112]),
        load_module(model, "backbone"),
    )
    backbone.merges, first = {}, 1 + model.architecture.registers
    mean, deviation = map(torch.tensor, IMAGENET.values())
    plain = transformers.AutoModel.from_pretrained(
        model.folder, attn_implementation="eager", dtype=torch.float32
    )
    with torch.inference_mode():
        tokens = backbone(image)
        expected = plain(
            ((image / 255 - mean) / deviation).permute(0, 3, 1, 2),
            output_attentions=True,
            output_hidden_states=True,
            **({"interpolate_pos_encoding": True} if kind == "vit" else {}),
        )
    rows = torch.stack(expected.attentions, 1)[:, :, :, 0, first:]
    np.testing.assert_allclose(tokens.attention, rows, atol=1e-3)
    last, halfway = (
        expected.last_hidden_state,
        expected.hidden_states[model.architecture.depth // 2],
    )
    assert torch.cosine_similarity(tokens.token, last[:, 0]) > 0.9999
    assert torch.cosine_similarity(tokens.patches, last[:, first:], -1).min() > 0.999
    middle = tokens.middle.flatten(1, 2).chunk(3, -1)[1].numpy() @ rotation(last.shape[-1])
    normed = torch.nn.functional.layer_norm(halfway[:, first:], last.shape[-1:], eps=1e-6)
    np.testing.assert_allclose(middle, normed, atol=0.03)


def test_merging_keeps_what_the_tokens_say(scenes):
    backbone = load_module(open_model(DEFAULT_MODEL), "backbone")
    image, mask = (stack[:1] for stack in scenes["espresso"])
    merged = backbone(torch.from_numpy(image))
    backbone.merges = {}
    whole = backbone(torch.from_numpy(image))
    on_object = mask[0, 7::14, 7::14].ravel()
    assert len(merged.patches[0].unique(dim=0)) <= 136
    assert torch.cosine_similarity(merged.token, whole.token) > 0.9
    assert torch.cosine_similarity(merged.patches[0], whole.patches[0])[on_object].mean() > 0.85


def test_a_model_of_another_shape_runs_on_pytorch_or_names_it(refusal, tmp_path, monkeypatch):
    model = made_up_model(tmp_path / "model", "vit", intermediate_size=48, patch_size=16)
    images = np.random.default_rng(0).integers(0, 256, (2, 40, 40, 3), np.uint8)
    result = cd.detect(images, model=model, size=140)
    assert result.arrays["token"].shape == (2, 32) and np.isfinite(result.maps).all()
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "pip install 'cosal-dask[semantic]'" in refusal(model)
    with pytest.raises(cd.CosalError, match=r"cosal-dask\[semantic\]"):
        cd.detect(images, model=model)


def test_a_missing_model_is_named(refusal, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert "nobody/no-such-model is not a folder, and could not" in refusal("nobody/no-such-model")
    assert f"{tmp_path}/typo is not a folder" in refusal(tmp_path / "typo")


def test_with_no_network_and_no_cache_one_line_says_what_to_do(refusal, tmp_path, monkeypatch):
    entry, cache = open_model(DEFAULT_MODEL).folder.parents[1], tmp_path / "hub"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
    line = refusal()
    assert f"Copy {entry.name} from" in line and f"into {cache}" in line
    assert "--method fused" in line
    (cache / entry.name).symlink_to(entry)
    assert open_model(DEFAULT_MODEL).folder.is_relative_to(cache)


def test_a_head_of_the_first_release_is_named(refusal, local_copy):
    save_file({"mean": np.zeros(384, np.float16)}, local_copy / OWN_HEAD)
    assert "is for an older version: fit it again" in refusal(local_copy)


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


@pytest.mark.parametrize("change", [{"use_swiglu_ffn": True}, {"num_hidden_layers": 13}])
def test_missing_weights_are_not_made_up(refusal, local_copy, change):
    edit_config(local_copy, **change)
    assert "lacks weights" in refusal(local_copy)
