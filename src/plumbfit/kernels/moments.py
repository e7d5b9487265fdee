"""One pass over a range of rows, adding their weighted cross-products in double-double."""

from plumbfit.arrays import Floats, Integers
from plumbfit.kernels.compiler import inlined, kernel
from plumbfit.kernels.conditioning import prepare, prepare_weights
from plumbfit.kernels.frames import SCALE, SHIFT, move
from plumbfit.kernels.packing import BLOCK, locate, pack
from plumbfit.kernels.sparse import Entries, add_entries, cover_entries, square_indicators
from plumbfit.kernels.tiles import add_tiles, flush


@inlined
def _differs(frame: Floats, other: Floats) -> bool:
    for j in range(frame.shape[1]):
        if frame[SHIFT, j] != other[SHIFT, j] or frame[SCALE, j] != other[SCALE, j]:
            return True
    return False


@kernel
def accumulate(
    sources: Integers,
    entries: Entries | None,
    weighted: bool,
    rough: bool,
    start: int,
    stop: int,
    sums: Floats,
    frame: Floats,
    tally: Floats,
    previous: Floats,
    panel: Floats,
    tiles: Floats,
    pieces: Integers,
) -> bool:
    """Add rows to `sums`, `frame` and `tally` (rows counted, Σ log w). The rest is work space.

    The columns are ones, the sources (whose last is the weights, if any), then the sparse ones.
    `previous` starts as a copy of `frame`. With `rough`, products are only float64. Returns False
    at a bad value or weight.
    """
    lines = len(pieces) + (0 if weighted else 1)
    for first in range(start, stop, BLOCK):
        count = kept = min(BLOCK, stop - first)
        pack(sources, first, count, panel, 1)
        if weighted:
            kept = prepare_weights(panel, lines, count, frame, tally)
            if kept == 0:
                continue
        if kept < 0 or not prepare(panel, lines, count, frame, weighted):
            return False
        if entries is not None:  # noqa: SIM102 (Numba compiles this branch only when needed)
            if not cover_entries(entries, first, count, panel, lines, frame, weighted):
                return False
        if _differs(frame, previous):
            if tally[0] > 0:
                flush(tiles, lines, sums, rough)
            move(sums, previous, frame)
        tally[0] += kept
        locate(sources, first + BLOCK, pieces)
        add_tiles(tiles, panel, lines, count, pieces, weighted, rough)
        if entries is not None:
            add_entries(sums, entries, first, count, panel, lines, frame, weighted)
    flush(tiles, lines, sums, rough)
    if entries is not None:
        square_indicators(sums, entries, lines)
    return True
