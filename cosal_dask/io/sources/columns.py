"""Which of a table's columns plays which role."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from cosal_dask.errors import CosalError, UsageError

Columns: TypeAlias = Mapping[str, str]  # the name that the user gave for a role

# A column is taken for a role by the role's own name, or else by one of these.
USUAL_NAMES = {
    "path": (
        *("filepath", "filename", "file", "image_path"),
        *("url", "image_url", "uri", "image"),
    ),
    "image": (),
    "group": ("label", "class", "cls", "category"),
    "id": (),
    "version": (),
}
_MOST_LISTED = 30


def check_roles(columns: Columns) -> None:
    for role in columns.keys() - USUAL_NAMES.keys():
        raise UsageError(f"a column's role is one of {', '.join(USUAL_NAMES)}, not {role!r}")


def plain(name: str) -> str:
    """`Is Object`, `isObject` and `is_object` are one name."""
    return re.sub(r"[\s_\ufeff\"'-]", "", name).casefold()


def position(header: Sequence[str], role: str, columns: Columns, guess: bool = True) -> int | None:
    """Where the column for `role` is. With `guess`, two likely ones are an error, not none."""
    names, given = list(map(plain, header)), columns.get(role)
    if given in header:
        return header.index(given)
    taken = {plain(name) for other, name in columns.items() if other != role}
    for wanted in [(given,)] if given else [(role,), USUAL_NAMES.get(role, ())]:
        known = set(map(plain, wanted))
        found = [
            at for at, name in enumerate(names) if name in known and (given or name not in taken)
        ]
        if len({names[at] for at in found}) < len(found):
            raise CosalError(f"it has two columns named '{header[found[0]].strip().lower()}'")
        if len(found) > 1 and guess:
            both = " and ".join(f"'{header[at]}'" for at in found)
            raise CosalError(f"{both} may each be the {role}: choose with --column {role}=NAME")
        if len(found) == 1:
            return found[0]
    return None


def lacking(role: str, header: Sequence[str], columns: Columns) -> CosalError:
    found = ", ".join(name.strip()[:40] for name in header[:_MOST_LISTED]) or "none"
    instead = ", or use --group-by none" * (role == "group")
    return CosalError(
        f"it has no '{columns.get(role, role)}' column; those found are: {found}. "
        f"Choose one with --column {role}=NAME{instead}"
    )
