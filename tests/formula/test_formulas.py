"""Formulas, against formulaic's own model matrices."""

import datetime as dt

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import DEPENDENT, digits, exact_fit, quietly

import plumbfit
from plumbfit import InputError, PlumbfitWarning, fit


@pytest.fixture
def table(rng):
    n = 400
    columns = {
        "y": rng.random(n) + 1,
        "x": rng.random(n) + 1,
        "z": rng.standard_normal(n),
        "my col": rng.random(n),
    }
    columns |= {
        "a": rng.choice(list("pqr"), n),
        "b": rng.choice(["u", "v"], n),
        "flag": rng.random(n) < 0.4,
    }
    columns |= {"k": rng.integers(3, 6, n), "h": rng.choice([1.5, 2.0], n)}
    return pd.DataFrame(columns).assign(
        own=pd.Categorical(rng.choice(["lo", "hi"], n), ["none", "lo", "hi"])
    )


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 1",
        "y ~ x + `my col` + flag",
        "y ~ . - own - k",
        "y ~ a * b",
        "y ~ a:b",
        "y ~ 0 + a:b + x",
        "y ~ 0 + x:a + b",
        "y ~ b:a + a",
        "y ~ a / x",
        "y ~ x %in% a + a",
        "y ~ (x + a + b)**2",
        "y ~ (x + z + a + b)^3 - x:z",
        "y ~ x * z * flag",
        "y ~ x + `my col` - 1",
        "y ~ C(k) + C(h) + C(flag) + C(z > 0)",
        "y ~ C(a, contr.treatment('q')) + C(k, contr.treatment(base=5)):x",
        "log(y) ~ np.log(x) + log10(`my col`) + exp(z) + np.sqrt(x) + np.sin(z) + np.abs(z)",
        "y ~ I(x**2) + I(-x / (1 + z**2)) + I(x > 1.5) + {z + x * z} + I(a == 'p')",
        "y ~ center(x) + scale(z):a + poly(`my col`, 3):b",
        "scale(y) ~ poly(x, 3, raw=True) + poly(center(z), degree=2)",
    ],
)
def test_terms_and_values_are_formulaics(table, formula):
    y, X = formulaic.model_matrix(formula, table)
    model = fit(formula, table)
    assert model.terms == list(X.columns)
    fitted = X.to_numpy(float) @ np.linalg.lstsq(X.to_numpy(float), y.to_numpy()[:, 0])[0]
    assert_allclose(X.to_numpy(float) @ model.coef, fitted, atol=1e-10)
    assert_allclose(model.predict(table.iloc[:5, ::-1]), fitted[:5], atol=1e-10)


def test_a_caret_in_a_call_is_a_power_with_its_precedence(table):
    model = fit("y ~ I((x + 1)^2 + z^3)", table)
    assert_allclose(model.coef, exact_fit((table.x + 1) ** 2 + table.z**3, table.y)[0], rtol=1e-12)


def test_awkward_names(table):
    names = {"x": "1", "z": "it's `", "my col": "class", "k": "Solar.R", "h": "_q0"}
    renamed = table[["y", *names]].rename(columns=names)
    assert_array_equal(fit("y ~ .", renamed).coef, fit("y ~ .", table[["y", *names]]).coef)
    assert fit("y ~ log(`class`) + log(Solar.R) + `1` + _q0", renamed).terms[1:] == [
        "log(`class`)",
        "log(Solar.R)",
        "1",
        "_q0",
    ]


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda t: pl.from_pandas(t).lazy(),
        lambda t: pl.from_pandas(t).with_columns(pl.col("a").cast(pl.Categorical)),
        pa.Table.from_pandas,
        lambda t: pa.Table.from_pandas(t).to_batches(70),
        lambda t: pa.Table.from_pandas(t).to_reader(70),
        lambda t: t.to_dict("list"),
        lambda t: t.astype(object),
        lambda t: t.assign(x=pd.arrays.SparseArray(t.x)),
        lambda t: t.convert_dtypes(),
        lambda t: t.convert_dtypes(dtype_backend="pyarrow"),
        lambda t: (part for _, part in t.groupby("a", sort=False, dropna=False)),
    ],
)
def test_every_kind_of_table(table, convert):
    table.loc[3, "x"], table.loc[5, "a"] = np.nan, None
    formula = "y ~ x * a + flag + C(k)"
    with pytest.warns(PlumbfitWarning, match="Dropped 2 rows") as caught:
        model = fit(formula, convert(table))
    expected = fit(formula, table.dropna())
    assert (len(caught), model.n_dropped, model.terms) == (1, 2, expected.terms)
    assert_allclose([*model.coef, *model.se], [*expected.coef, *expected.se], rtol=1e-13)


def test_a_categorical_keeps_its_order_and_the_first_with_rows_is_the_baseline(table):
    enum = pl.DataFrame(
        {"y": table.y, "own": pl.Series(list(table.own), dtype=pl.Enum(["none", "lo", "hi"]))}
    )
    for data in (table, enum, pa.Table.from_pandas(table)):
        assert fit("y ~ own", data).terms == ["Intercept", "own[T.hi]"]


def test_state_comes_from_all_the_batches(table):
    formula, parts = (
        "y ~ scale(x) + poly(z, 4)",
        [part for _, part in table.sort_values("x").groupby(np.arange(400) // 50)],
    )
    assert_allclose(fit(formula, parts).coef, fit(formula, table).coef, rtol=1e-10)
    with pytest.raises(InputError, match="second pass"):
        fit(formula, iter(parts))


def test_integer_powers_never_wrap():
    x = 4_000_000_000 + 7_000_000 * np.arange(50)
    model = fit("y ~ x + I(x**2)", {"x": x, "y": (np.arange(50.0) - 9) ** 2})
    assert model.coef[2] == pytest.approx(1 / 49e12, rel=1e-13)


def test_dates_are_days_and_short_spans_keep_their_digits(rng):
    ticks, y = np.sort(rng.integers(0, 10**9, 99)), rng.random(99)
    stamps = pd.Series(
        pd.Timestamp("2024-03-01 12:00", tz="UTC").as_unit("ns") + pd.to_timedelta(ticks)
    )
    for column in (
        stamps,
        stamps.dt.tz_convert("Asia/Tokyo"),
        pl.Series(stamps),
        stamps.astype(str),
    ):
        model = fit("y ~ t", {"t": column, "y": y})
        assert digits(model.coef[1], exact_fit(ticks, y)[0][1] * 86_400e9) >= 10
        assert "days since 1970-01-01 UTC" in model.summary()
    days = [dt.date(1970, 1, 1), dt.date(1970, 1, 3), dt.date(1969, 12, 31)]
    assert fit("y ~ t", {"t": days, "y": [1, 5, -1]}).coef.tolist() == [1, 2]


def test_weights_in_any_form(table):
    expected = exact_fit(table.z, table.y, table.x)[0]
    for weights in ("x", table.x, list(table.x)):
        assert_array_equal(fit("y ~ z", table, weights=weights).coef, expected)
    assert fit("y ~ .", table[["y", "x", "z"]], weights="x").terms == ["Intercept", "z"]
    assert fit("y ~ a", table, weights=(table.a != "p") * 1.0).terms == ["Intercept", "a[T.r]"]
    for weights, message in (
        (table.x[::-1], "index"),
        (table.x[:9].to_numpy(), "9 values"),
        ("z", "weight at row"),
    ):
        with pytest.raises(InputError, match=message):
            fit("y ~ x", table, weights=weights)


def test_a_dict_of_series_has_an_index_too(table):
    with pytest.raises(InputError, match="index"):
        fit("y ~ z", {"y": table.y, "z": table.z}, weights=table.x.sort_values())


def test_text_that_differs_in_nearly_every_row(cars):
    with pytest.raises(InputError, match=r"mileage is text with .* C\(mileage\)"):
        fit("price ~ mileage", cars.astype(str))
    with pytest.warns(PlumbfitWarning, match="each became a term"):
        fit("price ~ cost", cars.assign(cost="CHF " + cars.mileage.astype(str)))


def test_prediction(table):
    model = fit("y ~ x + a", table)
    new = {"a": ["q", None, "r", "p"], "x": [1.5, 1.5, np.nan, 99]}
    assert np.isnan(model.predict(new)).tolist() == [False, True, True, False]
    assert model.interval(new)["extrapolated"].to_list() == [False, False, False, True]
    assert model.predict(table[:0]).shape == (0,)
    with pytest.raises(InputError, match=r"level 'qq' at row 1 .* Did you mean 'q'"):
        model.predict({"a": ["p", "qq"], "x": [1, 1]})
    with pytest.raises(InputError, match="x is infinite"):
        model.predict({"a": ["p"], "x": [np.inf]})


def test_an_empty_cell_of_an_interaction_cannot_be_predicted(table):
    with quietly(DEPENDENT):
        model = fit("y ~ a * b", table[(table.a != "p") | (table.b != "u")])
    with pytest.warns(PlumbfitWarning, match="cannot determine"):
        assert np.isnan(model.predict({"a": ["p", "p", "q"], "b": ["u", "v", "u"]})).tolist() == [
            True,
            False,
            False,
        ]


def test_a_stray_cell_in_a_table(table):
    table["x"] = table.x.astype(str).where(table.index != 7, "?")
    with pytest.raises(InputError, match=r"'x', row 7 .*'\?'.* na="):
        fit("y ~ x", table)
    with pytest.warns(PlumbfitWarning):
        assert fit("y ~ x", table, na="?").terms == ["Intercept", "x"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + x**2", r"I\(x\*\*2\)"),
        ("y ~ x^2", r"I\(x\*\*2\)"),
        ("y ~ x * x", r"I\(x\*\*2\)"),
        ("y ~ x / 100", r"inside I\(\)"),
        ("y ~ flog", "Did you mean 'flag'"),
        ("y ~ . - typo", "no column 'typo'"),
        ("y ~ log(k - 3)", r"log\(k - 3\) is infinite at row \d+"),
        ("y ~ sqrt(z)", r"sqrt\(z\) is undefined at row \d+"),
        ("y ~ log(a)", "'a'.* not a number"),
        ("a ~ x", "'a'.* not a number"),
        ("own ~ x", "'own' is a category"),
        ("y ~ x + y", "both sides"),
        ("y + x ~ z", "left of ~"),
        ("x + z", "needs a target"),
        ("y ~ 0", "no terms"),
        ("y ~ x +", "Cannot parse"),
        ("y ~ my col", "back quotes"),
        ("y ~ x | a[x]", r"C\(column\)"),
        ("y ~ C(a, contr.treatment('s'))", "baseline 's'"),
        ("y ~ poly(h, 2)", "3 distinct values"),
        ("y ~ poly(x, 99)", "degree"),
        ("y ~ log(x, 2)", "one argument"),
    ],
)
def test_mistakes(table, formula, message):
    with pytest.raises(InputError, match=message):
        fit(formula, table)


@pytest.mark.parametrize(
    "factor",
    [
        "I(__import__('pathlib').Path({path!r}).touch())",
        "{{open({path!r}, 'w')}}",
        "np.save({path!r}, x)",
        "I(x.to_csv({path!r}))",
        "C(a, contr.treatment(open({path!r}, 'w')))",
        "I([open({path!r}, 'w') for _ in x])",
        "I(x.__class__)",
        "I(np.pi)",
        "I(x[0])",
    ],
)
def test_a_formula_runs_nothing(table, tmp_path, factor):
    factor = factor.format(path=str(tmp_path / "ran"))
    for formula in (f"y ~ {factor}", f"{factor} ~ x"):
        with pytest.raises(InputError, match=r"not allowed|Cannot parse"):
            fit(formula, table)
    assert not list(tmp_path.iterdir())


def test_a_name_or_id_column_under_the_dot(table):
    table = table[["y", "x"]].assign(owner=[f"person {i}" for i in range(400)], car_id=range(400))
    for formula, column in (("y ~ .", "owner"), ("y ~ . - owner", "car_id")):
        with pytest.raises(InputError, match=f"'{column}'.* - {column}"):
            fit(formula, table)
    assert fit("y ~ . - owner + car_id", table).terms == ["Intercept", "x", "car_id"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x" + " + x" * 50_000, "length"),
        ("y ~ " + "(" * 51 + "x" + ")" * 51, "nested"),
        ("y ~ I(" + "-" * 60 + "x)", "nested"),
        ("y ~ I(x" + " + x" * 5000 + ")", "nested|parse"),
        ("y ~ (" + " + ".join(f"x{j}" for j in range(40)) + ")**40", "5,000 terms"),
        ("y ~ " + " * ".join(f"x{j}" for j in range(40)), "5,000 terms"),
        ("y ~ " + " + ".join(f"x{j}" for j in range(5001)), "5,000 terms"),
        ("y ~ " + ":".join(f"x{j}" for j in range(9)), "8 factors"),
        ("y ~ C(x)", r"C\(x\) has at least .* levels"),
    ],
    ids=range(9),
)
def test_limits(formula, message):
    with pytest.raises(InputError, match=message):
        fit(formula, {"y": np.arange(6000.0), "x": np.arange(6000.0)})


def test_a_formula_at_the_term_limit_parses():
    from plumbfit.formula.grammar import parse

    assert len(parse("y ~ " + " + ".join(f"x{j}" for j in range(5000))).terms) == 5000


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"y": [], "x": []}, "no rows"),
        ({"y": [1, 2], "x": [None, None]}, r"missing cell \(x: 2\)"),
        ({"y": [1, 2], "x": [1]}, "same length"),
        ({"y": [1, 2], "x": [[1], [2]]}, "one number"),
        (pd.DataFrame([[1, 2, 3]], columns=["y", "x", "x"]), "more than one column"),
        (np.ones((3, 2)), "fit_arrays"),
        ([(1, 2)], "must be a table"),
        (iter([]), "no tables"),
        (None, "must be a table"),
    ],
)
def test_bad_data(data, message):
    with pytest.raises(plumbfit.InputError, match=message):
        fit("y ~ x", data)
