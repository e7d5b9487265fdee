"""Options that several commands share, and the objects that they describe."""

import csv
import dataclasses
import inspect
import os
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand, TyperGroup, TyperOption

from plumbfit.cli.terminal import refuse
from plumbfit.errors import InputError, import_extra
from plumbfit.output import without_passwords
from plumbfit.sources.options import Files, HeldQuery

if TYPE_CHECKING:
    from plumbfit.inference.covariance import Cov

Formula = Annotated[str, Argument(help='Such as "log(price) ~ mileage + make".', metavar="FORMULA")]
Paths = Annotated[
    list[str] | None,
    Argument(
        help="CSV, TSV, Parquet, Arrow, Excel, JSON Lines, Stata, SPSS or SAS files, globs or "
        "folders; - for standard input. Or use --query.",
        metavar="FILE",
    ),
]
ModelPath = Annotated[Path, Argument(help="A saved model.", metavar="MODEL")]

Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Moments = Annotated[
    bool | None,
    Option(
        "--moments/--no-moments",
        help="Save the moments, or never; by default, unless they would reveal a row. "
        "The file remembers --moments.",
    ),
]
Order = Annotated[
    str | None, Option(help="The column of times, which orders the rows.", metavar="COLUMN")
]
Panel = Annotated[
    str | None, Option(help="The column of units that each have a series.", metavar="COLUMN")
]
Weights = Annotated[
    str | None,
    Option(help='The column of weights, or an expression such as "1 / sd^2".', metavar="COLUMN"),
]
Where = Annotated[
    str | None,
    Option(help="""The rows to fit, such as "age < 5 & make != 'Alder'".""", metavar="CONDITION"),
]

Scale = Annotated[
    str, Option(help="For a model of log(price): target, or original for the mean of price.")
]

Missing = Annotated[
    list[str] | None,
    Option(
        "--na",
        help="A cell text that means missing, in place of the defaults. Repeat for more.",
        metavar="TEXT",
    ),
]

_FILE_OPTIONS = {
    "separator": Annotated[str | None, Option(help=r"The character between cells; \t for a tab.")],
    "decimal": Annotated[str | None, Option(help='The decimal mark, "." or ",".')],
    "encoding": Annotated[str | None, Option(help="The text encoding, such as cp1250.")],
    "header_line": Annotated[int | None, Option(help="The line that names the columns, from 1.")],
    "day_first": Annotated[
        bool | None, Option("--day-first/--month-first", help="How to read 01/02/2024.")
    ],
    "sheet": Annotated[str | None, Option(help="The sheet of a workbook.")],
    "names": Annotated[
        list[str] | None,
        Option(help="Name the columns of a file with no header. Repeat for more.", metavar="A,B"),
    ],
}
_DATABASE_VARIABLE = "PLUMBFIT_DATABASE"
_QUERY_OPTIONS = {
    "query": Annotated[str | None, Option(help="A SELECT, in place of files.", metavar="SQL")],
    "database": Annotated[
        str | None,
        Option(
            help="For --query: an SQLite or DuckDB file, or a URL such as "
            f"postgresql://user@host/name. By default, ${_DATABASE_VARIABLE}, which keeps a "
            "password out of the list of processes.",
            metavar="URL",
        ),
    ],
}

# The sections of --help, in order. A command's other options come first, under "Options".
_SECTIONS = {
    "Rows": "where weights order panel unseen",
    "Standard errors": "cov cluster jackknife newey_west driscoll_kraay",
    "Penalties": "l2 l1 positive",
    "Choosing a model": "select criterion max_branches cv folds one_se standardize",
    "Many fits": "beside table by window half_life min_rows predictions se",
    "Thresholds": "min_r2 max_rmse min_coverage",
    "Intervals": "interval level noise",
    "Solvers": "solver minimum_norm learning_rate momentum max_epochs tol batch_size sampling "
    "seed bounds points samples",
    "Reading files": " ".join(["na", *_FILE_OPTIONS]),
    "Reading a database": " ".join(_QUERY_OPTIONS),
    "Output": "as_json output save moments smearing report",
    "Running": "threads scheduler",
}
_FEW_OPTIONS = 8  # are easier to read as one list


class Command(TyperCommand):
    """It groups its help, and refuses a repeated option, of which Typer would keep the last."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        parameters = self.get_params(ctx)
        options = [p.name for p in parameters if isinstance(p, TyperOption)]
        sections = _SECTIONS if len(options) > _FEW_OPTIONS else {}
        headings = {name: heading for heading, names in sections.items() for name in names.split()}
        records = defaultdict[str, list[tuple[str, str]]](list)
        for parameter in parameters:
            name = parameter.name or ""
            heading = headings.get(name, "Options") if name in options else "Arguments"
            records[heading] += filter(None, [parameter.get_help_record(ctx)])
        for heading in filter(records.get, ["Arguments", "Options", *sections]):
            with formatter.section(heading):
                formatter.write_dl(records[heading])

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            if times > 1 and isinstance(option, TyperOption) and not option.multiple:
                names = " or ".join([*option.opts, *option.secondary_opts])
                refuse(f"{names} is given {times} times. Give it once.")
        return super().parse_args(ctx, args)


class Group(TyperGroup):
    """Typer's errors quote a stray argument, which may be a database's URL."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            if hasattr(error, "message"):
                error.message = without_passwords(error.message)
            raise


def with_file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show a command's `files` parameter as paths and the options for reading them, or a query."""
    parameters = dict(inspect.signature(command).parameters)
    if "files" not in parameters:
        return command
    parameters["files"] = parameters["files"].replace(annotation=Paths, default=None)
    for name, annotation in (_FILE_OPTIONS | _QUERY_OPTIONS).items():
        parameters[name] = inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
        )

    def run(files: list[str] | None, query: str | None, database: str | None, **given: Any) -> None:
        settings = {name: given.pop(name) for name in _FILE_OPTIONS}
        if query is not None:
            return command(files=_query(query, database, {"FILE": files, **settings}), **given)
        if database is not None or not files:
            raise InputError("Give the data: either FILE, or --query with --database.")
        if settings["separator"] == r"\t":
            settings["separator"] = "\t"
        if settings["names"]:  # as a line of CSV, so that a name in quotes may hold a comma
            lines = csv.reader(settings["names"], skipinitialspace=True)
            settings["names"] = [name for line in lines for name in line]
        return command(files=Files(files, **settings), **given)

    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    vars(run)["__signature__"] = inspect.Signature(list(parameters.values()))
    return run


def _query(sql: str, database: str | None, for_files: dict[str, Any]) -> HeldQuery:
    for name, value in for_files.items():
        if value not in (None, []):
            given = name if name == "FILE" else f"--{name.replace('_', '-')}"
            raise InputError(f"{given} does not apply with --query. Leave one out.")
    if not (database := database or os.environ.get(_DATABASE_VARIABLE)):
        raise InputError(f"--query needs --database, or {_DATABASE_VARIABLE} in the environment.")
    return HeldQuery(sql, database)


def solver_from(name: str, **settings: Any) -> Any:
    from plumbfit.solvers.choice import named

    solver: Any = named(name)
    given = {key: value for key, value in settings.items() if value is not None}
    if "bounds" in given:
        given["bounds"] = [pair.split(":") for pair in given["bounds"].split(",")]
    if "minimum_norm" in given:
        solver = solver or named("closed-form")
    for key in given:
        if not hasattr(solver, key):
            raise InputError(f"--{key.replace('_', '-')} does not apply to --solver {name}.")
    return dataclasses.replace(solver, **given) if solver else name


def cov_from(
    cov: str,
    clusters: list[str] | None,
    jackknife: bool,
    newey_west: int | None,
    driscoll_kraay: int | None,
) -> "Cov":
    from plumbfit.inference.covariance import Cluster, DriscollKraay, NeweyWest, checked

    chosen: list[Cov] = [] if cov == "classical" else [checked(cov)]
    if clusters:
        chosen.append(Cluster(*clusters, jackknife=jackknife))
    if newey_west is not None:
        chosen.append(NeweyWest(newey_west))
    if driscoll_kraay is not None:
        chosen.append(DriscollKraay(driscoll_kraay))
    if len(chosen) > 1:
        raise InputError("Choose one of --cov, --cluster, --newey-west and --driscoll-kraay.")
    return chosen[0] if chosen else "classical"


def client_at(address: str | None) -> AbstractContextManager[Any]:
    if address is None:
        return nullcontext()
    try:
        client: AbstractContextManager[Any] = import_extra("distributed", "dask").Client(address)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
    return client
