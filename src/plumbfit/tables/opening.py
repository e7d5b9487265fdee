"""Open the user's data for a formula."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from plumbfit.errors import InputError, import_extra, warn
from plumbfit.tables.batch import Kind, Need
from plumbfit.tables.design import RoleColumns
from plumbfit.tables.formula import Formula, columns_in, parse, strongest
from plumbfit.tables.names import find_columns
from plumbfit.tables.reader import Reader
from plumbfit.tables.source import Source

_ROLE_NEEDS = {"weights": Need.NUMBER, "groups": Need.LABEL, "order": Need.ANY}


def open_source(data: Any, na: Any, wanted: Collection[str], client: Any = None) -> Source:
    if client is None and not hasattr(type(data), "dask"):
        return Source(data, na, wanted)
    import_extra("dask", "dask")
    from plumbfit.tables.cluster import ClusterSource

    return ClusterSource(data, na, wanted, client)


def open_formula(
    text: str, data: Any, na: Any, reserved: Collection[Any], client: Any
) -> tuple[Formula, Source]:
    """The formula, with `.` filled in from the columns that are not the target's or `reserved`."""
    formula = parse(text)
    others = [name for name in reserved if isinstance(name, str)]
    source = open_source(data, na, [*formula.mentioned, *others], client)
    part = source.first
    found = find_columns([*formula.mentioned, *others], part.columns, part.name)
    for name in formula.absent:
        warn(f"- {name} takes out a term that is not there. For a difference, write I(a - {name}).")
    if formula.dot is None:
        return formula, source
    spelt = {column: name for name, column in found.items()}
    taken = {*columns_in(formula.target), *others, ""}  # a nameless column holds row numbers
    formula = parse(
        text, [name for column in part.columns if (name := spelt.get(column, column)) not in taken]
    )
    if not (formula.terms or formula.intercept):
        raise InputError(
            "The formula has no terms, as there are no other columns for . to stand for."
        )
    return formula, source


def read_for(
    source: Source,
    formula: Formula,
    kinds: Mapping[str, Kind],
    target: bool = True,
    by: Collection[str] = (),
    **roles: Any,
) -> tuple[Reader, RoleColumns]:
    """Each role (weights, groups, order) is None, a column's name, or one value a row."""
    given = {role: value for role, value in roles.items() if value is not None}
    names = {
        role: value if isinstance(value, str) else f"({role})" for role, value in given.items()
    }
    extras = {names[role]: value for role, value in given.items() if not isinstance(value, str)}
    for name, values in extras.items():
        if np.isscalar(values) and source.is_one_table and source.first.rows is not None:
            extras[name] = np.full(source.first.rows, values)
        elif not hasattr(values, "__len__"):
            raise InputError(
                f"{name[1:-1]} must be a column's name or one value a row, not {values!r}."
            )
    needs = strongest(
        [
            *formula.needs(target).items(),
            *((names[role], _ROLE_NEEDS.get(role, Need.LABEL)) for role in given),
            *((name, Need.LABEL) for name in by),
        ]
    )
    known = {name: kind for name, kind in kinds.items() if name in needs}
    found = RoleColumns(
        names.get("weights"),
        names.get("groups"),
        names.get("order"),
        names.get("panel"),
        tuple(v for k, v in names.items() if k.startswith("cluster")),
    )
    if type(source) is Source:
        reader = Reader(source, needs, known, extras)
    else:
        from plumbfit.tables.cluster import ClusterReader

        reader = ClusterReader.sorted(source, needs, known, extras, None)
    reader.computed_columns = formula.computed_columns
    return reader, found
