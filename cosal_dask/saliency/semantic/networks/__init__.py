"""The networks, each defined once, in PyTorch. A CPU runs the graphs exported from them."""

from torch import nn

from cosal_dask.saliency.semantic.architecture import Architecture, NetworkName
from cosal_dask.saliency.semantic.networks.backbone import Backbone
from cosal_dask.saliency.semantic.networks.decoder import Decoder
from cosal_dask.saliency.semantic.networks.head import AttentionHead, FittedHead
from cosal_dask.saliency.semantic.networks.refiner import Refiner


def build(name: NetworkName, architecture: Architecture) -> nn.Module:
    """A network whose weights are yet to be loaded."""
    match name:
        case "backbone":
            return Backbone(architecture)
        case "fitted-head":
            return FittedHead(architecture)
        case "attention-head":
            return AttentionHead()
        case "decoder":
            return Decoder()
        case "refiner":
            return Refiner()
