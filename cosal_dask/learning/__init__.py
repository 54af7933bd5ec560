"""Weakly supervised learning: a pixel classifier trained on a group's maps, with no labels."""

from cosal_dask.learning.model import Model, load_model
from cosal_dask.learning.prediction import predict
from cosal_dask.learning.training import learn

__all__ = ["Model", "learn", "load_model", "predict"]
