#!/usr/bin/env python3
"""Write docs/api.md from the signatures and docstrings of the public names."""

import dataclasses
import inspect
import re
from pathlib import Path

import cosal_dask as cd

OPENING = """# API reference

These are the public names of `import cosal_dask as cd`. They are typed, so an editor shows what
each argument may be. The examples run in a folder that holds the `photos` and `masks` of
`cosal demo`, and their store `out.zarr`. `scripts/write_api.py` makes this page from docstrings.
"""
# Methods that only the package's own modules call: listing them would promise to keep them.
INTERNAL = {"classify", "each", "over", "to_record", "used"}


def public():
    found = {name: getattr(cd, name) for name in sorted(cd.__all__) if name != "export"}
    found |= {f"export.{name}": getattr(cd.export, name) for name in ("export", "Exported")}
    return dict(sorted(found.items(), key=lambda pair: inspect.isclass(pair[1])))


def call(name, function):
    """Without annotations, which would bury the names."""
    given = inspect.signature(function).parameters.values()
    bare = [
        p.replace(
            annotation=p.empty,
            default=None if callable(p.default) and p.default is not p.empty else p.default,
        )
        for p in given
        if p.name != "self"
    ]
    return f"{name}{inspect.Signature(bare)}"


def markdown(docstring):
    summary, *sections = re.split(r"\n\n(\w+)\n-+\n", docstring)
    parts = [summary]
    for title, text in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            parts.append(f"```pycon\n{text}\n```")
        elif title == "References":
            parts.append(f"Source: {text}")
        else:
            entries = []
            for head, body in re.findall(r"^(\S.*)((?:\n    .*)*)", text, re.MULTILINE):
                names, _, kind = head.partition(" : ")
                label = f"`{names}`" + f" ({kind})" * bool(kind)
                entries.append(": ".join(filter(None, [label, " ".join(body.split())])))
            parts.append(f"{title}:\n\n" + "\n".join(f"- {entry}" for entry in entries))
    return "\n\n".join(parts)


def members(kind):
    for name, member in vars(kind).items():
        target = getattr(member, "fget", None) or getattr(member, "func", member)
        if (
            name[0] != "_"
            and name not in INTERNAL
            and inspect.isfunction(target)
            and target.__doc__
        ):
            shown = call(name, member) if inspect.isfunction(member) else name
            yield f"- `{shown}`: {' '.join(target.__doc__.split())}"


def is_record(kind):
    """Whether it is a class of plain fields, which its docstring does not list."""
    own = (cd.Summary, cd.Result, cd.Model)
    return dataclasses.is_dataclass(kind) and kind not in own


def reference():
    parts = [OPENING.strip()]
    for name, value in public().items():
        parts.append(f"## {name}")
        if inspect.isfunction(value):
            parts.append(f"`{call(f'cd.{name}', value)}`")
        parts.append(markdown(inspect.cleandoc(value.__doc__)))
        if is_record(value):
            names = (f"`{field.name}`" for field in dataclasses.fields(value))
            parts.append(f"Its fields are {', '.join(names)}.")
        if inspect.isclass(value):
            parts.append("\n".join(members(value)))
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs/api.md").write_text(reference())
