"""Text as people save it, and how time grows with the shape of the input."""

import gzip
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import plumbfit
from benchmarks.engine import process
from benchmarks.harness import Limit, Race, group, problem, table_of, take_turn
from benchmarks.scale import MEASURE

TOWNS = ["Besançon", "Málaga", "München", "Orléans"]
SPELLINGS = {  # how each is written, and what Polars must be told to read it
    "decimal commas": (
        lambda table: table.write_csv(separator=";", decimal_comma=True).encode(),
        {"separator": ";", "decimal_comma": True},
    ),
    "Windows-1252": (lambda table: table.write_csv().encode("cp1252"), {"encoding": "cp1252"}),
    "gzip": (lambda table: gzip.compress(table.write_csv().encode(), 1), {}),
}


def coefficients(formula, data):
    return plumbfit.fit(formula, data).coef


def read_whole(formula, path, options):
    return coefficients(formula, pl.read_csv(path, **options))


@group
def spellings():
    columns, formula = table_of(*problem(1_000_000, 10))
    table = pl.DataFrame(columns | {"town": np.resize(TOWNS, 1_000_000)})
    with tempfile.TemporaryDirectory() as folder:
        for name, (write, options) in SPELLINGS.items():
            path, longer = Path(folder, "data.csv"), Path(folder, "longer.csv")
            path.write_bytes(write(table))
            peers = {"Polars, whole": partial(read_whole, formula, path, options)}
            yield Race(f"1,000,000×10, {name}", partial(coefficients, formula, path), peers, 0.7)
            longer.write_bytes(write(pl.concat([table] * 4)))
            short, long = (
                float(process(sys.executable, "-c", MEASURE, str(file)).split()[1])
                for file in (path, longer)
            )
            yield Limit("Four times the rows: peak memory", long / short, "x", 1.3)


def empty_at_first(folder, columns):
    """A file whose columns each start at a later row, so that its head says nothing of them."""
    X, y = problem(20_000, columns)
    X[np.arange(20_000)[:, None] < np.linspace(5_000, 15_000, columns)] = np.nan
    table, formula = table_of(X, y)
    pl.DataFrame(table, nan_to_null=True).write_csv(path := folder / "empty.csv")
    return partial(plumbfit.fit, formula, path)


def many_files(folder, files):
    table, formula = table_of(*problem(500, 5))
    for k in range(files):
        pl.DataFrame(table).write_csv(folder / f"{k:04}.csv")
    return partial(plumbfit.fit, formula, folder)


def parts_with_new_labels(parts, labels_a_part):
    table, formula = table_of(*problem(2_000, 3))
    labels = np.arange(2_000) % labels_a_part
    return formula, [pl.DataFrame(table | {"g": labels + k * labels_a_part}) for k in range(parts)]


def new_levels(_, levels):
    formula, parts = parts_with_new_labels(levels // 2, 2)
    return partial(plumbfit.fit, f"{formula} + C(g)", parts)


def new_clusters(_, clusters):
    formula, parts = parts_with_new_labels(clusters // 200, 200)
    return partial(plumbfit.fit, formula, parts, cov=plumbfit.Cluster("g"))


def new_groups(_, groups):
    return partial(plumbfit.fit_groups, *parts_with_new_labels(groups // 200, 200), "g")


@group
def growth():
    for name, case, size in [
        ("columns that start empty", empty_at_first, 20),
        ("files", many_files, 50),
        ("levels, new in each part", new_levels, 40),
        ("clusters, new in each part", new_clusters, 10_000),
        ("groups, new in each part", new_groups, 10_000),
    ]:
        seconds = []
        for count in (size, 10 * size):
            with tempfile.TemporaryDirectory() as folder:
                call = case(Path(folder), count)
                call()  # may compile
                seconds.append(take_turn(call, 1)[1])
        yield Limit(f"From {size:,} to {10 * size:,} {name}", seconds[1] / seconds[0], "x", 12)
