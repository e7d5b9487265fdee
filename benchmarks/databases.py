"""A query on PostgreSQL, against only fetching its rows."""

import inspect
import os
import sys
from contextlib import closing, contextmanager
from functools import partial
from importlib import import_module

import polars as pl

import plumbfit
from benchmarks.engine import process
from benchmarks.harness import Limit, Race, close, group

ROWS = int(os.environ.get("QUERY_ROWS", 5_000_000))
NAMES = [f"x{j}" for j in range(10)]
FORMULA = "y ~ " + " + ".join(NAMES)
PEAK = """
import sys, importlib, plumbfit
connection = importlib.import_module(sys.argv[1]).connect(sys.argv[2])
plumbfit.fit(sys.argv[3], plumbfit.Query(sys.argv[4], connection))
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


def fetch_tuples(connection):
    with connection.cursor("rows") as cursor:
        cursor.execute("select * from rows")
        return sum(map(len, iter(partial(cursor.fetchmany, 50_000), [])))


def fetch_arrow(connection):
    with connection.cursor() as cursor:
        cursor.execute("select * from rows")
        return sum(map(len, cursor.fetch_record_batch()))


DRIVERS = {"psycopg": fetch_tuples, "adbc_driver_postgresql.dbapi": fetch_arrow}


def coefficients(connection):
    return plumbfit.fit(FORMULA, plumbfit.Query("select * from rows", connection)).coef


def fit_in_memory(url):
    with import_module("adbc_driver_postgresql.dbapi").connect(url) as connection:
        return plumbfit.fit(FORMULA, pl.read_database("select * from rows", connection)).coef


@group
def databases():
    from tests.servers import postgres

    with contextmanager(inspect.unwrap(postgres))() as server:
        with server.connect() as connection:
            columns = ", ".join(f"random() as {name}" for name in NAMES)
            connection.execute(
                f"create unlogged table rows as select *, x0 - x1 + random() as y from "
                f"(select {columns} from generate_series(1, {ROWS}) offset 0) as features"
            )
        right = fit_in_memory(server.url)
        for driver, fetch in DRIVERS.items():
            name = f"{driver.partition('_')[0]}, {ROWS:,}×10"
            with closing(import_module(driver).connect(server.url)) as connection:
                yield Race(
                    name,
                    partial(coefficients, connection),
                    {"fetching alone": partial(fetch, connection)},
                    round(1 / 1.3, 2),
                    lambda ours, rows: rows == ROWS and close(1e-14)(ours, right),
                )
            peak = partial(process, sys.executable, "-c", PEAK, driver, server.url, FORMULA)
            fifth, whole = (float(peak(f"select * from rows limit {n}")) for n in (ROWS // 5, ROWS))
            yield Limit(f"{name}: peak memory, over that of a fifth", whole / fifth, "x", 1.2)
