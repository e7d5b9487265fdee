"""A table's rows in memory, as windows need them."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import polars as pl

from plumbfit.arrays import Flags, Floats, Integers
from plumbfit.core.data.labels import Labels, inverse
from plumbfit.core.data.rows import Block, placed
from plumbfit.core.data.times import Times
from plumbfit.core.parallel.threads import for_each
from plumbfit.design import tally
from plumbfit.design.design import Design, groups_of
from plumbfit.design.role_columns import RoleColumns
from plumbfit.design.tally import Census
from plumbfit.errors import InputError
from plumbfit.fitting.many import Columns, Many
from plumbfit.formula.transform import UnseenLevelError
from plumbfit.sources.batch import Batch, missing_cells

_NO_FEATURES = np.empty((1, 0, 0)), np.empty(0)


@dataclass
class Series:
    """Input rows: the numbers of the complete ones, and the keys of all that are used."""

    used: Flags  # for each input row
    complete: Flags  # for each that is used
    blocks: list[Block]  # of the complete rows
    probes: Floats  # the features of each row that is used, if it is to be predicted
    offsets: Floats  # likewise
    groups: Labels | None
    times: Times | None
    census: Census

    @classmethod
    def of(
        cls,
        predicts: bool,
        copies: bool,
        columns: Columns,
        design: Design,
        roles: RoleColumns,
        batch: Batch,
    ) -> "list[Series]":
        """`copies` is for an iterator, which may fill the same arrays again."""
        for use in filter(None, (*roles.groups, roles.order)):
            if (missing := missing_cells(batch.columns[use])) is not None:
                raise InputError(
                    f"{use.column} is missing at {batch.place(missing.argmax())}, so that row has "
                    "no place in any window. Remove such rows."
                )
        encoded = columns.encode(design, replace(roles, groups=()), batch, checked=True)
        block, (used, complete) = encoded.block, np.zeros((2, batch.span), bool)
        used[batch.picks], complete[encoded.batch.picks] = True, True
        probes, offsets = _features(columns, design, batch) if predicts else _NO_FEATURES
        part = cls(
            used,
            complete[batch.picks],
            [block.take(np.arange(block.rows)) if copies else block],
            probes,
            offsets,
            groups_of(batch, roles),
            batch.times(roles.order).copy() if roles.order else None,
            Census.of_left_out(encoded),
        )
        return [part]

    @staticmethod
    def joined(parts: "list[Series]") -> "Series":
        groups = [part.groups for part in parts if part.groups is not None]
        times = [part.times for part in parts if part.times is not None]
        return Series(
            np.concatenate([part.used for part in parts]),
            np.concatenate([part.complete for part in parts]),
            [block for part in parts for block in part.blocks],
            _stacked([part.probes for part in parts]),
            np.concatenate([part.offsets for part in parts]),
            Labels.joined(groups) if groups else None,
            Times.joined(times) if times else None,
            reduce(Census.__add__, (part.census for part in parts)),
        )

    @property
    def float32(self) -> frozenset[int]:
        each = (placed(block.float32_columns(), block.stored_places()) for block in self.blocks)
        return frozenset[int]().union(*each)

    def sequence(self) -> tuple[Integers | slice, Integers]:
        """The rows by group and then by time, and each group's (start, stop) among them."""
        by_time = None if self.times is None else np.argsort(self.times.sortable(), kind="stable")
        sequence: Integers | slice = slice(None) if by_time is None else by_time
        if self.groups is None:
            return sequence, np.array([[0, len(self.complete)]])
        destinations, runs = self.groups[sequence].runs()
        if destinations is not None:
            sequence = inverse(destinations) if by_time is None else by_time[inverse(destinations)]
        return sequence, runs

    def take_complete(self, sequence: Integers | slice) -> tuple[Floats, Floats]:
        """The rows as `_matrix` gives them, and their weights or none."""
        rows = _matrix(self.blocks)
        given = [block.weights for block in self.blocks if block.weights is not None]
        weights = np.concatenate([[], *given], dtype=float)
        if isinstance(sequence, slice):
            return rows, weights
        picks = (np.cumsum(self.complete) - 1)[sequence[self.complete[sequence]]]
        return rows.take(picks, axis=1), weights[picks] if given else weights

    def key_columns(self, many: Many) -> list[pl.Series]:
        if self.groups is None:
            return []
        return [key.gather(self.groups.codes) for key in many.key_columns(self.groups.levels)]


def _stacked(matrices: list[Floats]) -> Floats:
    """End to end, with zeros for the low parts that some lack."""
    depth = max(map(len, matrices))
    deep = [m if len(m) == depth else np.concatenate([m, np.zeros_like(m)]) for m in matrices]
    return np.concatenate(deep, axis=1)


def _features(columns: Columns, design: Design, batch: Batch) -> tuple[Floats, Floats]:
    """As `_matrix`, and the offsets. NaN for a row that lacks any, or whose level is in no fit."""
    seen = batch
    while True:
        try:
            encoded = design.encode(seen, RoleColumns(), with_target=False)
            break
        except UnseenLevelError as error:  # of sum contrasts
            seen = seen.take(np.flatnonzero(~np.isin(seen.input_rows(), error.rows)))
    known = _matrix([tally.placed(encoded, columns.keys[:-1])])
    for name, labels in encoded.labels.items():
        levels = set(columns.levels.get(name, ()))
        is_unseen = np.array([level not in levels for level in labels.levels.tolist()], bool)
        known[:, is_unseen[labels.codes]] = np.nan
    features = np.full((len(known), batch.rows, known.shape[-1]), np.nan)
    rows = np.searchsorted(batch.input_rows(), encoded.batch.input_rows())
    offsets = np.zeros(batch.rows)
    features[:, rows] = known
    if encoded.block.offset is not None:
        offsets[rows] = encoded.block.offset
    return features, offsets


def _matrix(blocks: list[Block]) -> Floats:
    """Parts × rows × columns: the values and, if any column has them, their low parts."""
    halves = list(map(_high_and_low, blocks))
    edges = np.cumsum([0, *(block.rows for block in blocks)])
    matrix = np.empty((max(map(len, halves)), edges[-1], blocks[0].size))

    def fill(k: int) -> None:
        own = matrix[:, edges[k] : edges[k + 1]]
        own[len(halves[k]) :] = 0.0
        for half, values in zip(halves[k], own, strict=False):
            half.matrix(out=values.T)

    for_each(fill, list(range(len(blocks))))
    return matrix


def _high_and_low(block: Block) -> list[Block]:
    """The block alone, if no column has low parts."""
    block = block.with_low_parts()
    places = block.stored_places()
    later = places >= 0
    later[np.unique(places, return_index=True)[1]] = False
    if not later.any():
        return [block]
    return [replace(block, places=np.where(side, places, -1)) for side in (~later, later)]
