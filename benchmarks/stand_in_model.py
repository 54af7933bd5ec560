"""A model of the default's shape with random weights, to time where the real one is missing."""

import json
import shutil

import numpy as np
from safetensors.numpy import save_file

from cosal_dask.saliency.semantic.model import HEADS, OWN_HEAD

WIDTH, DEPTH, PATCH, GRID, REGISTERS = 384, 12, 14, 37, 4


def write_stand_in(folder):
    layers = {"layernorm": (WIDTH,), "embeddings.patch_embeddings.projection": (WIDTH, 3, 14, 14)}
    block = {"mlp.fc1": (4 * WIDTH, WIDTH), "mlp.fc2": (WIDTH, 4 * WIDTH)}
    block |= dict.fromkeys(["norm1", "norm2"], (WIDTH,))
    for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
        block[f"attention.{name}"] = WIDTH, WIDTH
    layers |= {f"encoder.layer.{n}.{name}": block[name] for n in range(DEPTH) for name in block}
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    tokens = {"cls_token": 1, "register_tokens": REGISTERS, "position_embeddings": 1 + GRID**2}
    shapes |= {f"embeddings.{name}": (1, count, WIDTH) for name, count in tokens.items()}
    random = np.random.default_rng(0)
    weights = {
        name: np.float32(random.normal("norm" in name and "weight" in name, 0.02, shape))
        for name, shape in shapes.items()
    }
    config = {
        "model_type": "dinov2_with_registers",
        "hidden_size": WIDTH,
        "num_hidden_layers": DEPTH,
        "num_attention_heads": 6,
        "num_register_tokens": REGISTERS,
        "mlp_ratio": 4,
        "patch_size": PATCH,
        "image_size": PATCH * GRID,
        "layer_norm_eps": 1e-6,
    }
    folder.mkdir()
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    shutil.copyfile(HEADS / "dinov2-with-registers-small.safetensors", folder / OWN_HEAD)
