"""Open the user's data for a formula."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from plumbfit.checks import require_same_index
from plumbfit.design.history import History, Timeline
from plumbfit.design.role_columns import RoleColumns, with_pi
from plumbfit.design.roles import Purpose
from plumbfit.errors import InputError, import_extra, warn
from plumbfit.formula.grammar import parse
from plumbfit.formula.syntax import refuse_slips
from plumbfit.formula.terms import Formula
from plumbfit.sources.columns.kinds import Reading, Use
from plumbfit.sources.containers import cells_of
from plumbfit.sources.interpreter import Filter, Wanted
from plumbfit.sources.names import find_columns
from plumbfit.sources.parts import MOST_ROWS, Header, rows_for
from plumbfit.sources.reader import Reader
from plumbfit.sources.source import LocalTable, Source, local_source


@dataclass(frozen=True)
class Settings:
    """How the fitted rows were read, which holds for new ones too."""

    weights: str | None = None  # a column or an expression; "" if they came beside the table
    where: str | None = None
    na: tuple[str, ...] | None = None
    aliases: Mapping[str, str] = field(default_factory=dict)  # a file's own spelling of a column
    timeline: Timeline | None = None  # if there are lags


def is_distributed(data: object, client: object) -> bool:
    return client is not None or hasattr(type(data), "dask")


def open_source(data: object, wanted: Collection[str], client: object = None) -> Source:
    """`wanted` names columns that must be there; they show which row of a file is its header."""
    if not is_distributed(data, client):
        return local_source(data, wanted)
    import_extra("dask", "dask")
    from plumbfit.sources.dask_table import DaskTable

    return Source(DaskTable(data, wanted, client))


def with_dot(formula: Formula, header: Header, serving: Collection[str]) -> Formula:
    """With `.` as every column but the target's, a stored index and those `serving` a role."""
    refuse_slips("The formula", formula.text)
    formula = parse(with_pi(formula.text, header))
    found = find_columns([*formula.mentioned, *serving], header.columns, header.origin.name)
    if formula.has_idle_zero:
        raise InputError(
            "A 0 or - 1 inside brackets would not take out the intercept. Move it outside them, as "
            "in (a + b)**2 - 1. For arithmetic, write I(x - 1)."
        )
    for name in formula.absent:
        warn(f"- {name} takes out a term that is not there. For a difference, write I(a - {name}).")
    if formula.dot is None:
        return formula
    spelt = {position: name for name, position in found.items()}
    taken = {*formula.target.columns, *serving, *header.indexes, ""}  # a nameless one numbers rows
    names = (spelt.get(position, column) for position, column in enumerate(header.columns))
    formula = parse(formula.text, [name for name in names if name not in taken])
    if not (formula.terms or formula.intercept):
        raise InputError(
            "The formula has no terms, as there are no other columns for . to stand for."
        )
    return formula


def reader_for(
    source: Source,
    formula: Formula,
    roles: RoleColumns,
    extras: Mapping[str, object],
    settings: Settings,
    purpose: Purpose = Purpose.FITTED,
    known: Mapping[Use, Reading] | None = None,
    most_rows: int = MOST_ROWS,
    stored: bool = False,
) -> Reader:
    """`extras` came beside the table, and `known` readings are a model's. See `Wanted`."""
    table: Any = source.first
    if extras and not isinstance(table, LocalTable):
        source, extras = Source(table.with_columns(extras)), {}
    for name, values in extras.items():
        require_same_index(name, values, table.index)
    where = Filter(roles.where.uses(), roles.verdicts) if roles.where else None
    chosen = [*(where.uses if where else ()), *roles.groups]
    own = formula.uses(purpose.has_target)
    lags = [reach for reach in formula.lags if reach.use in own]
    timeline = settings.timeline if lags else None
    uses = [*own, *roles.uses, *chosen, *(timeline.uses if timeline else ())]
    if lags and (taken := {reach.key.column for reach in lags} & {use.column for use in uses}):
        raise InputError(f"{min(taken)} is both a column's name and a lag. Rename the column.")
    vouched_for = None
    if purpose.is_pooled:
        vouched_for = [c for f in formula.factors.values() if f.is_marked for c in f.columns]
        vouched_for += [use.column for use in chosen]
    if formula.computed_columns:
        most_rows = rows_for(formula.computed_columns, most_rows)
    wanted = Wanted(
        list(dict.fromkeys(uses)),
        settings.na,
        known or {},
        settings.aliases,
        {name: cells_of(name, values) for name, values in extras.items()},
        where,
        vouched_for,
        most_rows,
        stored,
    )
    reader = Reader(source, wanted)
    if timeline:
        reader.derive(partial(History.of, timeline, lags))
    return reader
