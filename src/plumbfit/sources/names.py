"""Finding the column that a name means."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from plumbfit.errors import InputError
from plumbfit.phrases import some_of


def loose(name: str) -> str:
    """A name without what a spreadsheet's author may vary: case, spaces and underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def loose_level(level: object) -> str:
    """A level without what a typist may vary: case, letter width, spacing and a final stop."""
    return " ".join(unicodedata.normalize("NFKC", str(level)).casefold().split()).removesuffix(".")


def listing(names: Iterable[object], most: int = 10) -> str:
    return some_of([repr(name) for name in names], most)


def suggestion(name: str, known: Sequence[str]) -> str:
    by_form = {loose(other): other for other in known}
    close = difflib.get_close_matches(loose(name), by_form, n=1)
    return f" Did you mean {by_form[close[0]]!r}?" if close else ""


def in_formula(name: str) -> str:
    """A column's name as a formula must spell it."""
    return name if re.fullmatch(r"[^\W\d]\w*(\.[^\W\d]\w*)*", name) else f"`{name}`"


def find_columns(
    names: Iterable[str],
    columns: Sequence[str],
    file: str | None,
    aliases: Mapping[str, str] | None = None,
) -> dict[str, int]:
    """The position of each name's column, or its alias's. A file's may differ as `loose` allows."""
    exact, similar = _positions(columns), None
    found = {}
    for name in names:
        matches = exact.get(name) or exact.get((aliases or {}).get(name, name), [])
        if file and not matches:
            similar = similar or _positions(map(loose, columns))
            matches = similar.get(loose(name), [])
        if len(matches) > 1:
            raise InputError(
                f"{file or 'The table'} has more than one column named {name!r}. Rename all but "
                "one."
            )
        if not matches:
            raise InputError(
                f"{file or 'The data'} has no column {name!r}.{suggestion(name, columns)} "
                f"Its columns are {listing(columns, 20) or 'none'}."
            )
        found[name] = matches[0]
    return found


def _positions(names: Iterable[str]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        positions.setdefault(name, []).append(position)
    return positions
