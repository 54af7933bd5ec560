"""Maps, masks, cutouts, annotations and overlay videos, at each image's own size."""

from cosal_dask.export.exporting import export
from cosal_dask.export.outcome import Exported
from cosal_dask.export.snapping import snap_mask

__all__ = ["Exported", "export", "snap_mask"]
