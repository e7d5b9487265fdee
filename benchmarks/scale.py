"""Files and Dask."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import plumbfit
from benchmarks.engine import process
from benchmarks.harness import Limit, Race, group, problem, table_of

SCANS = {"parquet": pl.scan_parquet, "csv": pl.scan_csv}
MEASURE = """
import sys, time, plumbfit
plumbfit.fit("y ~ x", {"y": [1, 2, 4], "x": [1, 2, 3]})
times = []
for _ in range(2):
    started = time.perf_counter()
    plumbfit.fit("y ~ " + " + ".join(f"x{j}" for j in range(10)), sys.argv[1]).se
    times.append(time.perf_counter() - started)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(min(times), peak.split()[1])
"""


def with_errors(formula, data, **options):
    model = plumbfit.fit(formula, data, **options)
    return np.r_[model.coef[1:], model.se[1:]]


def polars_ds_report(query, names):
    import polars_ds

    report = (
        query.select(polars_ds.lin_reg_report(*names, target="y", add_bias=True).alias("r"))
        .collect()
        .unnest("r")
    )
    return np.r_[report["beta"][:-1], report["std_err"][:-1]]


def hdfe_stream(formula, path, folder):
    from hdfe_stream import feols_stream

    model = feols_stream(formula, str(path), workdir=folder, vcov="iid", verbose=False)
    return np.r_[model.beta, model.se].reshape(2, -1)[:, 1:]


def scan_only(query):
    return sum(len(frame) for frame in query.collect_batches())


@group
def files():
    columns, formula = table_of(*problem(3_000_000, 10))
    table = pl.DataFrame(columns)
    with tempfile.TemporaryDirectory() as folder:
        for kind, scan in SCANS.items():
            path, longer = Path(folder, f"data.{kind}"), Path(folder, f"longer.{kind}")
            getattr(table, f"write_{kind}")(path)
            ours, name = partial(with_errors, formula, path), f"{kind}, 3,000,000×10"
            yield Race(
                name,
                ours,
                {"Polars' scan alone": partial(scan_only, scan(path))},
                round(1 / 1.3, 2),
                lambda _, rows: rows == len(table),
            )
            yield Race(
                name,
                ours,
                {"polars-ds": partial(polars_ds_report, scan(path), table.columns[:-1])},
                1.4,
            )
            if kind == "parquet":
                yield Race(
                    name, ours, {"hdfe-stream": partial(hdfe_stream, formula, path, folder)}, 10
                )
            getattr(pl.concat([table.lazy()] * 10), f"sink_{kind}")(longer)
            (seconds, memory), (long_seconds, long_memory) = (
                map(float, process(sys.executable, "-c", MEASURE, str(file)).split())
                for file in (path, longer)
            )
            yield Limit(f"{kind}, 30,000,000×10", long_seconds, "s")
            yield Limit("Ten times the rows: time", long_seconds / seconds, "x", 11)
            yield Limit("Ten times the rows: peak memory", long_memory / memory, "x", 1.2)
            yield Limit("That peak, for the whole process", long_memory / 1024, "MB", 700)
            longer.unlink()


@group
def cluster():
    import dask.array as da
    from distributed import Client, wait

    X, y = problem(4_000_000, 20)
    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
    ):
        design = da.from_array(np.c_[np.ones(len(y)), X], (250_000, -1)).persist()
        features, target = design[:, 1:].persist(), da.from_array(y, 250_000).persist()
        wait([design, features, target])
        peers = {"dask.array.linalg.lstsq": lambda: da.linalg.lstsq(design, target)[0].compute()}
        yield Race(
            "4,000,000×20 on two workers", lambda: plumbfit.fit_arrays(features, target).coef, peers
        )
