"""What the executor runs, and what it reports."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import cloudpickle


@dataclass(frozen=True)
class Task:
    """One call on a worker. It may be made more than once, and so must do no harm then."""

    name: str
    function: Callable[..., Any] = field(repr=False)
    arguments: tuple[Any, ...] = field(repr=False)
    failures: int = 0
    is_suspect: bool = False  # a worker has died with it

    def __call__(self) -> Any:
        return self.function(*self.arguments)

    def halves(self) -> Sequence[Self]:
        """Tasks that together do the same, so that a fault can be narrowed down."""
        return ()


class Sealed:
    """A task as Dask gets it. Dask would search and log its arguments, secrets and all."""

    def __init__(self, task: Task) -> None:
        self._pickled = cloudpickle.dumps(task)  # a metric may be any function

    def __call__(self) -> Any:
        return pickle.loads(self._pickled)()


class Finished(NamedTuple):
    task: Task
    result: Any


class Failed(NamedTuple):
    task: Task
    cause: str
    is_final: bool  # otherwise it will be tried again


Event = Finished | Failed
