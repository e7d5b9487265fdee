"""Cases drawn at random, to which nothing was tuned. SWEEP_SEED and SWEEP_CASES choose them."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
from scipy import sparse
from sklearn import linear_model

import plumbfit
from benchmarks import many
from benchmarks.engine import array_peers
from benchmarks.harness import Race, close, group, table_of
from plumbfit import sklearn as ours

MEAN_TARGET, LEAST_TARGET = 3, 0.8
WORST_SHOWN = 5

MOST_CELLS = 30_000_000
MOST_WORK = 3e10  # in multiplications, or their equal in time: about half a second of a peer's
WORK_A_CELL = 200  # reading and copying it
ROWS_A_GROUP = 200


@dataclass(frozen=True)
class Case:
    name: str
    rows: int
    columns: int
    targets: int
    dtype: str
    density: float
    weighted: bool

    def __str__(self):
        notes = {
            f"{self.targets} targets": self.targets > 1,
            self.dtype: self.dtype != "float64",
            f"sparse ({self.density:.1%})": self.density < 1,
            "weighted": self.weighted,
        }
        shape = f"{self.name} {self.rows:,}×{self.columns:,}"
        return ", ".join([shape, *(note for note, applies in notes.items() if applies)])

    def data(self, rng):
        """X, y and the weights. At most 20 columns matter, so that a lasso has some to find."""
        shape = self.rows, self.columns
        normal = partial(rng.standard_normal, dtype=self.dtype)
        if self.density < 1:
            X = sparse.random_array(
                shape,
                density=self.density,
                format="csr",
                dtype=self.dtype,
                rng=rng,
                data_sampler=normal,
            )
        else:
            X = normal(shape)
        coef = normal((self.columns, self.targets))
        coef[20:] = 0.0
        y = X @ coef + 1 + normal((self.rows, self.targets))
        weights = rng.uniform(0.5, 2, self.rows).astype(self.dtype) if self.weighted else None
        return X, y if self.targets > 1 else y[:, 0], weights

    def tolerance(self, float64=1e-6):
        """What the peers can reach: they compute in float32, and iterate on sparse columns."""
        return max(float64, 1e-2 if self.dtype == "float32" or self.density < 1 else 0.0)


def same_predictions(X, tolerance):
    """For intercepts above coefficients, which need not be unique. NaN is a column left out."""
    some = X[:1000]

    def agrees(*answers):
        return close(tolerance)(*(coef[0] + some @ np.nan_to_num(coef[1:]) for coef in answers))

    return agrees


def estimated(estimator, X, y, weights):
    estimator.fit(X, y, sample_weight=weights)
    return np.vstack([estimator.intercept_, np.atleast_2d(estimator.coef_).T])


def estimator_race(case, X, y, weights, tolerance=1e-6, **params):
    mine, theirs = (
        partial(estimated, getattr(library, case.name)(**params), X, y, weights)
        for library in (ours, linear_model)
    )
    agrees = same_predictions(X, case.tolerance(tolerance))
    return Race(str(case), mine, {"scikit-learn": theirs}, agrees=agrees)


def arrays_race(case, X, y, weights):
    peers = array_peers(X, y, weights)
    kept = ["scikit-learn Ridge", *([] if sparse.issparse(X) else ["intelex", "polars-ds"])]
    return Race(
        str(case),
        lambda: plumbfit.fit_arrays(X, y, weights).coef,
        {name: peer for name, peer in peers.items() if name in kept},
        agrees=same_predictions(X, case.tolerance()),
    )


def formula_race(case, X, y, weights):
    import polars_ds

    columns, formula = table_of(X, y)
    table = pl.DataFrame(columns if weights is None else columns | {"w": weights})
    names, options = many.features_of(table), {} if weights is None else {"weights": "w"}
    if weights is None:
        theirs = polars_ds.lin_reg(*names, target="y", add_bias=True)
    else:  # its own option for weights fails on Polars 2
        root = pl.col("w").sqrt()
        scaled = [pl.col(name) * root for name in names]
        theirs = polars_ds.lin_reg(*scaled, root, target=pl.col("y") * root)
    return Race(
        str(case),
        lambda: plumbfit.fit(formula, table, **options).coef,
        {"polars-ds": lambda: np.roll(table.select(theirs).item().to_numpy(), 1)},
        agrees=close(case.tolerance()),
    )


def many_race(case, X, y, _weights, mine, theirs):
    columns, formula = table_of(X, y)
    table = pl.DataFrame(columns | {"g": np.arange(case.rows) % (case.rows // ROWS_A_GROUP)})
    peers = {"polars-ds": partial(theirs, table)}
    return Race(str(case), partial(mine, formula, table), peers, agrees=close(case.tolerance()))


@dataclass(frozen=True)
class Interface:
    """What it and its peer both take."""

    race: Callable
    cost: float  # beside a ridge fit of the same shape, for the slower of the two
    least_rows: int = 100
    most_columns: int = 5000
    wide: bool = True
    targets: bool = False
    sparse: bool = True
    weights: bool = True


iterative_race = partial(estimator_race, tolerance=2e-2)
on_a_table = partial(Interface, wide=False, sparse=False)
many_fits = partial(on_a_table, least_rows=1000, most_columns=30, weights=False)

INTERFACES = {
    "fit_arrays": Interface(arrays_race, 2, wide=False),
    "fit": on_a_table(formula_race, 4, most_columns=300),
    "fit_groups": many_fits(
        partial(many_race, mine=many.our_groups, theirs=many.polars_ds_groups), 10
    ),
    "fit_rolling": many_fits(
        partial(many_race, mine=many.our_windows, theirs=many.polars_ds_windows), 100
    ),
    "LinearRegression": Interface(estimator_race, 6, targets=True),
    "Ridge": Interface(estimator_race, 1, targets=True),
    "RidgeCV": Interface(estimator_race, 15, targets=True),
    "Lasso": Interface(partial(iterative_race, alpha=0.02), 4),
    "ElasticNet": Interface(partial(iterative_race, alpha=0.02), 4),
    "LassoCV": Interface(iterative_race, 150),
    "ElasticNetCV": Interface(iterative_race, 150),
}


def draw(rng, name):
    """A case with sizes even on a log scale, among those that are small enough."""
    interface = INTERFACES[name]

    def between(least, most):
        return np.exp(rng.uniform(np.log(least), np.log(most)))

    while True:
        rows = round(between(interface.least_rows, 1e7))
        columns = round(between(1, interface.most_columns))
        targets = round(between(2, 200)) if interface.targets and rng.random() < 0.3 else 1
        is_sparse = interface.sparse and columns >= 20 and rng.random() < 0.3
        density = between(2 / columns, 0.1) if is_sparse else 1.0
        cells = rows * (columns + targets)
        work = interface.cost * cells * (min(rows, columns) + WORK_A_CELL)
        if cells <= MOST_CELLS and work <= MOST_WORK and (interface.wide or rows >= 3 * columns):
            dtype = "float32" if rng.random() < 0.25 else "float64"
            weighted = interface.weights and rng.random() < 0.25
            return Case(name, rows, columns, targets, dtype, density, weighted)


@dataclass
class Ratio:
    """A line of the summary."""

    name: str
    ratio: float
    target: float

    def run(self):
        verdict = "met" if self.ratio >= self.target else "MISSED"
        print(f"| {self.name} | | | {self.ratio:.2f}x | {self.target:g}x, {verdict} |", flush=True)
        return True


@group
def sweep():
    seed, count = int(os.environ.get("SWEEP_SEED", "0")), int(os.environ.get("SWEEP_CASES", "60"))
    names, ratios = np.random.default_rng(seed).permutation(list(INTERFACES)), []
    for number in range(count):
        rng = np.random.default_rng([seed, number])
        case = draw(rng, str(names[number % len(names)]))
        race = INTERFACES[case.name].race(case, *case.data(rng))
        race = replace(race, target=LEAST_TARGET, rounds=2, seconds_a_turn=0.05)
        yield race
        ratios.append((race.ratio, race.name))
    mean = np.exp(np.mean(np.log([ratio for ratio, _ in ratios])))
    yield Ratio(f"Geometric mean of {count} cases, seed {seed}", mean, MEAN_TARGET)
    for ratio, name in sorted(ratios)[:WORST_SHOWN]:
        yield Ratio(f"Among the worst: {name}", ratio, LEAST_TARGET)
