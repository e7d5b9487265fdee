"""Score a Polars table with a model's expression, in each engine that can run one."""

import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime

import numpy as np
import polars as pl
import pytest

ENGINES = ["polars", "duckdb", "sqlite", "postgres", "mariadb"]

_TYPES = {
    pl.Float64: "double precision",
    pl.Float32: "float4",
    pl.Int64: "bigint",
    pl.Boolean: "boolean",
    pl.String: "text",
    pl.Date: "date",
}


class Engine:
    """Sessions are in a zone far from UTC, on which no score may depend."""

    def __init__(self, name, server=None):
        self.name, self.server = name, server

    def scores(self, model, table, **options):
        if self.name == "polars":
            return table.select(model.to_polars(**options)).to_series().to_numpy()
        query = f"SELECT {model.to_sql(self.name, **options)} FROM t ORDER BY row_index"
        table = table.with_columns(row_index=pl.int_range(pl.len()))
        with closing(self._connect()) as connection:
            cursor = connection if self.name == "duckdb" else connection.cursor()
            self._load(cursor, table)
            cursor.execute(query)
            values = [value for (value,) in cursor.fetchall()]
        assert {type(value) for value in values} <= {float, type(None)}
        return np.array(values, float)

    def _connect(self):
        if self.server:
            return self.server.connect()
        import duckdb

        return duckdb.connect() if self.name == "duckdb" else sqlite3.connect(":memory:")

    def _load(self, cursor, table):
        if self.name != "sqlite":
            zone = "time_zone = '+09:00'" if self.name == "mariadb" else "timezone = 'Asia/Tokyo'"
            cursor.execute(f"SET {zone}")
        if self.name == "duckdb":
            cursor.register("t", table.to_arrow())
            return
        quote = "`" if self.name == "mariadb" else '"'
        columns = (
            f"{quote}{name.replace(quote, 2 * quote)}{quote} {self._type(dtype)}"
            for name, dtype in table.schema.items()
        )
        cursor.execute(f"CREATE TEMPORARY TABLE t ({', '.join(columns)})")
        marks = ", ".join(["?" if self.name == "sqlite" else "%s"] * table.width)
        rows = [list(map(self._cell, row)) for row in table.rows()]
        cursor.executemany(f"INSERT INTO t VALUES ({marks})", rows)

    def _type(self, dtype):
        if dtype == pl.Duration:
            return "time(6)" if self.name == "mariadb" else "interval"
        if dtype == pl.Datetime:
            stamp = "timestamptz" if dtype.time_zone else "timestamp"
            return "datetime(6)" if self.name == "mariadb" else stamp
        ignores_case = self.name == "sqlite" and dtype == pl.String  # as MariaDB does by default
        return "text COLLATE NOCASE" if ignores_case else _TYPES[dtype]

    def _cell(self, value):
        if self.name == "sqlite" and isinstance(value, date):
            return str(value)
        if self.name == "mariadb" and isinstance(value, datetime) and value.tzinfo:
            return value.astimezone(UTC)
        return None if self.name == "mariadb" and value != value else value


@pytest.fixture(params=ENGINES)
def engine(request):
    on_server = request.param in ("postgres", "mariadb")
    return Engine(request.param, request.getfixturevalue(request.param) if on_server else None)
