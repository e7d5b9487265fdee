"""Each kind of column has one form, and one meaning in all its rows."""

import datetime as dt
import enum
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from oracles import DROPPED, quietly

from plumbfit import Files, InputError, PlumbfitWarning, fit, fit_groups, load


@pytest.fixture
def csv(tmp_path):
    """Writes a column v beside a target and a feature."""
    count = iter(range(99))

    def write(cells, separator=","):
        path = tmp_path / f"{next(count)}.csv"
        table = pd.DataFrame(
            {"y": np.arange(len(cells)) ** 2 % 7, "x": range(len(cells)), "v": cells}
        )
        table.to_csv(path, index=False, sep=separator)
        return path

    return write


@pytest.mark.parametrize(
    ("cells", "values", "note"),
    [
        (["12%", "7.5 %", "-100%"], [0.12, 0.075, -1], "12% is 0.12"),
        (["1,5%", "20%", "3%"], [0.015, 0.2, 0.03], "percent"),
        (["50 kW", "1,200.5 kW", "50 kW"], [50, 1200.5, 50], "number of kW"),
        (["50kg", "60kg", "70kg"], [50, 60, 70], "number of kg"),
        (["5 €", "(6)", "7,5 €"], [5, -6, 7.5], ""),
        (["0 days 06:00:00", "36:00:00", "-1 days +12:00:00"], [0.25, 1.5, -0.5], "duration"),
        (["Sat 13/01/1970", "Sun, 02/01/1970", "3rd Jan 1970"], [12, 1, 2], "date"),
    ],
)
def test_cells_that_are_numbers(csv, cells, values, note):
    path = csv(cells)
    model = fit("y ~ v", path)
    assert_allclose(model.coef, np.polyfit(values, [0, 1, 4], 1)[::-1])
    assert note in model.summary()
    assert len(fit("y ~ C(v)", path).terms) == len(set(cells))


@pytest.mark.parametrize(
    "cells",
    [
        ["2dr", "4dr"],
        ["3G", "4G", "5G"],
        ["1st", "2nd"],
        ["5 Ave", "7 Ave"],
        ["9 am", "10 am"],
        ["1 Marble 20", "2 Junk 21"],
        ["1 bed", "2 beds"],
    ],
)
def test_cells_that_are_levels(csv, cells):
    assert len(fit("y ~ v", csv(cells * 3)).terms) == len(cells)


def test_a_model_keeps_its_unit(csv, tmp_path):
    fit("y ~ v", csv(["10%", "20%", "50%", "40%"])).save(tmp_path / "m.json", moments=True)
    model = load(tmp_path / "m.json")
    assert model.predict({"v": ["30%"]}) == model.predict({"v": [0.3]})
    for use in (model.predict, model.update):
        with pytest.raises(InputError, match="not a number in %"):
            use(csv([30, 40]))
    with pytest.raises(InputError, match="not a number in %"):
        model.predict({"v": ["30 kW"]})
    with pytest.raises(InputError, match="not a number"):
        fit("y ~ v", csv([10, 20, 50])).predict({"v": ["30%"]})


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("first", "last", "outcome"),
    [
        ("950", "1.200", "--decimal"),
        ("1.200", "1.234,5", (1200, 1234.5)),
        ("1.200", "0.5", (1.2, 0.5)),
        ("1.201", "7", (1.201, 7)),
        ("1,200", "0,5", (1.2, 0.5)),
        ("1,200", "1,234.5", (1200, 1234.5)),
        ("01/02/1970", "13/02/1970", (31, 43)),
        ("01/02/1970", "02/13/1970", (1, 43)),
        ("01/02/1970", "02/03/1970", "--day-first"),
        ("$5", "€6", "one currency"),
        ("2024-01-01 09:00", "2024-01-01 09:00+09:00", "time zone"),
    ],
)
def test_one_far_cell_settles_all_the_others(csv, first, last, outcome, reverse):
    """It lies past the sample, from which the plan is guessed."""
    cells = ([first] * 3000 + [last])[:: -1 if reverse else 1]
    if isinstance(outcome, str):
        with pytest.raises(InputError, match=outcome):
            fit("v ~ x", csv(cells))
    else:
        expected = np.polyfit(
            range(3001), np.repeat(outcome, [3000, 1])[:: -1 if reverse else 1], 1
        )
        assert_allclose(fit("v ~ x", csv(cells)).coef, expected[::-1])


def test_each_file_has_its_own_style(csv):
    files = [csv(["13/01/1970", "02/01/1970"]), csv(["01/13/1970", "01/03/1970"])]
    assert fit("v ~ 1", files).coef == pytest.approx((12 + 1 + 12 + 2) / 4)
    with pytest.raises(InputError, match=r"2\.csv.*--day-first"):
        fit("v ~ 1", [*files, csv(["01/02/1970"])])
    assert fit("v ~ 1", [csv(["1,5", "1,250"]), csv(["2.5", "1,250"])]).coef == pytest.approx(
        313.8125
    )
    told = [Files(csv(["1,250"]), decimal=","), Files(csv(["1,250"]), decimal=".")]
    assert fit("v ~ 1", told).coef == pytest.approx(625.625)


def groups(data):
    return len(fit_groups("y ~ x", data, "v"))


def table(values):
    return {"y": np.arange(len(values)), "x": np.arange(len(values)), "v": values}


Size = enum.Enum("Size", "small medium large")


@pytest.mark.parametrize(
    "values",
    [
        [10**20 + 1, 10**20 + 2],
        np.array([2**63 + 1, 2**63 + 2], np.uint64),
        [Decimal("0.12345678901234567891"), Decimal("0.12345678901234567892")],
        pl.Series([Decimal(10**25 + 1), Decimal(10**25 + 2)]),
        np.array([1, 2], "M8[ns]"),
        [pd.Timestamp(1), pd.Timestamp(2)],
        pl.Series([1, 2]).cast(pl.Duration("ns")),
        [dt.date(1500, 1, 1), dt.date(9999, 12, 31)],
        [dt.time(1), dt.time(1, 0, 1)],
        [Size.large, Size.small],
        [("a", 1), ("a", 2)],
        [1.5, np.inf],
    ],
)
def test_labels_that_differ_stay_apart(values):
    assert groups(table(values)) == len(fit("y ~ 0 + C(v)", table(values)).terms) == 2


def test_labels_that_are_equal_are_one(csv):
    day = dt.date(2024, 1, 31)
    dates = [[day], [dt.datetime(2024, 1, 31)], pd.Categorical([day]), ["2024-01-31"]]
    assert groups([*map(table, dates), csv(["31.01.2024"]), csv(["Jan 31, 2024"])]) == 1
    numbers = [[4], [4.0], [Decimal("4.00")], pd.Categorical([4]), np.array([4], "u1"), ["4"]]
    assert groups([*map(table, numbers), csv(["4"]), csv(["4.0"])]) == 1
    assert groups([csv(["3.1"]), csv(["3.10"])]) == groups([table([7]), csv(["007"])]) == 2
    assert groups(table([0.0, -0.0])) == 1


def test_enum_members_are_in_the_order_of_their_definition():
    assert fit("y ~ v", table(list(Size)[::-1] * 2)).terms[1:] == ["v[T.medium]", "v[T.large]"]


@pytest.mark.parametrize(
    "convert",
    [
        list,
        np.float32,
        pl.Series,
        pd.Categorical,
        pa.array,
        lambda values: pd.array(values, "Int16"),
        lambda values: list(map(str, values)),
        lambda values: list(map(Decimal, values)),
        lambda values: pl.Series(values).cast(pl.String).cast(pl.Categorical),
    ],
)
@pytest.mark.parametrize(
    "use", [{"formula": "y ~ C(v)"}, {"formula": "y ~ I(v)"}, {"weights": "v"}]
)
def test_na_applies_alike_everywhere(convert, use):
    options = {"formula": "y ~ x", "data": table(convert([999, 1, 2, 3] * 5))} | use
    with quietly(DROPPED):
        assert fit(**options, na=[999]).n == 15


def test_na_applies_to_dates():
    with pytest.warns(PlumbfitWarning, match="Dropped 1 row"):
        fit(
            "y ~ v",
            table([dt.date(9999, 12, 31), dt.date(2020, 1, 1), dt.date(2020, 1, 5)]),
            na="9999-12-31",
        )


def test_long_integers_keep_their_digits(tmp_path):
    steps = np.arange(100) * 100_003
    plain = pl.DataFrame({"t": 1_700_000_000_000_000_001 + steps, "y": steps})
    gappy = pl.concat([plain, pl.DataFrame({"t": [None], "y": [0]}, plain.schema)])
    gappy.write_csv(tmp_path / "a.csv")
    for data in (plain, gappy, gappy.to_dict(as_series=False), tmp_path / "a.csv"):
        with quietly(DROPPED):
            assert fit("y ~ t", data).coef[1] == pytest.approx(1, rel=1e-14)
            assert fit("y ~ I(t - 1700000000000000001)", data).coef.tolist() == [0, 1]
            assert fit("y ~ 1", data, where="t > 1700000000000000001").n == 99


def test_a_bare_time_is_refused_after_a_zoned_fit():
    times = pd.date_range("2024-06-01", periods=5, freq="h", tz="Asia/Tokyo")
    model = fit("y ~ v", table(times))
    assert model.predict({"v": ["2024-05-31 18:00Z"]}) == pytest.approx([3])
    for bare in (["2024-06-01 03:00"], times.tz_localize(None)):
        with pytest.raises(InputError, match="time zone"):
            model.predict({"v": bare})


def test_codes_are_checked_before_any_kernel():
    coded = pd.Categorical.from_codes([0, 1, 90], ["a", "b"], validate=False)
    with pytest.raises(InputError, match="outside its 2 categories"):
        fit("y ~ v", table(coded))


@pytest.mark.parametrize("write", ["to_parquet", "to_feather"])
def test_what_pandas_noted_in_a_file(tmp_path, rng, write):
    frame = pd.DataFrame(
        {"y": rng.random(60), "k": pd.Categorical([1, 2, 3] * 20)}, rng.permutation(60)
    )
    frame["g"] = pd.Categorical(rng.choice(["lo", "mid", "hi"], 60), ["lo", "mid", "hi"], True)
    for index in (None, "when"):
        getattr(frame.rename_axis(index), write)(tmp_path / "a.data")
        for data in (tmp_path / "a.data", pa.Table.from_pandas(frame.rename_axis(index))):
            assert fit("y ~ .", data).terms[1:] == ["k[T.2]", "k[T.3]", "g[T.mid]", "g[T.hi]"]


@pytest.mark.parametrize("name", ["rownames", "index", "row_number", "Unnamed: 0"])
def test_row_numbers_are_no_predictor(rng, name):
    frame = pd.DataFrame({name: range(50), "y": rng.random(50), "x": rng.random(50)})
    with pytest.raises(InputError, match="row number"):
        fit("y ~ .", frame)
    assert fit("y ~ .", frame.drop(columns=name).assign(index=frame.x**2)).rank == 3


@pytest.mark.parametrize("cells", [["1e5", "10E4", "2e3"], ["1-2-10", "01-02-10", "13-1-10"]])
def test_codes_that_look_like_values_stay_apart(csv, cells):
    assert groups(csv(cells)) == 3


@pytest.mark.parametrize(
    ("cells", "literal"),
    [
        (["1,5", "2,5"], "1,5"),
        (["Jan 2024", "Feb 2024"], "2024-01"),
        (["13/02/2024", "1/3/2024"], "2024-02-13"),
    ],
)
def test_a_literal_is_read_as_its_column_is(csv, cells, literal):
    assert fit("y ~ x", csv(cells * 4, ";"), where=f"v != '{literal}'").n == 4
    months = table(pd.PeriodIndex(["2024-01", "2024-02"] * 4, freq="M"))
    assert fit("y ~ x", months, where="v != 'Jan 2024'").n == 4


@pytest.mark.parametrize(
    ("cells", "where", "message"),
    [
        (["01/02/2024", "03/04/2024"], "v != '2024-02-01'", "--day-first"),
        (["2024-01-01", "2024-03-09"], "v != 'Jan 2024'", "holds dates"),
        (["2024-01-01", "2024-03-09"], "v <= '2024-03'", "spans many"),
    ],
)
def test_a_literal_that_cannot_be(csv, cells, where, message):
    with pytest.raises(InputError, match=message):
        fit("y ~ x", csv(cells * 4), where=where)


def test_a_model_keeps_its_currency(csv, tmp_path):
    amounts = [5, 8, 6, 9, 7, 12]
    dollars, euros, bare = (csv([f"{sign}{a}" for a in amounts]) for sign in ("$", "€", ""))
    fit("y ~ v", dollars).save(tmp_path / "model.json")
    model = load(tmp_path / "model.json")
    assert_allclose(model.predict(bare), model.predict(dollars))
    for use in (model.predict, model.update):
        with pytest.raises(InputError, match=r"'\$'.*'€', counting the rows that were fitted"):
            use(euros)
    with pytest.raises(InputError, match=r"values in \$ in one and values in €"):
        model + fit("y ~ v", euros)
    in_turn = iter([pl.read_csv(path) for path in (bare, dollars, euros)])
    with pytest.raises(InputError, match="one currency"):
        fit("y ~ v", in_turn)
