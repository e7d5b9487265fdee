"""The relations among dependent columns, as a test of new rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from plumbfit.arrays import Flags, Floats, Integers
from plumbfit.core.data.rows import Block
from plumbfit.core.factor import Factorisation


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
        relations, moments = solved.remainders(solved.dependent)[0], solved.moments
        frame = moments.shift[: solved.features], moments.scale[: solved.features]
        return cls(solved.dependent, relations, _tolerances(solved, relations), *frame)

    def within(self, solved: Factorisation, columns: Integers, stricter: Floats) -> Self:
        """Without any coefficient but ±1 on these columns, as it may be a rare row's value.

        `stricter` has a relation for each column, with a one there. Those that are needed are
        added, so that a row which breaks the old constraints breaks the new ones.
        """
        lengths = np.sqrt(solved.moments.sums[0].diagonal()[: solved.features])
        shares = np.abs(self.relations) * lengths
        involved = shares[:, columns] > 1e-9 * shares.max(axis=1, keepdims=True)
        telling = involved & ~np.isclose(np.abs(self.relations[:, columns]), 1, rtol=1e-9, atol=0)
        changed = telling.any(axis=1)
        if not changed.any():
            return self
        needed = involved[changed].any(axis=0)
        rest = self.relations.copy()
        rest[changed] -= rest[changed][:, columns[needed]] @ stricter[needed]
        kept = ~changed | ((np.abs(rest) * lengths).max(axis=1) > 1e-7 * shares.max(axis=1))
        relations = np.vstack([rest[kept], stricter[needed]])
        # A tolerance is in proportion to its columns' lengths, so it is rounded too.
        fractions, exponents = np.frexp(_tolerances(solved, relations))
        tolerances = np.ldexp(np.ceil(fractions), exponents)
        columns = np.append(self.columns[kept], columns[needed])
        return replace(self, columns=columns, relations=relations, tolerances=tolerances)

    def broken(self, block: Block) -> Flags:
        count, extra = len(self.columns), block.size - len(self.shift)
        matrix = np.zeros((2 * count, block.size))
        matrix[:count, : len(self.shift)] = self.relations
        matrix[count + np.arange(count), self.columns] = 1.0
        frame = np.pad(self.shift, (0, extra)), np.pad(self.scale, (0, extra), constant_values=1)
        flags = []
        for part in block.slices(1 + (1 << 21) // len(matrix)):
            gaps, sizes = part.combine(matrix, *frame).reshape(2, count, part.rows)
            if (effects := part.effects) and effects.gaps is not None:
                gaps -= np.nan_to_num(effects.total(effects.gaps).T, nan=np.inf)
            limits = self.tolerances[:, None] + 1e-8 * np.abs(sizes)
            flags.append((np.abs(gaps) > limits).any(axis=0))
        return np.concatenate(flags)


def _tolerances(solved: Factorisation, relations: Floats) -> Floats:
    moments, features = solved.moments, solved.features
    spreads = np.sqrt(np.maximum(solved.spreads[:features], 0))
    # The rank rule bounds the gaps' root mean square; one row's may be many times that.
    rounding = 64 * moments.tolerances[:features] * solved.lengths[:features]
    slack = (1e-8 * spreads + rounding) / np.sqrt(moments.weight)
    tolerances: Floats = np.abs(relations[:, 1:]) @ slack[1:]
    return tolerances
