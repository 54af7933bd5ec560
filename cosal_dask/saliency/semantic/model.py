"""A backbone with the small networks that go with it: their files and their weights."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from cosal_dask.errors import CosalError
from cosal_dask.saliency.semantic import checkpoint, hub
from cosal_dask.saliency.semantic.architecture import Architecture, NetworkName
from cosal_dask.saliency.semantic.checkpoint import Floats, Weights
from cosal_dask.saliency.semantic.everyday import Everyday

HEADS = Path(__file__).with_name("heads")
OWN_HEAD = "cosal-head.safetensors"  # in a model's folder, by scripts/fit_semantic.py
REFINER_FILE = Path(__file__).with_name("refiner.safetensors")
MODEL_TYPES = ("dinov2", "dinov2_with_registers", "vit")  # "vit" is also the first DINO's
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
SAME_MODEL = 0.999  # the cosine between signatures


@dataclass(frozen=True)
class Model:
    folder: Path
    architecture: Architecture
    signature: Floats  # a few weights, which tell models apart however they were saved

    @cached_property
    def head_file(self) -> Path | None:
        """The folder's own head, or else the shipped one that was fitted on this backbone."""
        for path in self.folder.glob(OWN_HEAD):
            return path
        for path in sorted(HEADS.glob("*.safetensors")):
            known = _read(path, "signature")["signature"]
            if known.shape == self.signature.shape and known @ self.signature > SAME_MODEL:
                return path
        return None

    @property
    def head(self) -> NetworkName:
        return "fitted-head" if self.head_file else "attention-head"

    @cached_property
    def digest(self) -> str:
        """Of all the weights that results depend on."""
        return _digest(*self._files_of("backbone"), *self._files_of(self.head), REFINER_FILE)

    def _files_of(self, network: NetworkName) -> list[Path]:
        if network == "backbone":
            return [*_weight_files(self.folder), *self.folder.glob("preprocessor_config.json")]
        if network == "refiner":
            return [REFINER_FILE]
        return [self.head_file] if network != "attention-head" and self.head_file else []

    def weights_of(self, network: NetworkName) -> Weights:
        """By the names that the network's module has for them."""
        saved: Weights = {}
        scaling: dict[str, Any] = dict(IMAGENET)
        for path in self._files_of(network):
            if path.suffix == ".json":
                scaling |= json.loads(path.read_bytes())
            else:
                saved |= _read(path)
        if network == "backbone":
            colours = scaling["image_mean"], scaling["image_std"]
            return checkpoint.backbone_weights(saved, self.architecture, *colours)
        if network == "refiner":
            return saved
        own = (name.partition("/") for name in saved)
        return {name: saved[f"{network}/{name}"] for owner, _, name in own if owner == network}

    def everyday(self) -> Everyday:
        if self.head_file is None:
            return Everyday.unknown(self.architecture.width)
        return Everyday(**_read(self.head_file, *Everyday.names()))


def open_model(name: str) -> Model:
    """The checked model that is given by its folder, or by its name on Hugging Face."""
    local = Path(name).expanduser()
    folder = local if local.is_dir() else hub.fetch(name)
    try:
        config = json.loads((folder / "config.json").read_bytes())
        shapes: dict[str, list[int]] = {}
        for path in (*_weight_files(folder), *folder.glob(OWN_HEAD)):
            with safe_open(path, "numpy") as file:
                shapes |= {key: file.get_slice(key).get_shape() for key in file.keys()}  # noqa: SIM118
    except (OSError, ValueError, SafetensorError) as error:
        raise CosalError(f"model {name} cannot be read from {folder}: {error}") from error
    if (kind := config.get("model_type")) not in MODEL_TYPES:
        raise CosalError(f"model {name} is of type {kind}, not one of {', '.join(MODEL_TYPES)}")
    if config.get("architectures") == ["ViTForImageClassification"]:
        # Their class token attends to stray background patches, and their maps miss the object.
        raise CosalError(f"model {name} is a supervised classifier: choose a DINO or DINOv2 model")
    if (folder / OWN_HEAD).exists() and "kinds" not in shapes:
        raise CosalError(f"{folder / OWN_HEAD} is for an older version: fit it again, or delete it")
    if not _weight_files(folder):
        raise CosalError(f"model {name} has no .safetensors weights in {folder}")
    try:
        architecture = Architecture.from_config(config)
        checkpoint.check_shapes({_own_name(key): s for key, s in shapes.items()}, architecture)
    except KeyError as error:
        raise CosalError(f"model {name} lacks weights or settings, such as {error}") from None
    saved = (_read(path, "layernorm.bias") for path in _weight_files(folder))
    shift = next(filter(None, saved))["layernorm.bias"]
    return Model(folder, architecture, shift / (np.linalg.norm(shift) + np.float32(1e-9)))


def _weight_files(folder: Path) -> list[Path]:
    return sorted(folder.glob(hub.WEIGHTS))


def _own_name(key: str) -> str:
    """A model that was saved with a classifier on top has its type before every name."""
    kind, _, rest = key.partition(".")
    return rest if kind in MODEL_TYPES else key


def _read(path: Path, *wanted: str) -> Weights:
    with safe_open(path, "numpy") as file:
        keys = [key for key in file.keys() if not wanted or _own_name(key) in wanted]  # noqa: SIM118
        if any(file.get_slice(key).get_dtype() == "BF16" for key in keys):
            import_module("ml_dtypes")  # which teaches NumPy that type
        return {_own_name(key): np.asarray(file.get_tensor(key), np.float32) for key in keys}


def _digest(*paths: Path) -> str:
    parts = (_file_digest(path, path.stat().st_size, path.stat().st_mtime_ns) for path in paths)
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


@lru_cache(maxsize=16)
def _file_digest(path: Path, *version: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
