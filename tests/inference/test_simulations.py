"""Seeded simulations: true nulls are seldom rejected, and intervals hold what they claim."""

import pickle

import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import quietly
from scipy import sparse

from plumbfit import Cluster, InputError, fit, fit_arrays, load
from plumbfit.core.data.rows import Block
from plumbfit.core.data.sampling import dense_sample

RUNS = 200


def design(name, rng):
    """X, whose last column has no effect, and each row's cluster."""
    clusters = {"two clusters": 2, "six": 6, "twelve": 12}.get(name, 10)
    g, post = np.arange(20 * clusters) // 20, np.arange(20 * clusters) % 2
    x, indicators = rng.normal(size=len(g)), np.eye(clusters)[g, 1:]
    columns = {
        "one treated cluster": [x, indicators, post, (g == 0) * post],
        "two clusters": [g, post, g * post],
        "indicators": [x, indicators],
        "indicators, with x apart": [0.5 * x + 2.0 * (g == clusters - 1), indicators],
        "one-row level": [x, np.arange(len(g)) == 0],
    }.get(name, [x, g % 2])
    return np.column_stack(columns[name] if isinstance(columns, dict) else columns), g


def p_values(name, kind, rng):
    for _ in range(RUNS):
        X, g = design(name, rng)
        shared = rng.normal(size=12)[g] if name in ("six", "twelve") else 0
        cov = kind if kind.startswith("HC") else Cluster(g, jackknife=kind == "CR3")
        with quietly("No standard error is given"):
            yield fit_arrays(X, shared + rng.normal(size=len(g)), cov=cov).p


@pytest.mark.parametrize("kind", ["CR1", "CR3"])
@pytest.mark.parametrize(
    "name",
    [
        "one treated cluster",
        "two clusters",
        "indicators",
        "indicators, with x apart",
        "one-row level",
    ],
)
def test_a_true_null_that_the_clusters_cannot_judge(name, kind, rng):
    assert np.mean([p[-1] < 0.05 for p in p_values(name, kind, rng)]) <= 0.1


@pytest.mark.parametrize("kind", ["HC0", "HC1", "HC2", "HC3"])
def test_a_true_null_on_one_row(kind, rng):
    p = np.array(list(p_values("one-row level", kind, rng)))
    assert np.isnan(p[:, -1]).all()
    assert 0.01 <= np.mean(p[:, 1] < 0.05) <= 0.1


@pytest.mark.parametrize("kind", ["CR1", "CR3"])
@pytest.mark.parametrize("name", ["six", "twelve"])
def test_balanced_designs_lose_nothing(name, kind, rng):
    p = np.array(list(p_values(name, kind, rng)))
    assert np.isfinite(p).all()
    assert np.mean(p[:, -1] < 0.05) <= 0.1


NOISES = {
    "growing": lambda x, rng: x * rng.normal(size=len(x)),
    "growing fast": lambda x, rng: x**2 / 5 * rng.standard_t(5, len(x)),
    "shrinking": lambda x, rng: (11 - x) * rng.normal(size=len(x)),
    "least in the middle": lambda x, rng: (0.5 + np.abs(x - 5.5)) * rng.normal(size=len(x)),
    "skewed": lambda x, rng: rng.exponential(size=len(x)) - 1,
    "skewed and growing": lambda x, rng: x * (rng.lognormal(0, 0.8, len(x)) - np.exp(0.32)),
}


def table(noise, rng, rows=20_000):
    x = rng.uniform(1, 10, rows)
    return pd.DataFrame({"x": x, "y": 3 * x + NOISES[noise](x, rng)})


def check_coverage(bounds, y):
    covered = (bounds["lower"].to_numpy() <= y) & (y <= bounds["upper"].to_numpy())
    by_fifth = pd.Series(np.asarray(covered)).groupby(pd.qcut(bounds["fit"].to_numpy(), 5)).mean()
    assert by_fifth.between(0.93, 0.97).all(), by_fifth


@pytest.mark.parametrize("cov", ["classical", "HC1"])
@pytest.mark.parametrize("noise", NOISES)
def test_intervals_hold_in_each_fifth(noise, cov, rng):
    model, new = fit("y ~ x", table(noise, rng), cov=cov), table(noise, rng, 50_000)
    bounds = model.interval(new)
    check_coverage(bounds, new.y)
    assert set(bounds["noise"]) == {"even" if (noise, cov) == ("skewed", "classical") else "uneven"}


@pytest.mark.parametrize("route", ["files", "iterator", "dask", "merged", "updated", "saved"])
def test_the_noise_is_learned_on_each_route(route, rng, tmp_path):
    old, new = table("skewed and growing", rng), table("skewed and growing", rng, 50_000)
    in_order = old.sort_values("x")  # so that no one part shows the whole
    parts = [in_order[start : start + 500] for start in range(0, len(old), 500)]
    if route == "files":
        for k, part in enumerate(parts):
            part.to_parquet(tmp_path / f"{k}.parquet")
    if route == "saved":
        fit("y ~ x", old).save(tmp_path / "m.json")
    model = {
        "files": lambda: fit("y ~ x", tmp_path),
        "iterator": lambda: fit("y ~ x", iter(parts)),
        "dask": lambda: fit("y ~ x", dask.dataframe.from_pandas(old, 7)),
        "merged": lambda: sum(fit("y ~ x", in_order[k : k + 5000]) for k in range(0, 20_000, 5000)),
        "updated": lambda: fit("y ~ x", old[:10_000]).update(old[10_000:]),
        "saved": lambda: load(tmp_path / "m.json"),
    }[route]()
    check_coverage(model.interval(new), new.y)
    assert pickle.loads(pickle.dumps(model)).interval(new).equals(model.interval(new))


@pytest.mark.parametrize("route", ["formula", "saved", "dense", "sparse", "wide", "dask", "drip"])
@pytest.mark.parametrize("start", ["few", "low"])
def test_an_update_learns_the_noise_of_its_rows(route, start, rng, tmp_path):
    rows, new = table("growing", rng), table("growing", rng, 50_000)
    first = rows.index < 300 if start == "few" else rows.x < 2

    def features(part):
        X = np.c_[part.x, rng.random((len(part), 100 if route == "wide" else 1))]
        forms = {"sparse": sparse.csr_array, "dask": lambda X: dask.array.from_array(X, 9000)}
        return forms.get(route, np.asarray)(X)

    if route in ("formula", "saved", "drip"):
        model, rest, X = fit("y ~ x", rows[first]), rows[~first], new
        if route == "saved":
            model.save(tmp_path / "m.json")
            model = load(tmp_path / "m.json")
        step = 25 if route == "drip" else len(rest)
        for at in range(0, len(rest), step):
            model = model.update({name: rest[name].to_numpy()[at : at + step] for name in "xy"})
    else:
        old, rest = ((features(part), part.y.to_numpy()) for part in (rows[first], rows[~first]))
        model, X = fit_arrays(*old).update(*rest), features(new)
    check_coverage(model.interval(X), new.y)


def test_many_updates_of_a_file_do_not_blur_the_noise(rng, tmp_path):
    fit("y ~ x", table("skewed and growing", rng, 8000)).save(path := tmp_path / "m.json")
    for _ in range(60):
        load(path).update(table("skewed and growing", rng, 500)).save(path)
    new = table("skewed and growing", rng, 50_000)
    bounds = load(path).interval(new)
    tails = np.mean(new.y < bounds["lower"].to_numpy()), np.mean(new.y > bounds["upper"].to_numpy())
    assert_allclose(tails, 0.025, atol=0.01)


def test_an_update_with_noisier_rows_widens_the_interval(rng):
    old, new = table("growing", rng, 2000), table("growing", rng)
    new["y"] += 2 * (new.y - 3 * new.x)
    bounds = fit("y ~ x", old).update(new).interval(new)
    assert new.y.between(bounds["lower"].to_numpy(), bounds["upper"].to_numpy()).mean() > 0.9


@pytest.mark.parametrize("form", ["dense", "sparse", "wide", "dask", "wide dask"])
def test_the_noise_is_learned_on_arrays(form, rng):
    def arrays(rows):
        data = table("growing", rng, rows)
        X = np.c_[data.x, rng.random((rows, 100 if "wide" in form else 1))]
        forms = {"sparse": sparse.csr_array, "dask": lambda X: dask.array.from_array(X, 30_000)}
        return forms.get(form.split()[-1], np.asarray)(X), data.y.to_numpy()

    model, (X, y) = fit_arrays(*arrays(200_000)), arrays(50_000)
    check_coverage(model.interval(X), y)


def test_weights_and_groups_that_alternate(rng):
    def draw(rows):
        g, w = np.arange(rows) % 2, rng.uniform(0.1, 10, rows)
        return g, 10 * g + (1 + 4 * g) * rng.normal(size=rows) / np.sqrt(w), w

    (g, y, w), (g2, y2, w2) = draw(2**18), draw(40_000)
    for bounds in (
        fit_arrays(g, y, w).interval(g2, weights=w2),
        fit("y ~ C(g)", {"g": g, "y": y}, weights=w).interval({"g": g2}, weights=w2),
    ):
        covered = (bounds["lower"].to_numpy() <= y2) & (y2 <= bounds["upper"].to_numpy())
        for rows in (g2 == 0, g2 == 1, w2 < 1):
            assert 0.93 <= covered[rows].mean() <= 0.97


@pytest.mark.parametrize("rows", [40, 150])
def test_small_robust_fits_cover_on_average(rows, rng):
    new, covered = table("skewed and growing", rng, 2000), []
    for _ in range(100):
        old = table("skewed and growing", rng, rows)
        bounds = fit_arrays(old.x.to_numpy(), old.y.to_numpy(), cov="HC3").interval(
            new.x.to_numpy()
        )
        covered.append(new.y.between(bounds["lower"].to_numpy(), bounds["upper"].to_numpy()).mean())
    assert 0.92 <= np.mean(covered) <= 0.97


@pytest.mark.parametrize(("rows", "kind"), [(499, "even"), (500, "uneven")])
def test_classical_fits_need_500_rows_to_change(rows, kind, rng):
    data = table("growing", rng, rows)
    model = fit("y ~ x", data)
    assert set(model.interval(data)["noise"]) == {kind}
    even = model.interval(data, noise="even")
    assert_allclose(even["upper"] - even["fit"], 1.9647 * model.sigma, rtol=0.01)
    assert set(even["noise"]) == {"even"}
    with pytest.raises(InputError, match="noise must be"):
        model.interval(data, noise="odd")


@pytest.mark.parametrize("units", [1e-200, 1e200])
def test_intervals_scale_and_nest(rng, units):
    data, far = table("skewed and growing", rng, 3000), {"x": [-5, 1, 5, 10, 50, np.nan]}
    model, scaled = fit("y ~ x", data), fit("y ~ x", data.assign(y=data.y * units))
    ends = [model.interval(far, level=level)[:, 1:3].to_numpy() for level in (0.5, 0.95, 1 - 1e-9)]
    assert_allclose(scaled.interval(far)[:, 1:3].to_numpy() / units, ends[1], rtol=1e-3)
    assert np.isnan(ends[1][-1]).all()
    assert (np.diff(ends, axis=0)[:, :-1] * [-1, 1] > 0).all()
    assert (np.diff(np.diff(ends[1][1:-1]).ravel()) > 0).all()


def test_the_saved_noise_does_not_show_an_outlier(rng, tmp_path):
    data = table("growing", rng, 600)
    data.loc[0, "y"] = 987.654
    fit("y ~ x", data, cov="HC1").save(tmp_path / "m.json")
    bounds = load(tmp_path / "m.json").interval(data[:1], level=0.999)
    assert bounds["upper"][0] < 900
    assert "987.6" not in (tmp_path / "m.json").read_text()


@pytest.mark.parametrize("period", [2, 7, 24, 50])
def test_the_sample_does_not_keep_step_with_a_period(period):
    for rows in (28_800, 38_400, 75_000, 1170 * 50, 1170 * 168):
        phases = np.arange(rows) % period * 1.0
        (part,) = dense_sample(Block(rows, 4, (np.c_[phases, phases], phases))).blocks()
        assert_allclose(part.dense[0][:, 1], part.dense[1])
        assert_allclose(np.bincount(part.dense[1].astype(int)), part.rows / period, rtol=0.25)


def test_intervals_hold_on_hourly_rows(rng):
    def arrays(rows):
        x, night = rng.uniform(1, 10, rows), np.arange(rows) % 24 < 7
        return x, 2 * x + x * np.where(night, 0.12, 0.3) * rng.normal(size=rows)

    model, (x, y) = fit_arrays(*arrays(38_400)), arrays(48_000)
    check_coverage(model.interval(x), y)


def test_a_small_group_that_lies_apart_has_its_own_spread(rng):
    def draw(rows):
        g = rng.choice([1, 2, 10], rows, p=[0.49, 0.49, 0.02])
        return pd.DataFrame({"g": g, "y": g + g * rng.normal(size=rows)})

    bounds = fit("y ~ C(g)", draw(6000)).interval({"g": [1, 2, 10]})
    assert_allclose((bounds["upper"] - bounds["lower"]) / 2, [1.96, 3.92, 19.6], rtol=0.2)
