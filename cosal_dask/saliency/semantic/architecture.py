"""The shape of a vision transformer: all that its graph depends on."""

from dataclasses import dataclass
from typing import Any, Literal, Self

NetworkName = Literal["backbone", "fitted-head", "attention-head", "decoder", "refiner"]

STATE, EVIDENCE = 96, 5  # what the decoder is given of each patch, by the head and by the group


@dataclass(frozen=True)
class Architecture:
    """The defaults are those of DINOv2-S with registers."""

    width: int = 384
    depth: int = 12
    heads: int = 6
    hidden: int = 1536  # the width inside each block's perceptron
    gated: bool = False  # SwiGLU instead of GELU
    patch: int = 14
    registers: int = 4
    trained_grid: int = 37  # patches a side that the position embeddings were learned for
    epsilon: float = 1e-6

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """From a model's `config.json`, as Hugging Face's Transformers writes it."""
        width, gated = config["hidden_size"], bool(config.get("use_swiglu_ffn"))
        hidden = config.get("intermediate_size") or int(width * config["mlp_ratio"])
        return cls(
            width=width,
            depth=config["num_hidden_layers"],
            heads=config["num_attention_heads"],
            hidden=(int(hidden * 2 / 3) + 7) // 8 * 8 if gated else hidden,
            gated=gated,
            patch=config["patch_size"],
            registers=config.get("num_register_tokens", 0),
            trained_grid=config["image_size"] // config["patch_size"],
            epsilon=config["layer_norm_eps"],
        )


# The architectures whose graphs ship with the package, by the suffix of their backbone's file.
EXPORTED = {Architecture(): "small-with-registers", Architecture(registers=0): "small"}
