"""Containers, paths and options that users seldom pass, and cells that only look like values."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from plumbfit import Files, InputError, PlumbfitWarning, fit

DAYS = np.array([0, 1, 3, 8])
Y = 2.0 * DAYS + 1


@pytest.mark.parametrize("kind", "Mm")
@pytest.mark.parametrize("unit", ["D", "2D", "10s", "5ms", "2us", "ns", "100ns", "ps"])
@pytest.mark.parametrize("masked", [False, True])
def test_numpy_times_count_days_in_any_unit(kind, unit, masked):
    x = (2 * DAYS).astype(f"{kind}8[D]").astype(f"{kind}8[s]").astype(f"{kind}8[{unit}]")
    if masked:
        with pytest.warns(PlumbfitWarning, match="Dropped 1 row"):
            model = fit("y ~ x", {"x": np.ma.masked_array(x, [0, 0, 1, 0]), "y": Y})
    else:
        model = fit("y ~ x", {"x": x, "y": Y})
    assert_allclose(model.coef, [1, 1])


def test_masked_long_doubles():
    x = np.ma.masked_array(DAYS.astype(np.longdouble))
    assert_allclose(fit("y ~ x", {"x": x, "y": Y}).coef, [1, 2])


def test_an_array_with_no_dimension_is_one_value():
    model = fit("y ~ x", {"x": DAYS, "y": Y})
    assert_allclose(model.predict({"x": np.array(5.0)}), [11])
    with pytest.raises(InputError, match="'x' must be a list"):
        fit("y ~ x", {"x": np.array(5.0), "y": Y})


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "٢", "4", "9"], "'٢', which is not a number"),
        (["1", "10³", "4", "9"], "'10³', which is not a number"),
        (["1", "12①", "4", "9"], "'12①', which is not a number"),
        (["1€", "1€50", "4€", "9€"], "'1€50', which is not a number"),
        (["2021-W51", "2021-W52", "2021-W53", "2022-W01"], "'2021-W53', which is not a period"),
        (["a\udc80", "b", "b", "b"], "not valid Unicode"),
        (["a\udc80", 1, 2, 3], "not valid Unicode"),
    ],
)
def test_cells_that_are_no_values(cells, message):
    with pytest.raises(InputError, match=message):
        fit("y ~ I(x + 0)", {"x": cells, "y": Y})


def test_a_currency_on_either_side():
    x = ["(€ 1)", "-€2", "3 €-", "€.5", "１２€", "(4 €)"]
    assert_allclose(fit("y ~ x", {"x": x, "y": [-1, -2, -3, 0.5, 12, -4]}).coef, [0, 1], atol=1e-14)


@pytest.mark.parametrize("container", [np.asarray, pl.Series])
def test_a_missing_code_among_float32_levels(container):
    x = container(np.array([1, 2, -99.9, 2], np.float32))
    with pytest.warns(PlumbfitWarning, match="Dropped 1 row"):
        assert fit("y ~ C(x)", {"x": x, "y": Y}, na=-99.9).terms == ["Intercept", "C(x)[T.2.0]"]


def test_a_late_cell_on_dask_starts_the_pass_again():
    x = [f"{k % 3}.5" for k in range(30)] + [f"word {k % 9}" for k in range(60)]
    data = pd.DataFrame({"x": x, "y": np.arange(90.0)})
    model = fit("y ~ x", dd.from_pandas(data, npartitions=3))
    means = data.groupby("x").y.mean().to_numpy()
    assert_allclose(model.coef, [means[0], *(means[1:] - means[0])])


def test_a_json_array_is_named_as_one(tmp_path):
    (path := tmp_path / "a.json").write_text('[{"x": 1, "y": 2}]')
    with pytest.raises(InputError, match="a JSON array"):
        fit("y ~ x", path)


def test_a_year_that_has_a_week_53():
    weeks = ["2020-W52", "2020-W53", "2021-W02", "2021-W07"]
    assert_allclose(fit("y ~ I(x + 0)", {"x": weeks, "y": Y}).coef[1], 2 / 7)


@pytest.mark.parametrize(
    ("path", "message"),
    [("", "path is empty"), (["a.csv", ""], "path is empty"), ("x,y\n" * 200, "There is no file")],
    ids=range(3),
)
def test_text_that_is_no_path(path, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("x,y\n1,3\n2,5\n4,9\n")
    with pytest.raises(InputError, match=message):
        fit("y ~ x", path)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("day_first", "False"),
        ("encoding", 1252),
        ("encoding", "base64"),
        ("encoding", "nope"),
        ("separator", 5),
    ],
)
def test_an_option_of_the_wrong_kind(name, value):
    with pytest.raises(InputError, match=name):
        Files("a.csv", **{name: value})
