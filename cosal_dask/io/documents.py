"""Reading the YAML files that describe jobs and clusters."""

import os
import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from cosal_dask.errors import CosalError
from cosal_dask.io import urls

M = TypeVar("M", bound=BaseModel)

MAX_BYTES = 2**20
MAX_DEPTH = 50
_LOOKALIKES = {"tabs": "\t", "non-breaking spaces": "\xa0"}


class Document(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def read_mapping(path: Path) -> dict[str, Any]:
    import yaml

    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            seen = set()
            for key, _ in node.value:
                if str(key.value) in seen:
                    raise CosalError(
                        f"{path}, line {key.start_mark.line + 1}: {key.value} is set twice"
                    )
                seen.add(str(key.value))
            return super().construct_mapping(node, deep)

    def plain_number_or_text(loader: Loader, node: Any) -> Any:
        """YAML 1.1 would read 010 as 8, a wall time of 10:00:00 as 36000, and a date as a date."""
        text = loader.construct_scalar(node)
        if not re.fullmatch(r"[-+]?(0|[1-9]\d{0,99})(\.\d+)?", text):
            return text
        return float(text) if "." in text else int(text)

    for kind in ("int", "float", "timestamp"):
        Loader.add_constructor(f"tag:yaml.org,2002:{kind}", plain_number_or_text)

    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise CosalError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB")
        _check_expansion(path, yaml.parse(content, Loader))
        values = yaml.load(content, Loader)
    except OSError as error:
        raise CosalError(f"cannot read {path}: {urls.describe_error(error)}") from None
    except yaml.MarkedYAMLError as error:
        # The error's own text would quote the line, which may hold a secret.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        odd = [name for name, code in _LOOKALIKES.items() if code.encode() in content]
        hint = f"; it holds {' and '.join(odd)} where YAML may need plain spaces" if odd else ""
        raise CosalError(f"{path}{line}: not valid YAML: {error.problem}{hint}") from None
    except yaml.YAMLError:
        raise CosalError(f"{path} is not UTF-8 or UTF-16 text") from None
    if not isinstance(values, dict):
        raise CosalError(f"{path} must hold `key: value` lines")
    return {str(key): value for key, value in values.items()}


def _check_expansion(path: Path, events: Iterable[Any]) -> None:
    """Measure the document as if its aliases were written out, before any of it is built."""
    import yaml

    size = 0
    anchors: dict[str | None, tuple[int, int]] = {}  # the size and height of what each names
    parents: list[tuple[str | None, int, list[int]]] = []  # anchor, start, children's heights
    for event in events:
        height = 0
        if isinstance(event, yaml.CollectionStartEvent):
            anchors[event.anchor] = 0, MAX_DEPTH  # an alias inside it would never end
            parents.append((event.anchor, size, [0]))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start, heights = parents.pop()
            height = 1 + max(heights)
            anchors[anchor] = size - start, height
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = len(event.value) or 1, 0
            size += len(event.value) or 1
        elif isinstance(event, yaml.AliasEvent):
            added, height = anchors.get(event.anchor, (0, 0))
            size += added
        if parents:
            parents[-1][2].append(height)
        place = f"{path}, line {event.start_mark.line + 1}"
        if len(parents) + height > MAX_DEPTH:
            raise CosalError(f"{place}: nested deeper than the limit of {MAX_DEPTH} levels")
        if size > MAX_BYTES:
            raise CosalError(f"{place}: aliases expand past the limit of {MAX_BYTES >> 20} MiB")


def resolve_path(file: Path, value: Any) -> Any:
    """A path in a file is relative to that file, and may hold `~` and `${VARIABLES}`."""
    if type(value) not in (str, int) or value == "":
        return value
    try:
        text = re.sub(r"\$\{(\w+)\}", lambda found: os.environ[found[1]], str(value))
    except KeyError as error:
        raise CosalError(f"{file}: the variable {error.args[0]} is not set") from None
    if urls.is_url(text):
        return text
    # Without `..`, which a store would record; but a link among the file's folders is followed.
    return os.path.normpath(file.parent.resolve() / Path(text).expanduser())


def validate(
    model: type[M], values: dict[str, Any], origin: str = "", kind: type[CosalError] = CosalError
) -> M:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise kind(origin + "; ".join(_explain(model, fault) for fault in faults)) from None


def _explain(model: type[BaseModel], fault: Any) -> str:
    place = ".".join(map(str, fault["loc"])).replace("settings.method", "method")
    if fault["type"] == "extra_forbidden":
        keys = _keys(model)
        typed = str(fault["loc"][-1]).lower()
        nearest = get_close_matches(typed, [key.rpartition(".")[2] for key in keys], 1, 0)[0]
        parent = place.rpartition(".")[0]
        matches = [key for key in keys if key.rpartition(".")[2] == nearest]
        match = min(matches, key=lambda key: key.rpartition(".")[0] != parent)
        return f"unknown key {place!r}: did you mean {match!r}?"
    if fault["type"] == "missing":
        return f"{place} is missing"
    message = fault["msg"].removeprefix("Value error, ").replace("Input should", "should")
    return f"{place}: {message}" if place else str(message)


def _keys(model: type[BaseModel], prefix: str = "") -> list[str]:
    keys = []
    for name, field in model.model_fields.items():
        keys.append(prefix + name)
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                keys += _keys(kind, f"{prefix}{name}.")
    return keys
