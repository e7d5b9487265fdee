"""Stochastic gradient steps on dense or sparse rows.

Both kernels visit the rows in `order`, `batch` at a time, and take one of `rates` (or the only
one) for each update. `state` has the rows named below, with the intercept in column 0 and the
features after it. The model is u[0] + Σ u[j]·(x[j] − mean[j])·scale[j]. With `clip`, no row's
step overshoots that row's own minimum. They return the largest weighted squared length of a row.
"""

import math

from plumbfit.arrays import Floats, Integers
from plumbfit.kernels.compiler import inlined, kernel
from plumbfit.kernels.memory import at, load, load_first, prefetch, store
from plumbfit.kernels.simd import LANES, fma, full, larger, total
from plumbfit.kernels.sparse import Entries

ITERATE = 0
TOTAL = 1  # the sum of the iterates, for averaging
MEAN = 2
SCALE = 3  # for the intercept: one, or zero to hold it still
DECAY = 4  # the penalty is Σ decay[j]·u[j]²
_ROW, _PENDING = 5, 6  # dense: the current row, and the batch's step so far
_SEEN_AT, _SEEN_CLOCK = 5, 6  # sparse: when a column was last brought up to date
STATE_ROWS = 7

_LINES_AHEAD = 96  # cache lines in flight; SGD's time goes to cache misses


@inlined
def _gain(weight: float, rate: float, norm: float, clip: bool) -> float:
    """A row's step is the row, times its error, times this."""
    gain = 2.0 * rate * weight
    return 1.0 / norm if clip and gain * norm > 1.0 else gain


@kernel
def dense_steps(
    rows: int,
    row_step: int,
    width: int,
    targets: Floats,
    order: Integers,
    rates: Floats,
    batch: int,
    clip: bool,
    state: Floats,
) -> float:
    """`rows` is the address of float64 rows. A row of `targets` is (y, weight)."""
    ahead, longest = 2 + _LINES_AHEAD // (2 + width // 8), 0.0
    for update in range((len(order) + batch - 1) // batch):
        first = update * batch
        stop = min(first + batch, len(order))
        rate = rates[update if len(rates) > 1 else 0]
        for position in range(first, stop):
            upcoming = order[min(position + ahead, len(order) - 1)]
            prefetch(at(targets, (upcoming, 0)))
            # A masked load waits for all of its register's memory, even past the row's end.
            prefetch(rows + upcoming * row_step + (width + LANES - 1) // LANES * 8 * LANES - 1)
            row = order[position]
            fits, squares = full(0.0, 1), full(0.0, 1)
            for j in range(0, width, LANES):
                prefetch(rows + upcoming * row_step + 8 * j)
                z = load_first(rows + row * row_step + 8 * j, width - j)
                z = (z - load(at(state, (MEAN, j + 1)), 1)) * load(at(state, (SCALE, j + 1)), 1)
                store(at(state, (_ROW, j + 1)), z)
                fits = fma(z, load(at(state, (ITERATE, j + 1)), 1), fits)
                squares = fma(z, z, squares)
            error = (targets[row, 0] - state[ITERATE, 0]) - total(fits)
            norm = total(squares) + state[SCALE, 0]
            longest = larger(longest, targets[row, 1] * norm)
            pull = error * (_gain(targets[row, 1], rate, norm, clip) / (stop - first))
            state[_PENDING, 0] += pull * state[SCALE, 0]
            for j in range(1, width + 1, LANES):
                pending, iterate = at(state, (_PENDING, j)), at(state, (ITERATE, j))
                z, so_far = load(at(state, (_ROW, j)), 1), load(pending, 1)
                if position < stop - 1:
                    store(pending, fma(z, pull, so_far))
                    continue
                kept = fma(load(at(state, (DECAY, j)), 1), -2.0 * rate, 1.0)
                moved = fma(z, pull, fma(load(iterate, 1), kept, so_far))
                store(iterate, moved)
                store(at(state, (TOTAL, j)), load(at(state, (TOTAL, j)), 1) + moved)
                if batch > 1:
                    store(pending, full(0.0, 1))
        state[ITERATE, 0] += state[_PENDING, 0]
        state[TOTAL, 0] += state[ITERATE, 0]
        state[_PENDING, 0] = 0.0
    return longest


@inlined
def _catch_up(state: Floats, j: int, updates: int, clock: float) -> None:
    """Apply the decay and the averaging that column j has missed while it was zero."""
    missed = updates - state[_SEEN_AT, j]
    shrink = state[DECAY, j] * (clock - state[_SEEN_CLOCK, j])
    if shrink == 0.0:
        state[TOTAL, j] += state[ITERATE, j] * missed
    else:
        change = math.expm1(shrink)
        state[TOTAL, j] -= state[ITERATE, j] * change / math.expm1(-shrink / missed)
        state[ITERATE, j] += state[ITERATE, j] * change
    state[_SEEN_AT, j], state[_SEEN_CLOCK, j] = updates, clock


@kernel
def sparse_steps(
    entries: Entries,
    targets: Floats,
    order: Integers,
    rates: Floats,
    batch: int,
    clip: bool,
    state: Floats,
    pulls: Floats,
) -> float:
    """The same steps in time proportional to the non-zeros. The means must be zero."""
    starts, columns, values, _ = entries
    clock = most_decay = longest = 0.0
    for j in range(state.shape[1]):
        most_decay = larger(most_decay, state[DECAY, j])
        state[_SEEN_AT, j] = state[_SEEN_CLOCK, j] = 0.0
    updates = (len(order) + batch - 1) // batch
    for update in range(updates):
        first = update * batch
        stop = min(first + batch, len(order))
        rate = rates[update if len(rates) > 1 else 0]
        for position in range(first, stop):
            prefetch(at(starts, order[min(position + 16, len(order) - 1)]))
            upcoming = order[min(position + 8, len(order) - 1)]
            prefetch(at(targets, (upcoming, 0)))
            if starts[upcoming] < len(columns):
                prefetch(at(columns, starts[upcoming]))
                prefetch(at(values, starts[upcoming]))
                prefetch(at(values, starts[upcoming]) + 64)
            row = order[position]
            error, norm = targets[row, 0] - state[ITERATE, 0], state[SCALE, 0]
            for entry in range(starts[row], starts[row + 1]):
                j = columns[entry] + 1
                _catch_up(state, j, update, clock)
                z = values[entry] * state[SCALE, j]
                error, norm = error - z * state[ITERATE, j], norm + z * z
            longest = larger(longest, targets[row, 1] * norm)
            pulls[position - first] = (
                error * _gain(targets[row, 1], rate, norm, clip) / (stop - first)
            )
        if most_decay > 0.0:  # exact when the columns decay alike
            clock += math.log1p(-2.0 * rate * most_decay) / most_decay
        for position in range(first, stop):
            row, pull = order[position], pulls[position - first]
            state[ITERATE, 0] += pull * state[SCALE, 0]
            for entry in range(starts[row], starts[row + 1]):
                j = columns[entry] + 1
                _catch_up(state, j, update + 1, clock)
                step = pull * values[entry] * state[SCALE, j]
                state[ITERATE, j] += step
                state[TOTAL, j] += step
        state[TOTAL, 0] += state[ITERATE, 0]
    for j in range(1, state.shape[1]):
        _catch_up(state, j, updates, clock)
    return longest
