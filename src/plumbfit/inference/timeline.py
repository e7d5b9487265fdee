"""Rows in order of unit and time, for errors and tests that look at neighbours."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plumbfit.arrays import Integers
from plumbfit.core.data.labels import Labels
from plumbfit.core.data.rows import Block
from plumbfit.core.data.times import Times


class Stamps(NamedTuple):
    """When each of one block's rows is, and whose."""

    rows: int
    times: Times | None  # None: each row is one step after the last of its unit
    units: Labels | None

    @classmethod
    def of(cls, block: Block) -> "Stamps":
        return cls(block.rows, block.times, block.panel)


class Timeline(NamedTuple):
    order: Integers  # of the rows as they came
    gaps: Integers  # the steps from each row in that order to the next
    units: Labels  # of the rows as they came
    span: int  # steps, from the earliest to the latest

    @classmethod
    def of(cls, parts: Sequence[Stamps], longest: int) -> "Timeline":
        """No gap is longer than `longest`, and those between units are just that."""
        n = sum(part.rows for part in parts)
        times = [part.times for part in parts if part.times is not None]
        panels = [part.units for part in parts if part.units is not None]
        steps = Times.joined(times).steps() if times else np.arange(n)
        units = Labels.joined(panels).used() if panels else Labels(np.zeros(n, int), np.zeros(1))
        span = int(steps.max(initial=0)) + 1
        if span * len(units.levels) < 2**63:  # one key sorts several times faster than two
            order = np.argsort(units.codes.astype(np.int64) * span + steps)
        else:
            order = np.lexsort((steps, units.codes))
        gaps = np.minimum(np.diff(steps[order]), longest) if times else np.ones(n - 1, np.int64)
        gaps[np.diff(units.codes[order]) != 0] = longest
        return cls(order, gaps, units, span)
