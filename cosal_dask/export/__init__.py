"""Maps, masks, cutouts and COCO annotations at each image's own size."""

from cosal_dask.export.exporting import Exported, export
from cosal_dask.export.snapping import snap_mask

__all__ = ["Exported", "export", "snap_mask"]
