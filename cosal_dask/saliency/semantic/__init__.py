"""Co-saliency from a frozen vision transformer. Only `Semantic` imports PyTorch."""

from typing import TYPE_CHECKING, Any

from cosal_dask.saliency.semantic.files import check_available, check_extra

if TYPE_CHECKING:
    from cosal_dask.saliency.semantic.method import Semantic

__all__ = ["Semantic", "check_available"]


def __getattr__(name: str) -> Any:
    if name != "Semantic":
        raise AttributeError(name)
    check_extra()
    from cosal_dask.saliency.semantic.method import Semantic

    return Semantic
