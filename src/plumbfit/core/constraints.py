"""The relations among dependent columns, as a test of new rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from plumbfit.arrays import Flags, Floats, Integers
from plumbfit.core.factor import Factorisation
from plumbfit.core.rows import Block


@dataclass(frozen=True)
class Constraints:
    """The relations that held on every fitted row. A row that breaks one has no prediction."""

    columns: Integers  # the dependent features
    relations: Floats  # one row each, on shifted and scaled features
    tolerances: Floats
    shift: Floats
    scale: Floats

    @classmethod
    def of(cls, solved: Factorisation) -> Self:
        moments, features = solved.moments, solved.features
        relations = solved.remainders(solved.dependent)[0]
        spreads = np.sqrt(np.maximum(solved.spreads[:features], 0))
        # The rank rule bounds the gaps' root mean square; one row's may be many times that.
        rounding = 64 * moments.tolerances[:features] * solved.lengths[:features]
        slack = (1e-8 * spreads + rounding) / np.sqrt(moments.weight)
        tolerances = np.abs(relations[:, 1:]) @ slack[1:]
        return cls(
            solved.dependent,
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
