"""Text and cells that are easy to misread: each is read rightly, or refused with the fix."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import DROPPED, quietly

from plumbfit import InputError, fit
from plumbfit.formula.grammar import parse


@pytest.fixture
def table(rng):
    t = np.arange(60)
    return pl.DataFrame(
        {
            **{name: rng.normal(size=60) for name in "xyz"},
            "t": t,
            "long": 2**60 + t % 3,
            "single": np.float32(t % 4 / 10),
            "name": rng.choice(["O'Brien", "# 1", "b"], 60),
            "day": [dt.date(2024, 1, 1) + dt.timedelta(7 * k) for k in range(60)],
        }
    )


def test_a_comment_ends_with_its_line(table):
    where = "x > 0  # it's the first\n & name != '# 1'  # the second"
    assert fit("y ~ x", table, where=where).n == ((table["x"] > 0) & (table["name"] != "# 1")).sum()


def test_quotes_in_a_comment_are_no_slip(table):
    assert fit("y ~ x", table, where="x > 0  # not 'a' 'b'").n == (table["x"] > 0).sum()


def test_filters_that_end_in_comments_merge(table):
    model = fit("y ~ x", table, where="t < 10  # early") + fit("y ~ x", table, where="t >= 55")
    assert model.update(table.with_columns(pl.col("y") + 1)).n == 30


def test_a_name_may_hold_a_hash(table):
    table = table.with_columns(pl.col("z").abs().alias("x#"))
    model = fit("y ~ I(`x#` * 2)", table, weights="x#", where="`x#` > 0.5")
    assert model.n == (table["x#"] > 0.5).sum()


@pytest.mark.parametrize(
    ("written", "meant", "fix"),
    [
        ("I(name == '#' ' 1')", "I(name == '# 1')", "side by side"),
        ("{x# * 2}", "{x}", "straight after a name"),
        ("I(x \\\n + z)", "I(x + z)", None),
    ],
)
def test_the_parser_still_reads_what_a_saved_model_may_hold(table, written, meant, fix):
    assert parse(f"y ~ {written}").terms == parse(f"y ~ {meant}").terms
    if fix:
        with pytest.raises(InputError, match=fix):
            fit(f"y ~ {written}", table)


@pytest.mark.parametrize(
    ("where", "fix"),
    [
        ("name != 'O''Brien'", "side by side"),
        ("name not in ['b' \"# 1\"]", "Put a comma"),
        ("name in ['b'  # the commonest\n '# 1']", "Put a comma"),
        ("z > 0 & x# > 3", "back quotes around a name that holds one"),
        ("x > 0 AND z > 0", "& for AND"),
        ("t <> 1", "!= for <>"),
        ("day in [2024-10-11]", "not allowed after in"),
        ("day in [2024]", "Write a date in quotes"),
    ],
)
def test_a_slip_in_a_filter_is_refused(table, where, fix):
    with pytest.raises(InputError, match=fix):
        fit("y ~ x", table, where=where)


@pytest.mark.parametrize("terms", ["(x - 1)", "(0 + x + z)**2", "z + (x + 0)"])
def test_an_intercept_is_not_taken_out_inside_brackets(table, terms):
    with pytest.raises(InputError, match="Move it outside"):
        fit(f"y ~ {terms}", table)
    assert "Intercept" not in fit(f"y ~ {terms} - 1", table).terms


@pytest.mark.parametrize(
    ("test", "cause"),
    [
        ("lag(x) > '2024-06-01'", "holds number values"),
        ("x + 1 > '2024-06-01'", "holds number values"),
        ("lag(x) in ['2024-06-01']", "holds number values"),
        ("lag(day) > '2024-06'", "spans many"),
    ],
)
def test_only_dates_are_compared_with_a_date(table, test, cause):
    with pytest.raises(InputError, match=cause):
        fit(f"y ~ I({test})", table, order="t")


@pytest.mark.parametrize(
    ("test", "rows"),
    [
        ("single in [0.1, 0.3]", range(1, 60, 2)),
        ("-t in [0, -2.0, 0.5]", [0, 2]),
        (f"lag(long) in [{2**60 + 1}]", range(2, 60, 3)),
        ("lag(day) in ['2024-01-08', '2024-01-15 12:00']", [2]),
    ],
)
def test_membership_of_numbers(table, test, rows):
    with quietly(DROPPED):
        model = fit(f"y ~ I({test})", table, order="t")
    assert_array_equal(np.flatnonzero(model.design(table)[:, 1].to_numpy() == 1), rows)


def test_a_long_list_is_one_test_in_sql(table, engine):
    terms = f"I(t in {list(range(0, 6000, 3))}) + I(single in [0.1, 0.3]) + I(-t in [0, -7])"
    model = fit(f"y ~ {terms}", table)
    assert_allclose(engine.scores(model, table), model.predict(table), rtol=1e-12)


@pytest.mark.parametrize(("terms", "weights"), [("x", "t - 1"), ("C(log(t - 0.5) > 0)", None)])
def test_a_row_that_is_dropped_is_at_no_other_fault(table, terms, weights):
    holed = table.with_columns(pl.when(pl.col("t") > 0).then("y"))
    with quietly(DROPPED):
        model = fit(f"y ~ {terms}", holed, weights=weights)
    assert_allclose(model.coef, fit(f"y ~ {terms}", table[1:], weights=weights).coef)
    assert model.n_dropped == 1


def test_offsets_have_a_limit(table):
    with pytest.raises(InputError, match="more than 50 offsets"):
        fit("y ~ " + " + ".join(f"offset(x * {k})" for k in range(1200)), table)


@pytest.mark.parametrize(
    ("terms", "names"),
    [("(. + abs(x))**2", "x z abs(x) x:z x:abs(x) z:abs(x)"), ("x:(. + x)", "x x:z")],
)
def test_the_dot_is_expanded_before_a_power_is_judged(table, terms, names):
    table = table.select("y", "x", "z")
    assert fit(f"y ~ {terms}", table).terms[1:] == names.split()
    with pytest.raises(InputError, match="times itself"):
        fit("y ~ . + x**2", table)
