"""The networks on a CPU, through ONNX Runtime."""

import hashlib
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from filelock import FileLock
from numpy.typing import NDArray

from cosal_dask.host import caches
from cosal_dask.saliency.registry import METHODS, SIZE_STEP
from cosal_dask.saliency.semantic.architecture import EXPORTED, Architecture, NetworkName
from cosal_dask.saliency.semantic.checkpoint import Weights
from cosal_dask.saliency.semantic.model import Model

GRAPHS = Path(__file__).with_name("graphs")
_PREPARING_SECONDS = 600
_FATAL = 4  # the least severity that is logged: errors are raised anyway
_LEVEL = onnxruntime.GraphOptimizationLevel

# Windows can log a program's use of the runtime. Before 1.29 no other system does.
onnxruntime.disable_telemetry_events()


def graph_name(network: NetworkName, shape: Architecture) -> str:
    return f"backbone-{EXPORTED[shape]}.onnx" if network == "backbone" else f"{network}.onnx"


def load_network(
    model: Model, network: NetworkName, side: int, threads: int = 1
) -> Callable[..., list[Any]]:
    """A function of one image's arrays, which uses `threads` cores. Threads may call it at once."""
    graph = (GRAPHS / graph_name(network, model.architecture)).read_bytes()
    if network == "backbone":
        session = _backbone(model, graph, side, threads)
    else:
        options = _options(_LEVEL.ORT_ENABLE_ALL, threads)
        session = _joined(graph, model.weights_of(network), side, options)
    names = [argument.name for argument in session.get_inputs()]
    return lambda *arrays: list(session.run(None, dict(zip(names, arrays, strict=True))))


def quantised(weights: Weights) -> dict[str, NDArray[Any]]:
    """The blocks' matrices as whole numbers, with a scale for each output."""
    result: dict[str, NDArray[Any]] = {}
    for name, values in weights.items():
        if name.startswith("blocks.") and values.ndim == 2:
            layer = name.removesuffix(".weight")
            # Without VNNI, a CPU adds each two neighbours' products in sixteen bits: they must fit.
            peaks = np.maximum(abs(values).max(1), abs(values[:, ::2] + values[:, 1::2]).max(1))
            result[f"{layer}.scale"] = scale = peaks.clip(1e-12) / 127
            result[f"{layer}.levels"] = np.rint(values.T / scale).astype(np.int8)
        else:
            result[name] = values
    return result


def _backbone(model: Model, graph: bytes, side: int, threads: int) -> Any:
    """It takes a second to prepare, so the first process to need it saves it for all others."""
    makers = model.digest, METHODS["semantic"].revision, onnxruntime.__version__, platform.machine()
    name = f"models/{side}-{hashlib.sha256(graph + repr(makers).encode()).hexdigest()[:16]}.onnx"
    # A container holds the file in a home that is read-only by now.
    if session := _saved(caches.usual_folder() / name, threads):
        return session
    (path := caches.writable_folder() / name).parent.mkdir(exist_ok=True)
    with FileLock(path.with_suffix(".lock"), _PREPARING_SECONDS):
        if session := _saved(path, threads):
            return session
        # The highest level suits one kind of processor, and a home folder may serve many.
        options, draft = _options(_LEVEL.ORT_ENABLE_EXTENDED, threads), path.with_suffix(".partial")
        options.optimized_model_filepath = str(draft)
        session = _joined(graph, quantised(model.weights_of("backbone")), side, options)
        draft.replace(path)
        return session


def _options(level: Any, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, _FATAL
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between calls
    options.graph_optimization_level = level
    return options


def _saved(path: Path, threads: int) -> Any:
    """None if the file is yet to be made, or is damaged."""
    try:
        return onnxruntime.InferenceSession(path, _options(_LEVEL.ORT_DISABLE_ALL, threads))
    except Exception:  # the runtime's errors share no base
        return None


def _joined(graph: bytes, weights: Weights, side: int, options: Any) -> Any:
    """The graph with its weights, and with all worked out that follows from the size alone."""
    named = {name: values for name, values in weights.items() if "num_batches" not in name}
    steps = side // SIZE_STEP
    for axis, length in {"28*steps": side, "2*steps": 2 * steps, "patches": 4 * steps**2}.items():
        options.add_free_dimension_override_by_name(axis, length)
    arrays = map(np.ascontiguousarray, named.values())
    values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, arrays))
    options.add_external_initializers(list(named), values)
    return onnxruntime.InferenceSession(graph, options)
