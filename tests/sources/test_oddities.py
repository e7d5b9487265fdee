"""One oddity in a text file has one outcome, wherever it lies and however the file is stored."""

import gzip
import re
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

from plumbfit import InputError, fit
from plumbfit.sources.text import file

HEADER = "name,x,y,g,day"

# The odd line, and then: the numbers that it adds, the warning that it earns, or the refusal.
ADDS, WARNS, REFUSES = "adds", "warns", "refuses"
ODDITIES = {
    "a decimal among whole numbers": ("n,2.5,7,a,2024-01-01", ADDS, (2.5, 7)),
    "thousands": ('n,"1,234.5",7,a,2024-01-01', ADDS, (1234.5, 7)),
    "brackets": ("n,(3),7,a,2024-01-01", ADDS, (-3, 7)),
    "padding": ('n, 3 , "7" , a ,2024-01-01', ADDS, (3, 7)),
    "an inch mark": ('15" rim,3,7,a,2024-01-01', ADDS, (3, 7)),
    "a line break in a cell": ('"two\nlines, here",3,7,a,2024-01-01', ADDS, (3, 7)),
    "a long cell": ("n" * 140_000 + ",3,7,a,2024-01-01", ADDS, (3, 7)),
    "another date spelling": ("n,3,7,a,1 Jan 2024", ADDS, (3, 7)),
    "spare separators": ("n,3,7,a,2024-01-01,,", ADDS, (3, 7)),
    "an outsize total": ("Total US,3,70000,a,2024-01-01", REFUSES, r"data row {row} .*where="),
    "a number sign": ("# 7,3,7,a,2024-01-01", ADDS, (3, 7)),
    "an address": ('"Flat 2, Elm St, Ely, CB7, UK\nback door",3,7,a,2024-01-01', ADDS, (3, 7)),
    "a colour": ("#ff0000,3,7,a,2024-01-01", ADDS, (3, 7)),
    "an accent": ("Müller & Söhne,3,7,a,2024-01-01", ADDS, (3, 7)),
    "a blank line": ("", ADDS, None),
    "empty cells": (",,,,", ADDS, None),
    "a comment": ('# the 15" disk, "again', ADDS, None),
    "NA": ("n,NA,7,a,2024-01-01", WARNS, r"Dropped 1 row .*\(x: 1\)"),
    "a spreadsheet's error": ("n,3,#N/A,a,2024-01-01", WARNS, r"Dropped 1 row .*\(y: 1\)"),
    "a short row": ("n,3,7", WARNS, r"Dropped 1 row .*g: 1"),
    "a stray cell": ("n,?,7,a,2024-01-01", REFUSES, r"'x', data row {row} .*'\?'"),
    "a decimal comma": ('n,3,"7,5",a,2024-01-01', REFUSES, r"'y', data row {row} .*'7,5'"),
    "a percentage": ("n,3%,7,a,2024-01-01", REFUSES, r"'x', data row {row} .*'3%'"),
    "an ambiguous date": ("n,3,7,a,01/02/2024", REFUSES, r"data row {row} .*--day-first"),
    "a long row": ("n,3,7,a,2024-01-01,,9", REFUSES, r"Line {line} .* has 7 cells"),
    "an open quote": ('"n,3,7,a,2024-01-01', REFUSES, r"Line {line} .*quote that never closes"),
    "two stray quotes": (
        '"n,3,7,a,2024-01-01\n15",3,7,a,2024-01-01',
        REFUSES,
        r"Line {line} .*closes in a later row",
    ),
    "a total that is no sum": ("Total,-5,-5,a,2024-01-01", REFUSES, r"data row {row} .*where="),
    "the header again": (HEADER, REFUSES, r"Line {line} .*second table"),
    "infinity": ("n,inf,7,a,2024-01-01", REFUSES, r"x is infinite at data row {row} "),
    "another letter case": ("n,3,7,A,2024-01-01", REFUSES, "letter case"),
}
STORED = {
    "plain": str.encode,
    "gzip": lambda text: gzip.compress(text.encode(), 1),
    "Windows": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "UTF-16": lambda text: text.encode("utf-16"),
}


def outcome(path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            return fit("y ~ x + g + day", path), [str(warning.message) for warning in caught]
        except InputError as error:
            return None, [re.sub(r"(?<=\d),(?=\d{3})", "", str(error))]


@pytest.mark.parametrize("oddity", ODDITIES)
def test_an_oddity_has_one_outcome(rng, tmp_path, monkeypatch, oddity):
    monkeypatch.setattr(file, "BLOCK_BYTES", 1 << 14)
    line, kind, expected = ODDITIES[oddity]
    places = [(12, 5, "plain"), *((6000, at, "plain") for at in (1, 3000, 3000, 6000))]
    for count, at, way in [*places, *((6000, 4000, way) for way in list(STORED)[1:])]:
        x, y, g = (
            rng.integers(99, size=count),
            rng.integers(999, size=count) / 4,
            np.arange(count) % 2,
        )
        day = np.arange(count) % 7
        rows = [
            f"n,{a},{b},{'ab'[c]},2024-01-0{d + 1}" for a, b, c, d in zip(x, y, g, day, strict=True)
        ]
        text = "\n".join([HEADER, *rows[:at], line, *rows[at:]]) + "\n"
        (tmp_path / "a.csv").write_bytes(STORED[way](text))
        model, messages = outcome(tmp_path / "a.csv")
        assert (model is None, len(messages)) == (kind == REFUSES, kind != ADDS), (
            at,
            way,
            messages,
        )
        if kind != ADDS:
            assert re.search(expected.format(row=at + 1, line=at + 2), messages[0]), (at, way)
        if model is not None:
            table = np.c_[np.ones(count), x, g, day, y]
            if kind == ADDS and expected:
                table = np.vstack([table, [1, expected[0], 0, 0, expected[1]]])
            assert model.n == len(table)
            assert_allclose(model.coef[1:], np.linalg.lstsq(table[:, :-1], table[:, -1])[0][1:])


def test_a_late_missing_cell_in_a_file_of_several_real_blocks(tmp_path):
    count = 3 * file.BLOCK_BYTES // 100
    rows = [f"{i % 7},{2 * (i % 7) + i % 2},{'n' * 95}\n" for i in range(count)]
    rows[5000] = "NA,1,n\n"
    (tmp_path / "a.csv").write_text("x,y,note\n" + "".join(rows))
    kept = np.delete(np.arange(count), 5000)
    expected = np.polyfit(kept % 7, 2 * (kept % 7) + kept % 2, 1)[::-1]
    for _ in range(10):
        with pytest.warns(match="Dropped 1 row"):
            model = fit("y ~ x", tmp_path / "a.csv")
        assert model.n == count - 1
        assert_allclose(model.coef, expected, rtol=1e-11)
