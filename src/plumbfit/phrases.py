"""Counts and lists in words, for messages and summaries."""

from collections.abc import Sequence


def count_of(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def some_of(names: Sequence[str], most: int = 8, separator: str = ", ") -> str:
    """The first few, and how many more there are."""
    shown, more = separator.join(names[:most]), len(names) - most
    return f"{shown} and {more:,} more" if more > 0 else shown
