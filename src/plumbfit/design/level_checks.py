"""Categories that are probably not what the user meant."""

import re
from collections.abc import Mapping
from typing import Any

from plumbfit.errors import InputError, warn
from plumbfit.tables.design import Design
from plumbfit.tables.formula import parse
from plumbfit.tables.names import loose_level

Levels = Mapping[str, list[Any]]

_ID_NAME = re.compile(r"(.*[\s_.-])?(?i:id)|.*[a-z](ID|Id)|Unnamed: \d+")


def check_levels(design: Design, levels: Levels, rows: int) -> None:
    _refuse_identifiers(design, levels, rows)
    for name, found in levels.items():
        if len(found) == 1 and design.formula.intercept:
            warn(f"{name} has only one level, {found[0]!r}, so it explains nothing.")
        elif (
            _names_rows(len(found), rows)
            and len(found) > 20
            and not design.categories[name].categorical
        ):
            problem = (
                f"{name} is text with {len(found):,} values in {rows:,} rows, such as {found[0]!r}"
            )
            fix = f"If it holds numbers or dates, convert it; if it is a category, write C({name})."
            if all(str(level).removeprefix("-").isdecimal() for level in found):
                raise InputError(f"{problem}. {fix}")
            warn(f"{problem}, and each became a term. {fix}")


def _names_rows(levels: int, rows: int) -> bool:
    return (levels >= 4 and levels >= 0.9 * rows) or (levels > 20 and levels > rows / 2)


def _refuse_identifiers(design: Design, levels: Levels, rows: int) -> None:
    formula = design.formula
    written = parse(formula.text).factors if formula.dot else {}
    for name in (
        name for name in formula.dot or () if name in formula.factors and name not in written
    ):
        count = len(levels.get(name, ()))
        if _names_rows(count, rows) or _ID_NAME.fullmatch(name):
            quoted = name if name.isidentifier() else f"`{name}`"
            evidence = f": it has {count:,} values in {rows:,} rows" * _names_rows(count, rows)
            raise InputError(
                f"The . in the formula takes in {name!r}, which looks like a name or an "
                f"ID{evidence}. Leave it out with - {quoted}, or keep it with + {quoted}."
            )


def refuse_twins(design: Design, levels: Levels) -> None:
    """For typed-in cells, where Ford and FORD are more likely a slip than two makes."""
    for name, found in levels.items():
        seen: dict[str, str] = {}
        for level in () if design.categories[name].categorical else found:
            if (twin := seen.setdefault(loose_level(level), level)) != level:
                raise InputError(
                    f"{name} has the levels {twin!r} and {level!r}, which differ only in letter "
                    "case or the like. If they are the same, spell them alike; if not, write "
                    f"C({name})."
                )
