"""Exact ranks, on both sides of the limit on cells."""

import operator
from functools import reduce

import numpy as np
import pytest

from plumbfit.core.data import ranks
from plumbfit.core.data.ranks import Histogram, within

KINDS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "far": lambda rng, n: 1e9 + rng.normal(size=n),
    "tied": lambda rng, n: np.where(rng.random(n) < 0.6, -0.0, rng.normal(size=n)),
    "wild": lambda rng, n: rng.normal(size=n) * 10 ** rng.uniform(-300, 300, n),
    "sorted": lambda rng, n: np.arange(n) - 100.0,
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rows", [4096, 4097, 50_000])
def test_ranks_are_exact_in_bounded_memory(rng, monkeypatch, kind, rows):
    monkeypatch.setattr(ranks, "MOST_CELLS", 4096)
    values = KINDS[kind](rng, rows)
    wanted = left = np.array([0, 1, rows // 3, rows // 2, rows // 2 + 1, rows - 1])
    lows, highs, passes = np.array([-np.inf]), np.array([np.inf]), 0
    while (lows < highs).any():
        parts = [Histogram.of(within(part, lows, highs)) for part in np.array_split(values, 21)]
        total = reduce(operator.add, parts[:9]) + reduce(operator.add, parts[9:])
        assert max(len(total.cells), sum(map(len, total.loose))) <= 4096
        (lows, highs, left), passes = total.around(left), passes + 1
    assert lows.tolist() == np.sort(values)[wanted].tolist()
    assert passes <= (1 if rows <= 4096 else 2)
