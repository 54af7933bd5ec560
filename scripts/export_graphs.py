#!/usr/bin/env python3
"""Export the networks of `--method semantic` as the ONNX graphs that a CPU runs.

    export_graphs.py [NETWORK ...]

Run it after any change under cosal_dask/saliency/semantic/networks. The graphs hold no weights,
and take one image of any working size. The backbone's blocks multiply in eight bits.
"""

import argparse
from typing import get_args

import onnx
import torch
from onnxscript import opset20 as op
from torch import nn

from cosal_dask.saliency.registry import SIZE_STEP as STEP
from cosal_dask.saliency.semantic import networks
from cosal_dask.saliency.semantic.architecture import EVIDENCE, EXPORTED, STATE, NetworkName
from cosal_dask.saliency.semantic.everyday import BRIEF
from cosal_dask.saliency.semantic.onnx_runtime import GRAPHS, graph_name


class QuantisedLinear(nn.Module):
    """Its weights are those of `onnx_runtime.quantised`. Inputs are quantised as they come."""

    def __init__(self, layer, by_token):
        super().__init__()
        self.by_token = by_token
        self.register_buffer("levels", torch.zeros(layer.weight.T.shape, dtype=torch.int8))
        self.register_buffer("scale", torch.ones(layer.out_features))
        self.register_buffer("bias", torch.ones(layer.out_features))

    def product(self, inputs, *bias):
        return torch.onnx.ops.symbolic(
            "com.microsoft::DynamicQuantizeMatMul",
            (inputs, self.levels, self.scale, None, *bias),
            dtype=inputs.dtype,
            shape=(*inputs.shape[:-1], len(self.scale)),
            version=1,
        )

    def forward(self, inputs):
        if not self.by_token:
            return self.product(inputs, self.bias)
        # A few tokens leave GELU a hundred times larger than the rest, which would round to zero.
        peaks = inputs.amax(-1, keepdim=True) + 0.5
        return self.product(inputs * (1 / peaks)) * peaks + self.bias


def attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None):
    """PyTorch's own translation adds passes for a scale of 1, and for rows masked whole."""
    scores = op.MatMul(query, op.Transpose(key, perm=[0, 1, 3, 2]))
    if attn_mask is not None:
        scores = op.Add(scores, attn_mask)
    return op.MatMul(op.Softmax(scores, axis=-1), value)


def power(base, exponent):
    """The runtime's own takes five times as long for a square."""
    return op.Mul(base, base) if exponent == 2 else op.Pow(base, op.CastLike(exponent, base))


TRANSLATIONS = {
    torch.ops.aten.scaled_dot_product_attention.default: attention,
    torch.ops.aten.pow.Tensor_Scalar: power,
}


def examples(name, shape):
    """Inputs for a network, and which of their axes follow the working size."""
    steps = torch.export.Dim("steps", min=4, max=16)
    side, grid = STEP * 8, STEP * 8 // shape.patch
    images, sides = (
        torch.zeros(1, side, side, 3, dtype=torch.uint8),
        dict.fromkeys((1, 2), STEP * steps),
    )
    if name == "backbone":
        return (images,), (sides,)
    if name == "refiner":
        return (images, torch.zeros(1, side, side), torch.zeros(1, side, side)), (sides,) * 3
    grids = dict.fromkeys((1, 2), 2 * steps)
    if name == "decoder":
        return tuple(torch.zeros(1, grid, grid, n) for n in (STATE, EVIDENCE, BRIEF)), (grids,) * 3
    middle = torch.zeros(1, grid, grid, 3 * shape.width)
    rows = torch.zeros(1, shape.depth, shape.heads, grid * grid)
    return (middle, rows), (grids, {3: "patches"})


def export(name, shape):
    network = networks.build(name, shape).eval()
    for block in network.blocks if name == "backbone" else ():
        for key, layer in block.named_children():
            setattr(block, key, QuantisedLinear(layer, by_token=key == "contract"))
    inputs, axes = examples(name, shape)
    model = torch.onnx.export(
        network,
        inputs,
        dynamic_shapes=axes,
        opset_version=20,
        optimize=False,  # or the weights would be folded into the graph
        custom_translation_table=TRANSLATIONS,
        verbose=False,
    ).model_proto
    return bare(model, network.state_dict().keys())


def bare(model, weights):
    """Without the weights' values, and without the notes on the source that each node carries."""
    graph = model.graph
    for tensor in graph.initializer:
        if tensor.name in weights:
            onnx.external_data_helper.set_external_data(tensor, "none")
            tensor.ClearField("raw_data")
    for part in (model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
    for node in graph.node:
        node.ClearField("name")
    graph.ClearField("value_info")
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", help="default: all")
    arguments = parser.parse_args()
    names = arguments.networks or get_args(NetworkName)
    wanted = {graph_name(name, shape): (name, shape) for shape in EXPORTED for name in names}
    for file, (name, shape) in wanted.items():
        (GRAPHS / file).write_bytes(export(name, shape).SerializeToString())
