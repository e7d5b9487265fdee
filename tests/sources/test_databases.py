"""Queries, through each kind of connection, on real databases."""

import datetime as dt
import sqlite3
import subprocess
import sys
import traceback
import uuid
from contextlib import ExitStack, closing
from importlib import import_module

import duckdb
import numpy as np
import polars as pl
import pytest
import sqlalchemy
from numpy.testing import assert_allclose
from sqlalchemy.orm import Session

import plumbfit
from plumbfit import InputError, PlumbfitWarning, Query, fit
from plumbfit.sources.streams import database, records

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")

_rng = np.random.default_rng(0)
TABLE = pl.DataFrame(
    {
        "id": np.arange(400),
        "x": pl.Series(_rng.standard_normal(400)).scatter(range(120), None),
        "g": _rng.choice(["100%", ":b", "東京"], 400),
        "day": [dt.date(2024, 1, 1) + dt.timedelta(k % 97) for k in range(400)],
        "amount": _rng.integers(50, size=400),
        "y": _rng.standard_normal(400),
    }
)
FORMULA = "y ~ center(x) + g + day + amount"
SELECT = "select * from sales where g not like 'z%' and g != ' :z' order by id desc"


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(records, "_CELLS", 1)
    monkeypatch.setattr(database, "_FIRST_ROWS", 10)


def fill(connection, mark):
    cursor = connection.cursor()
    cursor.execute(
        "create table sales (id int, x double precision, g varchar(9), day date, "
        "amount numeric(9), y double precision)"
    )
    rows = TABLE.with_columns(pl.col("day").cast(str)).rows()
    cursor.executemany(f"insert into sales values ({', '.join([mark] * 6)})", rows)
    connection.commit()
    connection.close()


@pytest.fixture(scope="module")
def lite(tmp_path_factory):
    fill(sqlite3.connect(path := tmp_path_factory.mktemp("lite") / "a #1.db"), "?")
    return str(path)


@pytest.fixture(scope="module")
def duck(tmp_path_factory):
    with duckdb.connect(path := str(tmp_path_factory.mktemp("duck") / "a.db")) as connection:
        connection.from_arrow(TABLE.to_arrow()).create("sales")
    return path


@pytest.fixture(scope="module")
def pg(postgres):
    fill(postgres.connect(), "%s")
    return postgres


@pytest.fixture(scope="module")
def maria(mariadb):
    fill(mariadb.connect(), "%s")
    return mariadb


def engine(url, **options):
    return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, **options)


def registered(_):
    return duckdb.connect().register("sales", TABLE.to_arrow())


CONNECTIONS = {
    "sqlite3": ("lite", sqlite3.connect),
    "SQLite path": ("lite", str),
    "SQLite URL": ("lite", "sqlite:///{}".format),
    "SQLite ADBC": ("lite", lambda path: import_module("adbc_driver_sqlite.dbapi").connect(path)),
    "DuckDB": ("lite", registered),
    "DuckDB path": ("duck", str),
    "psycopg": ("pg", lambda server: server.connect()),
    "psycopg in a transaction": ("pg", lambda server: server.connect(autocommit=False)),
    "psycopg with dicts": (
        "pg",
        lambda s: s.connect(row_factory=import_module("psycopg.rows").dict_row),
    ),
    "psycopg2": ("pg", lambda server: import_module("psycopg2").connect(server.url)),
    "ADBC": ("pg", lambda s: import_module("adbc_driver_postgresql.dbapi").connect(s.url)),
    "PostgreSQL URL": ("pg", lambda server: server.url.replace("postgresql:", "postgres:")),
    "engine": ("pg", lambda server: engine(server.url, isolation_level="AUTOCOMMIT")),
    "engine's connection": ("pg", lambda server: engine(server.url).connect()),
    "engine's raw connection": ("pg", lambda server: engine(server.url).raw_connection()),
    "session": ("pg", lambda server: Session(engine(server.url))),
    "PyMySQL": ("maria", lambda server: server.connect()),
    "MariaDB URL": ("maria", lambda server: server.url),
}


@pytest.fixture(params=CONNECTIONS)
def connection(request):
    fixture, connect = CONNECTIONS[request.param]
    opened = connect(request.getfixturevalue(fixture))
    with ExitStack() as stack:
        yield stack.enter_context(closing(opened)) if hasattr(opened, "close") else opened


def test_a_query_is_the_table_in_memory(connection):
    query = Query(SELECT, connection)
    model, right = fit(FORMULA, query, cov="HC3"), fit(FORMULA, TABLE, cov="HC3")
    assert (model.terms, model.n) == (right.terms, right.n)
    assert_allclose([model.coef, model.se], [right.coef, right.se], rtol=1e-9)
    assert_allclose(right.predict(query), right.predict(TABLE)[::-1], rtol=1e-12)
    ours, theirs = (plumbfit.fit_groups("y ~ x", data, "g") for data in (query, TABLE))
    assert_allclose(ours["x"], theirs["x"], rtol=1e-10)
    with pytest.raises(InputError, match="no rows"):
        fit("y ~ x + g", Query("select * from sales where id < 0", connection))
    with pytest.raises(InputError, match=r"The query failed: .*nowhere"):
        fit(FORMULA, Query("select * from nowhere", connection))


def test_a_query_runs_once_for_all_the_passes_of_a_call():
    with closing(sqlite3.connect(":memory:")) as connection:
        given = []
        connection.create_function("fresh", 0, lambda: given.append(len(given) ** 0.5) or given[-1])
        rows = "with recursive t(k) as (select 1 union all select k + 1 from t where k < 300) "
        query = Query(rows + "select fresh() as x, k % 7 as y from t", connection)
        for call in (1, 2):
            model = fit("y ~ scale(x)", query, cov="HC3")
            assert len(given) == 300 * call
            seen = {"x": given[-300:], "y": np.arange(1, 301) % 7}
            assert_allclose(model.se, fit("y ~ scale(x)", seen, cov="HC3").se)


def test_cursors_keep_the_rows_on_the_server(pg, maria):
    with pg.connect() as connection:
        sql = "select count(*) as y from pg_cursors where name like 'plumbfit%'"
        assert fit("y ~ 1", Query(sql, connection)).coef == [1]
        assert connection.execute(sql).fetchall() == [(0,)]
    with maria.connect() as connection:
        assert "SS" in type(database._cursor(connection, {"pymysql"})).__name__


def test_parameters_and_statements(pg, lite):
    sales = sqlalchemy.table("sales", *map(sqlalchemy.column, ("id", "y")))
    statement = sqlalchemy.select(sales).where(sales.c.id < 50)
    text = sqlalchemy.text("select * from sales where id < :most")
    for query in (
        Query("select * from sales where id < ?", lite, [50]),
        Query("select * from sales where id < %(most)s", pg.url, {"most": 50}),
        Query(statement, engine(pg.url)),
        Query(statement, engine(pg.url, isolation_level="AUTOCOMMIT")),
        Query(statement, sqlalchemy.make_url(pg.url)),
        Query(text, Session(engine(sqlalchemy.URL.create("sqlite", database=lite))), {"most": 50}),
    ):
        assert fit("y ~ id", query).params == pytest.approx(fit("y ~ id", TABLE[:50]).params)


@pytest.mark.parametrize("connection", ["psycopg", "psycopg2", "ADBC"], indirect=True)
def test_postgresqls_types(connection):
    sql = """select k, k % 5 + 0.25 * k as y, 1e-45 * k as tiny, 1e19 + k % 2 as big,
        timestamptz '2024-03-31 00:00+00' + k * interval '1 hour' as t, k % 3 = 0 as flag,
        k * interval '1 day' as span, md5((k % 2)::text)::uuid::text as u, gen_random_uuid() as w,
        json_build_object('a', k) as j, array[k] as a, 'x'::bytea as b, 1 as twice, 2 as twice
        from generate_series(1, 150) as k"""
    k = np.arange(1, 151)
    slope = np.polyfit(k, k % 5 + 0.25 * k, 1)[0]
    query = Query(sql, connection)
    for term, scale in {"tiny": 1e45, "t": 24, "span": 1}.items():
        assert fit(f"y ~ {term}", query).coef[1] == pytest.approx(slope * scale)
    second = uuid.UUID("cfcd208495d565ef66e7dff9f98764da")
    assert fit("y ~ C(big) + flag", query).terms[1:] == ["C(big)[T.10000000000000000001]", "flag"]
    assert fit("y ~ u", query).terms[1] == f"u[T.{second}]"
    with pytest.raises(InputError, match="more than one column"):
        fit("y ~ twice", query)


@pytest.mark.parametrize(
    "connection", ["psycopg in a transaction", "psycopg2", "engine's connection"], indirect=True
)
def test_transactions_are_left_as_they_were(connection):
    is_alchemy = isinstance(connection, sqlalchemy.Connection)
    driver = connection.connection.dbapi_connection if is_alchemy else connection
    with pytest.raises(InputError, match="nowhere"):
        fit("y ~ 1", Query("select * from nowhere", connection))
    assert fit("y ~ 1", Query(SELECT, connection)).n == 400
    assert driver.info.transaction_status == 0
    execute = connection.exec_driver_sql if is_alchemy else connection.cursor().execute
    execute("delete from sales where id < 100")
    assert [fit("y ~ 1", Query(SELECT, connection)).n for _ in range(2)] == [300, 300]
    connection.rollback()
    assert fit("y ~ 1", Query(SELECT, connection)).n == 400


@pytest.mark.parametrize("connection", ["psycopg", "ADBC"], indirect=True)
def test_types_that_drivers_give_in_their_own_ways(connection):
    sql = "select k as y, {} as v from generate_series(1, 6) as k".format
    terms = fit("y ~ v", Query(sql("md5((k % 2)::text)::uuid"), connection)).terms
    assert terms[1] == "v[T.cfcd2084-95d5-65ef-66e7-dff9f98764da]"
    for end in ("date 'infinity'", "timestamp '-infinity'"):
        with pytest.raises(InputError, match="infinit"):
            fit("y ~ v", Query(sql(f"case k when 3 then {end} else current_date end"), connection))
    if "adbc" in type(connection).__module__:
        with pytest.raises(InputError, match="Cast it to numeric"):
            fit("y ~ v", Query(sql("k::money"), connection))


def test_duckdbs_extremes():
    sql = "select k as y, {} as v from range(6) as t(k)".format
    huge = duckdb.sql(sql(f"{2**127 - 2}::hugeint + k % 2"))
    assert fit("y ~ C(v)", huge).terms[1] == f"C(v)[T.{2**127 - 1}]"
    with pytest.raises(InputError, match="infinite date"):
        fit("y ~ v", duckdb.sql(sql("if(k = 3, date 'infinity', date '2024-01-01')")))


def test_a_column_whose_type_changes_late(lite):
    late = "case id when 399 then {} when 398 then '' else id end"
    table = TABLE.with_columns(v=pl.Series([*range(398), None, 0.5], dtype=pl.Float64))
    query = Query(f"select y, {late.format(0.5)} as v from sales", lite)
    assert fit("y ~ v", query).params == pytest.approx(fit("y ~ v", table).params)
    with pytest.raises(InputError, match="'oops'"):
        fit("y ~ v", Query(f"select y, {late.format(repr('oops'))} as v from sales", lite))


@pytest.mark.parametrize(
    "sql",
    [
        "select id, avg(y) as y from sales group by id",
        "select distinct id, y from sales -- order by id",
        "select a.id, a.y from sales a, sales b where a.id = b.id",
        "select id, y from (select * from sales) a, (select 1) b",
        "with t as (select id, y from sales union select id, y from sales) select * from t",
        "select id, y, coalesce(lag(y) over (order by y), 0) from sales",
        "select id, y from sales where id in (select id from sales order by y)",
        "select id, y, 'order by' from sales join (select id from sales order by id) using (id)",
    ],
)
def test_a_result_for_each_row_needs_an_order(lite, sql):
    model = fit("y ~ id", Query(sql, lite))
    with pytest.raises(InputError, match="ORDER BY"):
        model.predict(Query(sql, lite))
    with pytest.raises(InputError, match="ORDER BY"):
        fit("y ~ id", Query(sql, lite), weights=np.ones(400))
    assert_allclose(model.predict(Query(f"{sql}\norder by 1", lite)), model.predict(TABLE))


@pytest.mark.parametrize(
    "sql",
    [
        "select id, y as sample, g as over from sales as sample",
        "select id from sales limit 0, 400",
        "select g is distinct from 'a', id, (select count(distinct g) from sales) from sales",
        "select id from sales where id < 9 union all select id from sales where id >= 9",
        "select id from (select id from sales group by id order by id) where id < 400",
    ],
)
def test_what_only_looks_like_shuffling(lite, sql):
    model = fit("y ~ id", TABLE)
    assert_allclose(model.predict(Query(sql, lite)), model.predict(TABLE))


def test_a_picture_needs_no_order(lite):
    from plumbfit.views.sample import Sample

    query = Query("select a.id, a.y from sales a join sales b using (id)", lite)
    model = fit("y ~ id", query)
    assert_allclose(np.sort(Sample.of(model, query).residuals), np.sort(model.residuals(TABLE)))
    weighted = fit("y ~ id", query, weights="id + 1")
    with pytest.raises(InputError, match="ORDER BY"):
        Sample.of(weighted, query, weights=np.ones(400))


def test_a_plain_scan_keeps_its_order_except_on_a_server(lite, pg):
    model = fit("y ~ id", Query("select * from sales", pg.url))
    assert_allclose(model.predict(Query("select * from sales", lite)), model.predict(TABLE))
    with pytest.warns(PlumbfitWarning, match="ORDER BY"):
        model.predict(Query("select * from sales", pg.url))


def test_slips(lite, tmp_path):
    for query, problem in [
        (Query(SELECT, tmp_path / "typo.db"), "neither a file"),
        (Query(SELECT, 3), "connection must be"),
        (Query(3, lite), "sql must be text"),
        (Query("delete from sales", lite), "readonly"),
        (Query("pragma optimize(0)", lite), "no table|no column"),
    ]:
        with pytest.raises(InputError, match=problem):
            fit("y ~ x", query)
    assert not list(tmp_path.iterdir())


def test_a_password_is_in_no_message(monkeypatch):
    def connect(*arguments, **options):  # a driver that repeats all it was told
        raise ValueError(f"cannot use {arguments} and {options}")

    monkeypatch.setattr("psycopg.connect", connect)
    nowhere = "/db?sslmode=prefer"
    secret = "hunter2".upper()
    for data in (
        Query(SELECT, f"postgresql://me:{secret}@{nowhere}"),
        Query(SELECT, f"postgresql://me@{nowhere}&password={secret}"),
        Query(SELECT, f"postgresql://me:a@{secret}@{nowhere}"),
        Query(SELECT, f"postgresql://me:a/{secret}@:x{nowhere}"),
        Query(SELECT, f"nothing://me:{secret}@{nowhere}"),
        Query(SELECT, f"host=here password={secret}"),
        Query(f"select * from [password={secret}]", sqlite3.connect(":memory:")),
        Query(f"postgresql://me:{secret}@{nowhere}", SELECT),
        f"postgresql://me:{secret}@{nowhere}",
    ):
        with pytest.raises(InputError) as caught:
            fit("y ~ x", data)
        assert secret not in "".join(traceback.format_exception(caught.value))
        assert isinstance(data, str) or secret not in repr(data)


def run(*arguments, **options):
    command = [sys.executable, "-m", "plumbfit", *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, encoding="utf-8", errors="replace", **options
    )


def test_the_command(pg, lite, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PLUMBFIT_DATABASE", pg.url.replace("@", ":HUNTER2@"))
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    done = run("fit", FORMULA, "--query", SELECT, "--save", "m.json")
    assert done.returncode == 0, done.stderr
    assert "HUNTER2" not in done.stdout + done.stderr + (tmp_path / "m.json").read_text("utf-8")
    model = plumbfit.load("m.json")
    assert model.params == pytest.approx(fit(FORMULA, TABLE).params)
    sql = "select *, '=1+1' as note from sales"
    scored = run("predict", "m.json", "--query", sql, "--database", lite).stdout
    scored = pl.read_csv(scored.encode(), infer_schema_length=None)
    assert (scored["g"].equals(TABLE["g"]), set(scored["note"])) == (True, {"'=1+1"})
    assert_allclose(scored["predicted_y"], model.predict(TABLE))


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ([], "either FILE"),
        (["--database", "DB"], "either FILE"),
        (["--query", SELECT], "needs --database"),
        (["a.csv", "--query", SELECT, "--database", "DB"], "FILE does not apply"),
        (["--query", SELECT, "--database", "DB", "--sheet", "a"], "--sheet does not apply"),
        (["--query", SELECT, "--database", "DB", "--save", "DB"], "is an input"),
        (["postgresql://me:HUNTER2@/db", "--save", "m.json"], "***"),
    ],
)
def test_the_commands_slips(lite, arguments, problem):
    from typer.testing import CliRunner

    from plumbfit.cli.main import app

    result = CliRunner().invoke(
        app, ["fit", "y ~ x", *(lite if a == "DB" else a for a in arguments)]
    )
    assert (result.exit_code, problem in result.stderr) == (2, True)
    assert "HUNTER2" not in result.stderr


@pytest.mark.parametrize("before", [[], ["show", "m.json"]])
def test_a_stray_url_is_not_echoed(before):
    done = run(*before, "postgresql://me:HUNTER2@/db")
    assert (done.returncode, "me:***@" in done.stderr, "HUNTER2" in done.stderr) == (2, True, False)


def test_a_signal_stops_a_query_of_sqlites(lite):
    endless = "with recursive t(y) as (select 1 union all select y from t) select sum(y) y from t"
    program = f"""import signal, plumbfit, plumbfit.sources.streams.database as database
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.2)
database.QueryPart(plumbfit.Query({endless!r}, {lite!r}))"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert b"interrupt" in done.stderr.lower()
