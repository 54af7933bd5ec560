"""The field's metrics, and a report that people can look at."""

from cosal_dask.evaluation.scoring import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]
