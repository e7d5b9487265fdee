"""Means on the scale that the target had before its logarithm or root."""

import pickle

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import REFERENCE

import plumbfit
from plumbfit import InputError, UnavailableError

NOISES = {
    "small": lambda rng, n: rng.normal(0, 0.3, n),
    "wide": lambda rng, n: rng.normal(0, 1, n),
    "skewed": lambda rng, n: 0.4 * (rng.exponential(1, n) - 1),
    "skewed left": lambda rng, n: 1 - rng.exponential(1, n),
}


def made(rng, n, noise="small"):
    table = pd.DataFrame({"x": rng.uniform(0, 2, n), "g": rng.choice(list("abc"), n)})
    return table.assign(y=np.exp(2 + table["x"] + (table["g"] == "b") / 2 + NOISES[noise](rng, n)))


def smeared(model, rows, inverse=np.exp, new=None):
    """Duan's estimate, from its definition."""
    fitted = model.predict(rows[:20] if new is None else new)
    return inverse(fitted[:, None] + model.residuals(rows)).mean(axis=1)


@pytest.mark.parametrize("terms", ["x + g", "0 + x"])
@pytest.mark.parametrize(
    ("target", "inverse"),
    [
        ("log(y)", np.exp),
        ("log1p(y)", np.expm1),
        ("log10(y / 1000)", lambda t: 1000 * 10**t),
        ("log2(5000 - y)", lambda t: 5000 - 2**t),
        ("I(100 * log(y + 3) - 1)", lambda t: np.exp((t + 1) / 100) - 3),
        ("sqrt(y)", np.square),
        ("I(y / 10)", None),
        ("y", None),
    ],
)
def test_every_route_gives_the_smeared_mean(rng, tmp_path, target, inverse, terms):
    rows = made(rng, 200)
    model = plumbfit.fit(f"{target} ~ {terms}", rows)
    new = rows[:20]
    expected = (
        smeared(model, rows, inverse)
        if inverse
        else plumbfit.fit(f"y ~ {terms}", rows).predict(new)
    )
    model.save(tmp_path / "model.json")
    for found in (
        model.predict(new, scale="original"),
        model.interval(new, scale="original")["fit"],
        pickle.loads(pickle.dumps(model)).predict(new, scale="original"),
        plumbfit.load(tmp_path / "model.json").predict(new, scale="original"),
        duckdb.from_df(new).select(model.to_sql(scale="original")).df().iloc[:, 0],
        pl.from_pandas(new).select(model.to_polars(scale="original"))["predicted_y"],
    ):
        assert_allclose(found, expected, rtol=1e-10)
    mean = model.means("x", rows, at=1.5, scale="original")["estimate"][0]
    assert mean == pytest.approx(model.predict(rows.assign(x=1.5), scale="original").mean())
    for kind in "prediction", "confidence":
        found = model.interval(new, kind, scale="original")
        if kind == "confidence":
            assert ((found["lower"] < found["fit"]) & (found["fit"] < found["upper"])).all()
        elif inverse and target != "sqrt(y)":
            ends = inverse(model.interval(new)["lower", "upper"].to_numpy())
            assert_allclose(found["lower", "upper"].to_numpy(), np.sort(ends), rtol=1e-10)


@pytest.mark.parametrize("noise", NOISES)
def test_the_mean_of_many_rows_survives_updates_and_merges(rng, noise, tmp_path):
    rows = made(rng, 60_000, noise)
    whole = plumbfit.fit("log(y) ~ x + g", rows)
    early = (rows["g"] != "a") & (rows.index < 30_000)
    parts = [rows[early], rows[~early]]  # so that the baseline changes
    first, second = (plumbfit.fit("log(y) ~ x + g", part) for part in parts)
    first.save(tmp_path / "model.json")
    whole.save(tmp_path / "bare.json", moments=False)
    for model in (
        whole,
        first + second,
        plumbfit.load(tmp_path / "model.json").update(parts[1]),
        plumbfit.load(tmp_path / "bare.json"),
        plumbfit.fit("log(y) ~ x + g", iter(parts)),
    ):
        assert_allclose(model.predict(rows[:20], scale="original"), smeared(whole, rows), rtol=0.02)
        assert model.predict(rows, scale="original").mean() == pytest.approx(rows["y"].mean(), 0.02)


@pytest.mark.parametrize("flaw", ["wide noise", "a wild row"])
def test_only_memory_is_read_again_unasked(rng, tmp_path, flaw):
    rows = made(rng, 60_000)
    if flaw == "wide noise":
        rows["y"] *= np.exp(rng.normal(0, 1.8, len(rows)))
    else:
        rows.loc[12_345, "y"] *= np.exp(12)
    rows.to_parquet(path := tmp_path / "rows.parquet")
    text, whole = "log(y) ~ x + g", plumbfit.fit("log(y) ~ x + g", rows)
    assert_allclose(whole.predict(rows[:20], scale="original"), smeared(whole, rows), rtol=1e-9)
    plumbfit.fit(text, path).save(tmp_path / "bare.json", moments=False)
    for model in (
        plumbfit.fit(text, path),
        plumbfit.fit(text, iter([rows])),
        plumbfit.fit(text, rows[:1000]).update(rows[1000:]),
        plumbfit.load(tmp_path / "bare.json"),
    ):
        with pytest.raises(UnavailableError, match="with_smearing"):
            model.predict(rows, scale="original")
        found = model.with_smearing(path).predict(rows[:20], scale="original")
        assert_allclose(found, smeared(whole, rows), rtol=1e-9)
    for others in rows[1:], rows.assign(y=rows["y"] * 2):
        with pytest.raises(InputError, match="rows that were fitted"):
            whole.with_smearing(others)


def test_it_is_refused_once_the_line_has_moved_far(rng):
    rows = made(rng, 500)
    moved = plumbfit.fit("log(y) ~ x", rows).update(
        rows.assign(y=rows["y"] * np.exp(-6 * rows["x"]))
    )
    with pytest.raises(UnavailableError, match="moved far"):
        moved.predict(rows, scale="original")


def test_intervals_for_a_mean_hold_it(rng):
    held, truth = [], np.exp(3 + 0.5)
    for _ in range(200):
        x = rng.uniform(0, 2, 400)
        model = plumbfit.fit("log(y) ~ x", {"x": x, "y": np.exp(2 + x + rng.normal(size=400))})
        one = model.interval({"x": [1]}, "confidence", 0.8, scale="original")
        held.append(one["lower"][0] < truth < one["upper"][0])
    assert np.mean(held) == pytest.approx(0.8, abs=0.07)
    mean = model.means("x", {"x": x}, at=1, scale="original", level=0.8)
    assert_allclose(mean["lower", "upper"].to_numpy(), one["lower", "upper"].to_numpy(), rtol=0.01)


def test_other_targets_are_refused(rng):
    rows = made(rng, 50)
    for target in "I(1 / y)", "log(log(y))", "asinh(y)":
        with pytest.raises(UnavailableError, match="none of those"):
            plumbfit.fit(f"{target} ~ x", rows).predict(rows, scale="original")
    with pytest.raises(InputError, match="scale must be"):
        plumbfit.fit("y ~ x", rows).predict(rows, scale="money")


@pytest.mark.needs_reference
def test_salaries():
    rows = pl.read_csv(REFERENCE / "effects/hitters.csv")
    model = plumbfit.fit("log(Salary) ~ Years + Hits", rows)
    assert_allclose(model.predict(rows[:20], scale="original"), smeared(model, rows), rtol=1e-12)
