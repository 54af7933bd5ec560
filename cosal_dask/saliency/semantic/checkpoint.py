"""A Hugging Face checkpoint as weights with which `networks.Backbone` computes the same.

Scales and shifts are folded into the linear layers. The residual stream is centred and turned by a
cosine transform. That spreads its few huge channels over all, so that eight bits can hold them.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from cosal_dask.saliency.semantic.architecture import Architecture

Floats = NDArray[np.float32]
Weights = dict[str, Floats]
Linear = tuple[Floats, Floats]  # a matrix (outputs, inputs) and a bias

# DINOv2's names of a block's layers, then those of the first DINO.
_NORMS = ("norm1", "layernorm_before"), ("norm2", "layernorm_after")
_EXPAND: tuple[str, ...] = "mlp.fc1", "mlp.weights_in", "intermediate.dense"
_CONTRACT: tuple[str, ...] = "mlp.fc2", "mlp.weights_out", "output.dense"
_ATTENTION = "query", "key", "value"


@cache
def rotation(width: int) -> Floats:
    """The orthonormal cosine transform, without its first row, which would give the mean."""
    frequencies, places = np.indices((width, width))
    matrix = np.sqrt(2 / width) * np.cos(np.pi * frequencies * (places + 0.5) / width)
    return np.asarray(matrix * (frequencies > 0), np.float32)


def check_shapes(saved: Mapping[str, Sequence[int]], shape: Architecture) -> None:
    """Raises `KeyError` for weights that `config.json` calls for and the checkpoint lacks."""
    width, expanded = shape.width, shape.hidden * (1 + shape.gated)
    wanted: dict[tuple[str, ...], list[int]] = {("layernorm",): [width]}
    for number in range(shape.depth):
        layers = {_EXPAND: [expanded, width], _CONTRACT: [width, shape.hidden]}
        layers |= {(f"attention.attention.{name}",): [width, width] for name in _ATTENTION}
        wanted |= {
            tuple(f"encoder.layer.{number}.{name}" for name in names): size
            for names, size in layers.items()
        }
    for names, size in wanted.items():
        if not any(saved.get(f"{name}.weight") == size for name in names):
            raise KeyError(f"{names[0]}.weight of shape {size}")


def backbone_weights(
    saved: Mapping[str, Floats],
    shape: Architecture,
    mean: Sequence[float],
    deviation: Sequence[float],
) -> Weights:
    """`mean` and `deviation` are those of the colour channels."""
    turn = rotation(shape.width)
    kernel, bias = _layer(saved, "embeddings.patch_embeddings.", "projection")
    kernel = (kernel.transpose(0, 2, 3, 1) / np.array(deviation)).astype(np.float32)
    bias = bias - (kernel @ np.array(mean, np.float32)).sum((1, 2))
    positions = saved["embeddings.position_embeddings"][0]
    leading = [saved["embeddings.cls_token"][0] + positions[:1]]
    leading += [saved["embeddings.register_tokens"][0]] if shape.registers else []
    scale, shift = _layer(saved, "", "layernorm")
    layers = {
        "embed": (turn @ kernel.reshape(shape.width, -1), turn @ bias),
        "final": (scale[:, None] * turn.T, shift),
    }
    for number in range(shape.depth):
        block = _block(saved, f"encoder.layer.{number}.", shape)
        layers |= {f"blocks.{number}.{name}": layer for name, layer in block}
    return {
        "leading": (np.concatenate(leading) @ turn.T)[None],
        "positions": (turn @ positions[1:].T).reshape(1, -1, *2 * [shape.trained_grid]),
        **{f"{name}.weight": matrix for name, (matrix, _) in layers.items()},
        **{f"{name}.bias": bias for name, (_, bias) in layers.items()},
    }


def _block(
    saved: Mapping[str, Floats], prefix: str, shape: Architecture
) -> Iterator[tuple[str, Linear]]:
    turn = rotation(shape.width)

    def reading(layer: Linear, number: int) -> Linear:
        (matrix, bias), (scale, shift) = layer, _layer(saved, prefix, *_NORMS[number])
        return matrix * scale @ turn.T, bias + matrix @ shift

    def writing(layer: Linear, number: int) -> Linear:
        scaled = turn * saved.get(f"{prefix}layer_scale{number + 1}.lambda1", np.float32(1))
        return scaled @ layer[0], scaled @ layer[1]

    query, key, value = (_layer(saved, prefix, f"attention.attention.{n}") for n in _ATTENTION)
    factor = np.float32((shape.width // shape.heads) ** -0.5)
    matrix, bias = (np.concatenate([factor * query[i], key[i], value[i]]) for i in (0, 1))
    yield "qkv", reading((matrix, bias), 0)
    yield "mix", writing(_layer(saved, prefix, "attention.output.dense"), 0)
    yield "expand", reading(_layer(saved, prefix, *_EXPAND), 1)
    yield "contract", writing(_layer(saved, prefix, *_CONTRACT), 1)


def _layer(saved: Mapping[str, Floats], prefix: str, *names: str) -> Linear:
    name = next((name for name in names if f"{prefix}{name}.weight" in saved), names[0])
    return saved[f"{prefix}{name}.weight"], saved[f"{prefix}{name}.bias"]
