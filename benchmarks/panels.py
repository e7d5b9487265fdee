"""Absorbed effects, on synthetic panels of workers and firms."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import plumbfit
from benchmarks.engine import process
from benchmarks.harness import ROUNDS, Limit, Race, close, group, take_turn

ROWS = int(os.environ.get("PANEL_ROWS", "1000000"))  # fewer, to try the benchmarks out
GRAPHS = "random", "chain", "mobility"
EFFECTS = "worker", "worker + firm", "worker + firm + year"
YEARS, WORKERS_A_FIRM = 10, 23
PEAK = """
import sys, plumbfit
plumbfit.fit(sys.argv[1], sys.argv[2]).se
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


def firms_of(graph, workers, firms, rng):
    """A firm for each worker's each year.

    "random" is well connected, and "chain" is one long ring. In "mobility", the firms' sizes are
    skewed, and one worker in twenty moves each year, mostly to a firm nearby.
    """
    if graph == "random":
        return rng.integers(firms, size=workers * YEARS)
    if graph == "chain":
        return np.arange(workers * YEARS) % firms
    moves = 0.002 * rng.standard_t(3, (workers, YEARS)) * (rng.random((workers, YEARS)) < 0.05)
    positions = (moves.cumsum(axis=1) + rng.random((workers, 1))).ravel() % 1
    ends = np.cumsum(0.2 + rng.pareto(1.5, firms))
    return np.searchsorted(ends, positions * ends[-1])


def panel(graph, rows, columns=3):
    rng, workers = np.random.default_rng(0), rows // YEARS
    firms = max(workers // WORKERS_A_FIRM, 2)
    worker, year = np.divmod(np.arange(workers * YEARS), YEARS)
    firm = firms_of(graph, workers, firms, rng)
    effects = rng.normal(size=workers)[worker] + rng.normal(size=firms)[firm] + year / 10
    X = {f"x{j}": effects / 2 + rng.normal(size=len(year)) for j in range(columns)}
    y = sum(j * x for j, x in enumerate(X.values(), 1)) + effects + rng.normal(size=len(year))
    return pl.DataFrame({"y": y, **X, "worker": worker, "firm": firm, "year": year})


def formula_of(effects, columns=3):
    return f"y ~ {' + '.join(f'x{j}' for j in range(columns))} | {effects}"


def ours(formula, data, cluster=None, **options):
    cov = plumbfit.Cluster(cluster) if cluster else "classical"
    model = plumbfit.fit(formula, data, cov=cov, **options)
    return np.array([model.coef, model.se])


def fereg(formula, data, cluster=None):
    import fereg

    model = fereg.feols(formula, data, vcov={"CRV1": cluster} if cluster else "iid")
    return np.array([model.coef(), model.se()])


def hdfe_stream(formula, path, folder):
    from hdfe_stream import feols_stream

    model = feols_stream(formula, str(path), workdir=folder, vcov="iid", verbose=False)
    return np.array([model.beta, model.se])


def agree(mine, theirs):
    """The errors differ a little where a peer does not count the connected parts."""
    return close(1e-7)(mine[0], theirs[0]) and close(1e-3)(mine[1], theirs[1])


def races(note="", columns=3, cluster=None, text=False):
    for graph in GRAPHS:
        data = panel(graph, ROWS, columns)
        if text:
            data = data.with_columns(
                worker=pl.format("w{}", "worker"), firm=pl.format("f{}", "firm")
            )
        for effects in EFFECTS[graph != "random" :]:
            case = formula_of(effects, columns), data, cluster
            name, target = f"{graph}, {effects}{note}", 2 if effects == "worker" else 1.5
            yield Race(name, partial(ours, *case), {"fereg": partial(fereg, *case)}, target, agree)


@group
def panels():
    yield from races()


@group
def panel_variants():
    yield from races(", clustered", cluster="worker")
    yield from races(", text ids", text=True)
    yield from races(", 20 columns", columns=20)


@group
def panel_growth():
    for graph in GRAPHS:
        tables = panel(graph, ROWS), panel(graph, 10 * ROWS)
        for effects in EFFECTS[graph != "random" :]:
            ours(formula := formula_of(effects), tables[0])  # may compile
            calls = (partial(ours, formula, data) for data in tables)
            few, many = (min(take_turn(call)[1] for _ in range(ROUNDS)) for call in calls)
            yield Limit(f"{graph}, {effects}: ten times the rows", many / few, "x the time", 13)


@group
def panel_files():
    from distributed import Client, LocalCluster

    formula = formula_of(EFFECTS[-1])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "panel.parquet")
        panel("mobility", 30 * ROWS).write_parquet(path)
        mine, peer = partial(ours, formula, path), partial(hdfe_stream, formula, path, folder)
        name = f"Parquet, {30 * ROWS:,} rows"
        yield Race(name, mine, {"hdfe-stream": peer}, 3, agree, rounds=2)
        peak = float(process(sys.executable, "-c", PEAK, formula, str(path))) / 2**20
        yield Limit(f"{name}: peak memory", peak, "GB", 4)

        path.unlink()
        for part, rows in enumerate(panel("mobility", ROWS).iter_slices(ROWS // 4)):
            rows.write_parquet(Path(folder, f"part{part}.parquet"))
        files = formula, str(Path(folder, "part*.parquet")), "worker"
        settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster) as client:
            gap = np.abs(ours(*files, client=client) / ours(*files) - 1).max()
        yield Limit("Two workers on Dask: difference from one process", gap, "", 1e-12)
