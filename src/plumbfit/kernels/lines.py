"""Where the rows of delimited text end, and how many cells each has, 64 bytes at a time.

Each mask has one bit for each byte of a word.
"""

from typing import Any

from llvmlite import ir
from numba import types, uint64
from numba.extending import intrinsic

from plumbfit.arrays import Array, Integers
from plumbfit.kernels.compiler import inlined, kernel
from plumbfit.kernels.memory import at
from plumbfit.kernels.simd import Signed

WORD = 64
_LINE_FEED, _RETURN = 10, 13


@intrinsic
def _equal(_: Any, address: Any, byte: Any) -> Signed:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word, lane = ir.VectorType(ir.IntType(8), WORD), ir.IntType(32)
        loaded = builder.load(builder.inttoptr(args[0], word.as_pointer()), align=1)
        one = builder.insert_element(word(None), builder.trunc(args[1], ir.IntType(8)), lane(0))
        repeated = builder.shuffle_vector(one, one, ir.VectorType(lane, WORD)(None))
        return builder.bitcast(builder.icmp_unsigned("==", loaded, repeated), ir.IntType(WORD))

    return types.uint64(types.intp, types.intp), emit


@intrinsic
def _count(_: Any, mask: Any) -> Signed:
    return types.int64(types.uint64), lambda context, builder, _, args: builder.ctpop(args[0])


@inlined
def _after(mask: int, previous: int) -> int:
    """The bytes that follow those of the mask. `previous` is the last word's."""
    after: int = mask << uint64(1) | previous >> uint64(WORD - 1)
    return after


@kernel
def find_rows(
    text: Array, tail: Array, separator: int, quote: int, ends: Integers, cells: Integers
) -> tuple[int, int, bool]:
    """Fill `ends` and `cells` for each row that ends. `tail` is the last part word, padded.

    Returns the number of rows, that of the line feeds within cells, and whether the text is
    regular: quotes stand only around whole cells, and a return only before a line feed.
    """
    rows = breaks = separators = 0
    none, one = uint64(0), uint64(1)
    was_inside, was_edge, was_closing, was_return, faults = none, ~none, none, none, none
    for start in range(0, len(text), WORD):
        address = at(text, start) if start + WORD <= len(text) else at(tail, 0)
        quotes, feeds = _equal(address, quote), _equal(address, _LINE_FEED)
        returns, marks = _equal(address, _RETURN), _equal(address, separator)
        inside = quotes
        for step in range(6):  # the parity of the quotes so far
            inside ^= inside << uint64(1 << step)
        inside ^= none - (was_inside >> uint64(WORD - 1))
        edge, closing, returns = marks | feeds | quotes, quotes & ~inside, returns & ~inside
        faults |= quotes & inside & ~_after(edge, was_edge)
        faults |= _after(closing, was_closing) & ~(edge | returns)
        faults |= _after(returns, was_return) & ~feeds
        was_inside, was_edge, was_closing, was_return = inside, edge, closing, returns
        breaks += _count(feeds & inside)
        feeds, marks = feeds & ~inside, marks & ~inside
        while feeds:
            through = feeds ^ (feeds - one)
            ends[rows] = start + _count(through)
            cells[rows] = separators + _count(marks & through) + 1
            rows, separators = rows + 1, 0
            feeds, marks = feeds & ~through, marks & ~through
        separators += _count(marks)
    return rows, breaks, faults == none
