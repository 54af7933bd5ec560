"""Getting a model's folder from Hugging Face, once."""

from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants

from cosal_dask.errors import ModelUnavailableError
from cosal_dask.host import caches
from cosal_dask.saliency.registry import DEFAULT_MODEL

SAM = "facebook/sam2.1-hiera-tiny"
# An upload to the hub must never change results.
REVISIONS = {
    DEFAULT_MODEL: "0d9846e56b43a21fa46d7f3f5070f0506a5795a9",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    SAM: "de431c4043854a71d8101e17995dfe596bf101a5",
}
WEIGHTS = "model*.safetensors"
_WANTED = ["*config.json", f"{WEIGHTS}*"]


def fetch(name: str, instead: str = "or use --method fused, which needs no model") -> Path:
    """The cached copy comes first, so that jobs run offline."""
    usual, entry = Path(constants.HF_HUB_CACHE), f"models--{name.replace('/', '--')}"
    if found := _cached(usual / entry, name):
        return found
    cache = usual if caches.is_writable(usual) else caches.writable_folder() / "hub"
    if found := _cached(cache / entry, name):
        return found
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(
            name, revision=REVISIONS.get(name), allow_patterns=_WANTED, cache_dir=cache
        )
    except Exception as error:  # the hub's errors share no base with its HTTP client's
        cause = str(error.__cause__ or error).strip().partition("\n")[0].partition(". ")[0]
        raise ModelUnavailableError(
            f"model {name} is not a folder, and could not be fetched from Hugging Face ({cause}). "
            f"Copy {entry} from the Hugging Face cache of a machine that has it into {usual}, "
            + instead
        ) from error
    return Path(folder)


def _cached(entry: Path, name: str) -> Path | None:
    """By the cache's documented layout: the hub's client takes a third of a second to import."""
    with suppress(OSError):
        folder = entry / "snapshots" / (REVISIONS.get(name) or (entry / "refs/main").read_text())
        if any(folder.glob(WEIGHTS)) and (folder / "config.json").exists():
            return folder
    return None
