"""Thousands of distinct texts are judged by Polars, and a few by Python. The two must agree."""

import polars as pl
import pytest

from plumbfit.core.data.labels import Labels, objects
from plumbfit.sources.columns import evidence
from plumbfit.sources.columns.cells import Cells


@pytest.mark.parametrize("pattern", ["w{}", "{}", "é {}x"])
@pytest.mark.parametrize("odd", ["w0", "0", " 7 ", "007", "NA", None, "true", "1.5", "2021-03-04"])
def test_the_same_evidence(pattern, odd, monkeypatch):
    texts = pl.Series([*(pattern.format(k) for k in range(60)), odd] * 2)
    few = evidence.observe(Cells(texts, written=True).coded, None, True)
    monkeypatch.setattr(evidence, "_MANY_WORDS", 10)
    many = evidence.observe(Cells(texts, written=True).coded, None, True)
    assert (+many.counts, many.examples) == (+few.counts, few.examples)


@pytest.mark.parametrize("run", [1, 4, 20_000])
def test_runs_of_ids_are_coded_like_any_text(run):
    ids = [None if k % 7 == 3 else f"w{k % 900}" for k in range(40_000 // run) for _ in range(run)]
    coded = Cells(pl.Series(ids)).coded
    assert [None if code < 0 else coded.words[code] for code in coded.codes] == ids
    assert sorted(coded.words) == sorted(set(ids) - {None})


@pytest.mark.parametrize("run", [1, 3])
def test_texts_that_differ_in_any_one_byte(run):
    words = [
        "a" * k + odd + "a" * (n - k) for n in range(36) for k in range(n + 1) for odd in "b\0é"
    ]
    words += ["a" * n for n in range(36)]
    ids = [word for word in [*words, *words[::-1]] for _ in range(run)]
    texts = pl.concat([pl.Series(ids[:900]), pl.Series(ids[900:])], rechunk=False)
    for part, expected in ((texts, ids), (texts.rechunk()[7:-5], ids[7:-5])):
        coded = Cells(part).coded
        assert coded.words == list(dict.fromkeys(expected))
        assert [coded.words[code] for code in coded.codes] == expected


@pytest.mark.parametrize("text", [None, "", "東京", "😀" * 40])
def test_a_column_of_one_text(text):
    coded = Cells(pl.Series([text] * 2000, dtype=pl.String)).coded
    assert (coded.words, set(coded.codes)) == (([], {-1}) if text is None else ([text], {0}))


def test_a_column_whose_name_has_a_nul():
    assert Cells(pl.Series("a\0b", ["x", "y"] * 1000)).coded.words == ["x", "y"]


def test_levels_with_the_same_hash_stay_apart():
    assert hash(-1) == hash(-2)
    for other, codes in ((-2, [0, 1, 1, 2]), (-1, [0, 1, 1, 0])):
        united = Labels.united([objects([-1, "a"]), objects(["a", other])])
        assert united.codes.tolist() == codes
