"""Cross-products of a panel's lines, a register tile at a time, without rounding error.

Each running sum starts at a bias that dominates all its partial sums. The difference of
successive sums is then exact, and a second FMA recovers what the first rounded off: four
instructions a product. The bias comes from Cauchy-Schwarz: each line's spare register holds
MARGIN times its norm.
"""

import numpy as np

from plumbfit.arrays import Floats, Integers
from plumbfit.kernels.compiler import inlined, routine
from plumbfit.kernels.double_double import add, get, put
from plumbfit.kernels.memory import at, load, loader, prefetch, store
from plumbfit.kernels.packing import BLOCK, LINE_BYTES
from plumbfit.kernels.simd import LANES, Vector, fma, full, totals

MARGIN = 1.5

# A tile has LANES entries, so that its sums fold into one register.
TILE_COLUMNS = 2
TILE_ROWS = LANES // TILE_COLUMNS
_RUN_BYTES = 32 * 8 * LANES  # longer low sums would gather more rounding on repetitive rows
_BAND = 128  # lines that stay in the level-two cache while the others pass by

_row_operands = loader([entry // TILE_COLUMNS for entry in range(LANES)])
_column_operands = loader([entry % TILE_COLUMNS for entry in range(LANES)])


def padded(lines: int) -> int:
    """Lines rounded up to whole registers, and so to whole tiles."""
    return -(-lines // LANES) * LANES


def new_tiles(lines: int) -> Floats:
    return np.zeros((padded(lines) // TILE_ROWS, -(-lines // TILE_COLUMNS), 2, LANES))


@inlined
def _deposit(tile: int, high: Vector, low: Vector) -> None:
    high, low = add((load(tile, 1), load(tile + 8 * LANES, 1)), (high, low))
    store(tile, high)
    store(tile + 8 * LANES, low)


@inlined
def _add_tile(
    tile: int, rows: int, row_lows: int, columns: int, stop: int, upcoming: int, weighted: bool
) -> None:
    """Add the products of two runs of lines to a tile. All but the last are given in bytes."""
    bias = _row_operands(rows + 8 * BLOCK, LINE_BYTES)
    bias = bias * _column_operands(columns + 8 * BLOCK, LINE_BYTES)
    high, lows = bias, full(0.0, 1)
    for start in range(0, 8 * BLOCK, _RUN_BYTES):
        low = full(0.0, LANES)
        for offset in range(start, min(start + _RUN_BYTES, stop), 8 * LANES):
            prefetch(upcoming + offset)
            left = _row_operands(rows + offset, LINE_BYTES)
            right = _column_operands(columns + offset, LINE_BYTES)
            after = fma(left, right, high)
            lost = fma(left, right, high - after)
            if weighted:
                lost = fma(_row_operands(row_lows + offset, LINE_BYTES), right, lost)
            high, low = after, low + lost
        lows = lows + totals(low)
    # The lanes are multiples of one unit and stay below the bias, so they add exactly.
    _deposit(tile, totals(high - bias), lows)


@inlined
def _add_rough_tiles(
    tile: int, below: int, rows: int, columns: int, stop: int, upcoming: int
) -> None:
    """The same for a tile and the one below it, in plain float64: one instruction a product."""
    upper, lower = full(0.0, LANES), full(0.0, LANES)
    for offset in range(0, stop, 8 * LANES):
        prefetch(upcoming + offset)
        right = _column_operands(columns + offset, LINE_BYTES)
        upper = fma(_row_operands(rows + offset, LINE_BYTES), right, upper)
        lower = fma(_row_operands(rows + TILE_ROWS * LINE_BYTES + offset, LINE_BYTES), right, lower)
    _deposit(tile, totals(upper), full(0.0, 1))
    _deposit(below, totals(lower), full(0.0, 1))


@inlined
def _turned_from(lines: int, rough: bool) -> int:
    """Last lines that would half fill a row of tiles go along their side instead."""
    left_over = lines % TILE_ROWS
    return lines - left_over if left_over <= TILE_COLUMNS and not rough else lines


@routine
def add_tiles(
    tiles: Floats,
    panel: Floats,
    lines: int,
    count: int,
    pieces: Integers,
    weighted: bool,
    rough: bool,
) -> None:
    """Add the lower triangle of a panel's cross-products, and prefetch `pieces` meanwhile.

    A weighted panel has three equal parts: z, then the high and the low parts of w·z.
    """
    part = len(panel) // 3 * LINE_BYTES if weighted else 0
    height = 2 * TILE_ROWS if rough else TILE_ROWS
    tile_count = lines * lines // (2 * height * TILE_COLUMNS)
    piece = owed = 0
    turned = _turned_from(lines, rough)
    for band in range(0, lines, _BAND):
        for row in range(band, lines, height):
            step = TILE_ROWS if row == turned else TILE_COLUMNS
            for column in range(band, min(min(row + height, band + _BAND), lines), step):
                down, across = (column, row) if row == turned else (row, column)
                rows = at(panel, (down, 0)) + part
                columns = upcoming = at(panel, (across, 0))
                owed += len(pieces)
                if owed >= 0 and piece < len(pieces):  # spread the pieces evenly over the tiles
                    upcoming = pieces[piece]
                    piece, owed = piece + 1, owed - tile_count
                tile = at(tiles, (down // TILE_ROWS, across // TILE_COLUMNS, 0, 0))
                if rough:
                    below = tile + tiles.strides[0]
                    _add_rough_tiles(tile, below, rows, columns, 8 * count, upcoming)
                elif weighted:
                    _add_tile(tile, rows, rows + part, columns, 8 * count, upcoming, True)
                else:
                    _add_tile(tile, rows, rows, columns, 8 * count, upcoming, False)


@routine
def flush(tiles: Floats, lines: int, sums: Floats, rough: bool) -> None:
    """Move what the tiles hold into the lower triangle of `sums`."""
    for row in range(lines):
        for column in range(row + 1):
            i, j = (column, row) if row >= _turned_from(lines, rough) else (row, column)
            down, across = i // TILE_ROWS, j // TILE_COLUMNS
            entry = i % TILE_ROWS * TILE_COLUMNS + j % TILE_COLUMNS
            held = tiles[down, across, 0, entry], tiles[down, across, 1, entry]
            put(sums, row, column, add(get(sums, row, column), held))
            tiles[down, across, 0, entry] = tiles[down, across, 1, entry] = 0.0
