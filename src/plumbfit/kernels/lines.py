"""Scans of delimited text, 64 bytes at a time: for the ends of its rows, and for words.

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
_LINE_FEED, _RETURN, _A, _Z = b"\n\raz"
_LOWER_CASE = 32  # the bit that makes an ASCII letter so
_LETTER, _ALL = 64, 255  # the bit that every ASCII letter has, and no digit


@intrinsic
def _equal_but_for(_: Any, address: Any, byte: Any, bits: Any) -> Signed:
    """The bytes that equal this one once these bits are set in them."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word, lane = ir.VectorType(ir.IntType(8), WORD), ir.IntType(32)

        def repeated(value: Any) -> Any:
            one = builder.insert_element(word(None), builder.trunc(value, word.element), lane(0))
            return builder.shuffle_vector(one, one, ir.VectorType(lane, WORD)(None))

        loaded = builder.load(builder.inttoptr(args[0], word.as_pointer()), align=1)
        equal = builder.icmp_unsigned(
            "==", builder.or_(loaded, repeated(args[2])), repeated(args[1])
        )
        return builder.bitcast(equal, ir.IntType(WORD))

    return types.uint64(types.intp, types.intp, types.intp), emit


@inlined
def _equal(address: int, byte: int) -> int:
    equal: int = _equal_but_for(address, byte, 0)
    return equal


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
        for step in range(6 if quotes else 0):  # the parity of the quotes so far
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


@kernel
def find_words(text: Array, words: Array, lengths: Integers, places: Integers) -> int:
    """Fill `places` with where these lower-case words stand in any case, with no letter after.

    Returns how many were found before `places` was full.
    """
    found, one = 0, uint64(1)
    for start in range(0, len(text), WORD):
        is_inner = start + 2 * WORD <= len(text)
        if is_inner and not _equal_but_for(at(text, start), _ALL, _ALL ^ _LETTER):
            continue
        for k in range(len(lengths)):
            length, candidates = lengths[k], ~uint64(0)
            if is_inner:
                candidates = _equal_but_for(at(text, start), words[k, 0], _LOWER_CASE)
                last = words[k, length - 1]
                candidates &= _equal_but_for(at(text, start + length - 1), last, _LOWER_CASE)
            while candidates:
                place = start + _count(candidates ^ (candidates - one)) - 1
                candidates &= candidates - one
                if _is_word(text, place, words, k, length):
                    places[found], found = place, found + 1
                    if found == len(places):
                        return found
    return found


@inlined
def _is_word(text: Array, place: int, words: Array, k: int, length: int) -> bool:
    if place + length >= len(text):
        return False
    for i in range(length):
        if text[place + i] | _LOWER_CASE != words[k, i]:
            return False
    return not _A <= text[place + length] | _LOWER_CASE <= _Z
