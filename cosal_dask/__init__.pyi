from . import export as export
from .cluster.config import Cluster as Cluster
from .detection import Result as Result
from .detection import detect as detect
from .detection import embed as embed
from .detection import robust_distance as robust_distance
from .distances.foreign import rerank_vectors as rerank_vectors
from .errors import CosalError as CosalError
from .errors import UsageError as UsageError
from .evaluation.scoring import Evaluation as Evaluation
from .evaluation.scoring import evaluate as evaluate
from .learning.model import Model as Model
from .learning.model import load_model as load_model
from .learning.training import learn as learn
from .pipeline.run import run as run
from .pipeline.summary import Summary as Summary
from .search.query import Hit as Hit
from .search.query import search_store as search_store
from .search.reranking import rerank as rerank
from .search.run_files import Reranked as Reranked
from .search.run_files import rerank_run as rerank_run
from .search.update import DistancesSummary as DistancesSummary
from .search.update import update_distances as update_distances
from .settings import Settings as Settings
from .store.reader import Store as Store
from .store.reader import open_store as open_store

__version__: str
