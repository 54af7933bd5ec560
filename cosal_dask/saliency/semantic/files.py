"""Where the weights are, and what they are. Nothing here imports PyTorch."""

import hashlib
import json
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cosal_dask.errors import CosalError
from cosal_dask.settings import Settings

HEADS = Path(__file__).with_name("heads")
OWN_HEAD = "cosal-head.safetensors"  # in a model's folder, by scripts/fit_semantic.py
REFINER_FILE = Path(__file__).with_name("refiner.safetensors")
MODEL_TYPES = ("dinov2", "dinov2_with_registers", "vit")  # "vit" is also the first DINO's


def check_extra() -> None:
    if missing := [name for name in ("torch", "transformers") if find_spec(name) is None]:
        raise CosalError(
            f"method semantic needs {' and '.join(missing)}: pip install 'cosal-dask[semantic]'"
        )


def check_available(settings: Settings) -> str:
    """Fetch the model if need be, and return a digest of all weights that results depend on."""
    check_extra()
    digest, folder = hashlib.sha256(), model_folder(settings.model)
    for path in (*_weights(folder), *head_files(folder), REFINER_FILE):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def model_folder(model: str) -> Path:
    """The checked folder of a model given by path or by its name on Hugging Face."""
    from safetensors import SafetensorError, safe_open

    local = Path(model).expanduser()
    folder = local if local.is_dir() else _from_hub(model)
    try:
        config = read_json(folder / "config.json")
        for path in (*_weights(folder), *head_files(folder)):
            safe_open(path, "numpy")
    except (OSError, ValueError, SafetensorError) as error:
        raise CosalError(f"model {model} cannot be read from {folder}: {error}") from error
    if (kind := config.get("model_type")) not in MODEL_TYPES:
        raise CosalError(f"model {model} is of type {kind}, not one of {', '.join(MODEL_TYPES)}")
    if config.get("architectures") == ["ViTForImageClassification"]:
        # Their class token attends to stray background patches, and their maps miss the object.
        raise CosalError(f"model {model} is a supervised classifier: choose a DINO or DINOv2 model")
    if not _weights(folder):
        raise CosalError(f"model {model} has no .safetensors weights in {folder}")
    return folder


def head_files(folder: Path) -> list[Path]:
    """The heads that may have been fitted on the model in `folder`, its own first."""
    return [*folder.glob(OWN_HEAD), *sorted(HEADS.glob("*.safetensors"))]


def read_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes()))


def _weights(folder: Path) -> list[Path]:
    return sorted(folder.glob("model*.safetensors"))


def _from_hub(name: str) -> Path:
    """The cached copy comes first: jobs run offline, and an upload never changes their results."""
    from huggingface_hub import snapshot_download

    wanted = ["*config.json", "model*.safetensors*"]
    with suppress(OSError, ValueError):
        cached = Path(snapshot_download(name, allow_patterns=wanted, local_files_only=True))
        if _weights(cached) and (cached / "config.json").exists():
            return cached
    try:
        return Path(snapshot_download(name, allow_patterns=wanted))
    except Exception as error:  # the hub's errors share no base with its HTTP client's
        cause = str(error).strip().partition("\n")[0]
        raise CosalError(
            f"model {name} is not a folder, and could not be fetched from Hugging Face: {cause}"
        ) from error
