"""The frozen vision transformer, and what is read from it."""

from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface, AutoModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.utils import logging

from cosal_dask.errors import CosalError
from cosal_dask.saliency.semantic.files import read_json

IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
PROBE_SIDE = 56

_class_attention: ContextVar[list[Tensor]] = ContextVar("class_attention")


def _attend(module: nn.Module, query: Tensor, key: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Fused attention, which never forms the matrix, and beside it the class token's row."""
    logits = query[:, :, :1] @ key.mT * query.shape[-1] ** -0.5
    _class_attention.get([]).append(logits[:, :, 0].float().softmax(-1))
    return sdpa_attention_forward(module, query, key, *args, **kwargs)


AttentionInterface.register("cosal", _attend)


class Tokens(NamedTuple):
    token: Tensor  # (n, d) the class token, of unit length
    patches: Tensor  # (n, p, d) the last layer, of unit length
    middle: Tensor  # (n, p, 3 * d) the layers at a quarter, half and three quarters of the depth
    attention: Tensor  # (n, layers, heads, p) from the class token to each patch


class Backbone(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        logging.disable_progress_bar()
        try:
            self.model, report = AutoModel.from_pretrained(
                folder, attn_implementation="cosal", dtype=torch.float32, output_loading_info=True
            )
        except (OSError, RuntimeError, ValueError) as error:
            raise CosalError(f"the model in {folder} cannot be loaded: {error}") from error
        # Transformers fills in missing weights at random.
        if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
            raise CosalError(f"the model in {folder} lacks weights, such as {missing[0]}")
        preprocessing = folder / "preprocessor_config.json"
        scaling = IMAGENET | (read_json(preprocessing) if preprocessing.exists() else {})
        self.register_buffer("mean", 255 * torch.tensor(scaling["image_mean"]))
        self.register_buffer("deviation", 255 * torch.tensor(scaling["image_std"]))
        self.requires_grad_(False).eval()

    def forward(self, images: Tensor) -> Tokens:
        """From RGB bytes (n, side, side, 3)."""
        pixels = ((images - self.mean) / self.deviation).permute(0, 3, 1, 2).to(self.model.dtype)
        config = self.model.config
        options = {"interpolate_pos_encoding": True} if config.model_type == "vit" else {}
        rows: list[Tensor] = []
        recording = _class_attention.set(rows)
        try:
            output = self.model(pixels, output_hidden_states=True, **options)
        finally:
            _class_attention.reset(recording)
        count = (images.shape[1] // config.patch_size) ** 2  # class and register tokens come first
        last = functional.normalize(output.last_hidden_state.float(), dim=-1)
        depths = [len(rows) * quarter // 4 for quarter in (1, 2, 3)]
        middle = torch.stack([output.hidden_states[depth][:, -count:] for depth in depths], 2)
        middle = functional.layer_norm(middle, middle.shape[-1:]).flatten(2)
        return Tokens(last[:, 0], last[:, -count:], middle, torch.stack(rows, 1)[..., -count:])

    def signature(self) -> Tensor:
        """The class token of a fixed picture: it tells models apart, however they were saved."""
        picture = torch.arange(PROBE_SIDE**2 * 3, device=self.mean.device) * 7 % 251
        return self.forward(picture.view(1, PROBE_SIDE, PROBE_SIDE, 3)).token[0]
