"""Columns that depend on each other: in words, and as a test of new rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from plumbfit.arrays import Flags, Floats, Integers
from plumbfit.core.factor import NEARLY_DEPENDENT_BELOW, Factorisation
from plumbfit.core.rows import Block
from plumbfit.design.inputs import Inputs
from plumbfit.kernels.factor import DEPENDENT_BELOW

_MOST_SHOWN = 8


def dependence_notes(factor: Factorisation, inputs: Inputs, minimum_norm: bool) -> list[str]:
    notes = []
    if not factor.full_rank:
        outcome = (
            "the shortest of the equally good fits is given"
            if minimum_norm
            else "they are left out, with NaN coefficients"
        )
        few_rows = factor.moments.n == factor.rank
        cause = f" There are more terms than the {factor.rank:,} rows can determine." * few_rows
        relations = _relations(factor, inputs, factor.dependent, "=", DEPENDENT_BELOW)
        notes.append(f"Some columns depend on earlier ones, so {outcome}: {relations}.{cause}")
    if np.count_nonzero(near := factor.nearly_dependent):
        relations = _relations(factor, inputs, np.flatnonzero(near), "≈", NEARLY_DEPENDENT_BELOW**2)
        notes.append(
            f"Some columns are nearly dependent on earlier ones: {relations}. They are kept, but a "
            "small change in the data will move their coefficients a long way."
        )
    return notes


def _relations(
    factor: Factorisation, inputs: Inputs, columns: Integers, sign: str, tolerance: float
) -> str:
    names, scale = ["", *inputs.terms[inputs.intercept :]], factor.moments.scale[: factor.features]
    shown = []
    for column, row in zip(
        columns[:_MOST_SHOWN], factor.relations(columns[:_MOST_SHOWN], tolerance), strict=True
    ):
        parts = [
            (-row[k] * scale[k] / scale[column], names[k]) for k in [*range(1, column), 0] if row[k]
        ]
        shown.append(f"{names[column]} {sign} {linear_text(parts, _MOST_SHOWN)}")
    return "; ".join(shown) + f"; and {len(columns) - _MOST_SHOWN:,} more" * (
        len(columns) > _MOST_SHOWN
    )


def linear_text(parts: list[tuple[float, str]], most: int, digits: int = 6) -> str:
    """Such as "2·x − z + 5", from (coefficient, name) pairs. A constant has no name."""
    text = ""
    for value, name in parts[:most]:
        size = f"{abs(value):.{digits}g}"
        product = f"{size}·{name}" if name and size != "1" else name or size
        text += (
            f" {'-' if value < 0 else '+'} {product}" if text else "-" * bool(value < 0) + product
        )
    return (text or "0") + " + …" * (len(parts) > most)


@dataclass(frozen=True)
class Constraints:
    """The relations that held on every fitted row. A row that breaks one has no prediction."""

    columns: Integers  # the dependent features
    relations: Floats  # one row each, on shifted and scaled features
    tolerances: Floats
    shift: Floats
    scale: Floats

    @classmethod
    def of(cls, factor: Factorisation) -> Self:
        moments, features = factor.moments, factor.features
        relations = factor.remainders(factor.dependent)[0]
        spreads = np.sqrt(np.maximum(factor.spreads[:features], 0))
        # The rank rule bounds the gaps' root mean square; one row's may be many times that.
        rounding = 64 * moments.tolerances[:features] * factor.lengths[:features]
        slack = (1e-8 * spreads + rounding) / np.sqrt(moments.weight)
        tolerances = np.abs(relations[:, 1:]) @ slack[1:]
        return cls(
            factor.dependent,
            relations,
            tolerances,
            moments.shift[:features],
            moments.scale[:features],
        )

    def broken(self, block: Block) -> Flags:
        count, extra = len(self.columns), block.size - len(self.shift)
        matrix = np.zeros((2 * count, block.size))
        matrix[:count, : len(self.shift)] = self.relations
        matrix[count + np.arange(count), self.columns] = 1.0
        frame = np.pad(self.shift, (0, extra)), np.pad(self.scale, (0, extra), constant_values=1)
        flags = []
        for part in block.slices(1 + (1 << 21) // len(matrix)):
            gaps, sizes = np.abs(part.combine(matrix, *frame)).reshape(2, count, part.rows)
            flags.append((gaps > self.tolerances[:, None] + 1e-8 * sizes).any(axis=0))
        return np.concatenate(flags)
