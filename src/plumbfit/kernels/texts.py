"""Number the distinct texts of a column, in Arrow's layout of string views.

A view is two words. Its first four bytes are the length. A text of up to twelve bytes follows in
place, and a longer one has its first four, the number of a buffer, and an offset in that.
"""

import numpy as np

from plumbfit.arrays import Integers
from plumbfit.kernels.compiler import inlined, kernel
from plumbfit.kernels.memory import load_word

_IN_PLACE, _HALF = 12, 0xFFFFFFFF


@inlined
def _word(views: int, buffers: int, row: int, start: int) -> int:
    """Eight bytes of a long text, or its last eight if there are fewer from `start` on."""
    length, place = load_word(views + 16 * row) & _HALF, load_word(views + 16 * row + 8)
    text = load_word(buffers + 8 * (place & _HALF)) + (place >> 32 & _HALF)
    word: int = load_word(text + min(start, length - 8))
    return word


@inlined
def _ends(views: int, buffers: int, row: int) -> tuple[int, int]:
    """The length and the first four bytes, and then the rest, or the last eight of them."""
    head, tail = load_word(views + 16 * row), load_word(views + 16 * row + 8)
    length = head & _HALF
    if length > _IN_PLACE:
        return head, _word(views, buffers, row, length)
    if length < 4:  # whatever lies past a text's end is cleared
        return head & ((1 << (32 + 8 * length)) - 1), 0
    return head, tail if length == _IN_PLACE else tail & ((1 << (8 * length - 32)) - 1)


@inlined
def _is_text_of(views: int, buffers: int, row: int, head: int, tail: int, other: int) -> bool:
    other_head, other_tail = _ends(views, buffers, other)
    differences = (head ^ other_head) | (tail ^ other_tail)
    if not differences:
        for start in range(4, (head & _HALF) - 8, 8):
            differences |= _word(views, buffers, row, start) ^ _word(views, buffers, other, start)
    return not differences


@inlined
def _mixed(state: int, word: int) -> int:
    product = (state ^ word ^ word >> 32) * 0x2545F4914F6CDD1D
    return product ^ product >> 29


@kernel
def number_texts(
    views: int, buffers: int, slots: Integers, firsts: Integers, codes: Integers
) -> int:
    """As `number_keys` does. `buffers` is the address of the buffers' addresses."""
    count = code = last_head = last_tail = 0
    for row in range(len(codes)):
        head, tail = _ends(views, buffers, row)
        is_new = head != last_head or tail != last_tail or row == 0
        if is_new or not (
            head & _HALF <= _IN_PLACE or _is_text_of(views, buffers, row, head, tail, row - 1)
        ):
            state = _mixed(_mixed(0, head), tail)
            for start in range(4, (head & _HALF) - 8, 8):
                state = _mixed(state, _word(views, buffers, row, start))
            while True:
                slot = np.uint64(state & (len(slots) - 1))
                code, state = slots[slot] - 1, state + 1
                if code < 0:
                    firsts[count], slots[slot], code, count = row, count + 1, count, count + 1
                    break
                if _is_text_of(views, buffers, row, head, tail, firsts[np.uint64(code)]):
                    break
        codes[row], last_head, last_tail = code, head, tail
    return count
