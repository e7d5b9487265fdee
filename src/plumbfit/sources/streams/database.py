"""A query's rows, fetched in batches from DB-API, SQLAlchemy, ADBC or DuckDB."""

import re
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from plumbfit.errors import InputError, MissingExtraError, import_extra, warn
from plumbfit.output import without_passwords
from plumbfit.sources.options import HeldQuery, Query
from plumbfit.sources.parts import Part
from plumbfit.sources.streams.arrow import arrow_batches, stream_batches
from plumbfit.sources.streams.records import of_tuples, rows_at_once
from plumbfit.sources.streams.spool import Columns, SpooledPart

_QUOTED_OR_COMMENT = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|--[^\n]*|/\*.*?\*/""", re.DOTALL)
_SHUFFLING = re.compile(
    r"\b(join|group\s+by|select\s+distinct|union(?!\s+all\b)|intersect|pivot|tablesample)\b"
    r"|\busing\s+sample\b|\bexcept\s+(all|distinct|select|subquery)\b"
    r"|\b(in|exists)\s+subquery\b|\b(brackets|subquery)\s+over\b"
    r"|(?<!distinct )\bfrom\s+[\w.]+(\s+(?!limit\b)\w+){0,2}\s*,"
)
_SORTING = re.compile(r"\border\s+by\b")
_IN_PROCESS = ("sqlite3", "adbc_driver_sqlite", "duckdb", "_duckdb")  # which scan a table in order
_PSYCOPG, _IDLE = {"psycopg", "psycopg2"}, 0
_FIRST_ROWS = 1000


class QueryPart(SpooledPart):
    """The query runs once, so no later pass can see other rows, or another order."""

    def __init__(self, query: Query) -> None:
        self._sql, self._in_process = str(query.sql), False
        kind: type[Exception] = InputError
        try:
            with ExitStack() as stack:
                super().__init__(self._fetched(query, stack))
            return
        except (InputError, MissingExtraError) as error:
            kind, problem = type(error), str(error)
        except MemoryError:
            raise
        except Exception as error:  # each driver has its own
            cause = " ".join(str(getattr(error, "orig", None) or error).split()).rstrip(".")
            problem = f"The query failed: {cause or type(error).__name__}."
        # Outside the handler, so that the driver's own message is in no traceback.
        address = query.connection if isinstance(query.connection, str) else ""
        raise kind(without_passwords(problem, address))

    def _fetched(self, query: Query, stack: ExitStack) -> Iterator[Columns]:
        connection = outer = _connected(query, stack)
        arguments = (query.sql,) if query.parameters is None else (query.sql, query.parameters)
        if "sqlalchemy" in _libraries(connection):
            driver = connection.connection.dbapi_connection
            if not isinstance(query.sql, str):
                self._in_process = connection.dialect.name in ("sqlite", "duckdb")
                # SQLAlchemy's cursor on a PostgreSQL server can live only in a transaction.
                options = {"stream_results": getattr(driver, "autocommit", False) is not True}
                result = connection.execute(*arguments, execution_options=options)
                return _tuples(stack.enter_context(result))
            connection = driver
        elif not isinstance(query.sql, str):
            raise InputError(
                f"sql must be text, not a {type(query.sql).__name__}: Query(sql, connection)."
            )
        libraries = _libraries(connection)
        self._in_process = not libraries.isdisjoint(_IN_PROCESS)
        # A cursor of DuckDB's is another connection, which lacks this one's temporary tables.
        if libraries & {"duckdb", "_duckdb"}:
            relation = connection.sql(query.sql, params=query.parameters)
            return arrow_batches(_require_rows(relation))
        if libraries & _PSYCOPG and connection.info.transaction_status == _IDLE:
            # The query's own transaction would keep its locks or, if it fails, block the next.
            stack.callback(_quietly, connection.rollback)
        cursor = _cursor(connection, libraries)
        stack.callback(_quietly, cursor.close)
        if isinstance(query.connection, str) and outer is not connection:
            stack.enter_context(_hanging_up(outer))
        cursor.execute(*arguments)
        if "adbc_driver_manager" in libraries:
            import_extra("pyarrow", "database")  # Polars cannot tell NUMERIC from text
            return arrow_batches(cursor.fetch_arrow())
        return _tuples(cursor)

    def has_fixed_order(self) -> bool:
        return _has_fixed_order(self._sql, self._in_process)


def query_part(query: Query) -> Part:
    if not isinstance(query, HeldQuery):
        return QueryPart(query)
    query.part = query.part or QueryPart(query)
    return query.part


class RelationPart(SpooledPart):
    """A relation of DuckDB's, which is a query too."""

    def __init__(self, relation: Any) -> None:
        self._relation = relation
        super().__init__(stream_batches(relation))

    def has_fixed_order(self) -> bool:
        return _has_fixed_order(self._relation.sql_query(), in_process=True)


def _has_fixed_order(sql: str, in_process: bool) -> bool:
    """It warns of a plain scan on a server, which as a rule keeps its order, but need not."""
    outer = _QUOTED_OR_COMMENT.sub(_stand_in, sql).lower()
    while outer != (shorter := re.sub(r"\(([^()]*)\)", _summary, outer)):
        outer = shorter
    if _SORTING.search(outer):
        return True
    if _SHUFFLING.search(outer):
        return False
    if not in_process:
        warn(
            "The rows' order matters here, but the query has no ORDER BY, so the server may give "
            "them in another order each time. Sort them by a unique key."
        )
    return True


def _stand_in(quoted_or_comment: re.Match[str]) -> str:
    return " " if quoted_or_comment[0][0] in "-/" else " name "


def _summary(brackets: re.Match[str]) -> str:
    """What innermost brackets hold, in words that `_SHUFFLING` knows."""
    inner = brackets[1]
    word = " subquery " if re.search(r"\b(select|subquery)\b", inner) else " brackets "
    return f"{word} join " if _SHUFFLING.search(inner) and not _SORTING.search(inner) else word


def _libraries(value: object) -> set[str]:
    return {kind.__module__.partition(".")[0] for kind in type(value).__mro__}


def _connected(query: Query, stack: ExitStack) -> Any:
    """SQLAlchemy's or DB-API's connection. The stack closes only what is opened here."""
    connection: Any = query.connection
    if query.file:
        return stack.enter_context(closing(_opened(query.file)))
    if isinstance(connection, str):
        sqlalchemy = import_extra("sqlalchemy", "database")
        try:
            connection = sqlalchemy.create_engine(re.sub("^postgres:", "postgresql:", connection))
        except ImportError as error:
            raise MissingExtraError(
                f"This database needs the driver {error.name}. Install it, or name another in "
                "the URL, as in postgresql+psycopg:// or mysql+pymysql://."
            ) from None
        stack.callback(connection.dispose)
    if "sqlalchemy" in _libraries(connection):
        from sqlalchemy import Connection, Engine, PoolProxiedConnection

        if isinstance(connection, Engine):
            return stack.enter_context(connection.connect())
        if isinstance(connection, PoolProxiedConnection):
            return connection.dbapi_connection
        if isinstance(connection, Connection):
            if not connection.in_transaction():  # or it would not know of the one that we begin
                stack.callback(_quietly, connection.begin().rollback)
            return connection
        if callable(getattr(connection, "connection", None)):  # a session
            return connection.connection()
    if not hasattr(connection, "cursor"):
        raise InputError(
            "connection must be a DB-API, SQLAlchemy or ADBC connection, a URL, or the path of "
            f"an SQLite or DuckDB file, not a {type(connection).__name__}."
        )
    return connection


def _opened(path: Path) -> Any:
    """Only to read, so that a slip in the path makes no new database."""
    if not path.is_file():  # its name stays out of this, as it may be a mistyped URL
        raise InputError(
            "The database is neither a file that exists nor a URL such as "
            "postgresql://user@host/name."
        )
    with path.open("rb") as file:
        is_duckdb = file.read(12).endswith(b"DUCK")
    if is_duckdb:
        return import_extra("duckdb", "database").connect(str(path), read_only=True)
    import sqlite3

    connection = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)
    connection.set_progress_handler(lambda: None, 1_000_000)  # so that Python can hear a signal
    return connection


def _cursor(connection: Any, libraries: set[str]) -> Any:
    """These drivers' usual cursors fetch the whole result before they give a row."""
    if libraries & _PSYCOPG:
        name = f"plumbfit_{secrets.token_hex(6)}"
        return connection.cursor(name, withhold=connection.autocommit)
    for library in libraries & {"pymysql", "MySQLdb"}:
        return connection.cursor(sys.modules[f"{library}.cursors"].SSCursor)
    return connection.cursor()


@contextmanager
def _hanging_up(connection: Any) -> Iterator[None]:
    """When interrupted, as closing a cursor of MySQL's would first read all its rows."""
    try:
        yield
    except KeyboardInterrupt:
        connection.invalidate()
        raise


def _quietly(tidy: Callable[[], object]) -> None:
    with suppress(Exception):  # after a failed query this may fail too, and would hide the cause
        tidy()


def _require_rows(result: Any) -> Any:
    if result is None:
        raise InputError("The statement gives no table. Pass a SELECT.")
    return result


def _tuples(cursor: Any) -> Iterator[Columns]:
    rows = cursor.fetchmany(_FIRST_ROWS)  # only then does a cursor on a server know its columns
    if hasattr(cursor, "description"):
        names = [column[0] for column in _require_rows(cursor.description)]
    else:
        names = list(cursor.keys())
    yield of_tuples(names, rows)
    while rows := cursor.fetchmany(rows_at_once(len(names))):
        yield of_tuples(names, rows)
