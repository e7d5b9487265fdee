"""Options that several commands share, and the objects that they describe."""

import dataclasses
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from plumbfit.errors import InputError, import_extra

Formula = Annotated[str, Argument(help='Such as "log(price) ~ mileage + make".', metavar="FORMULA")]
Paths = Annotated[
    list[str],
    Argument(
        help="CSV, TSV, Parquet, Arrow or Excel files, globs or folders; - for standard input.",
        metavar="FILE...",
    ),
]
ModelPath = Annotated[Path, Argument(help="A saved model.", metavar="MODEL")]

Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Moments = Annotated[
    bool | None,
    Option(
        "--moments/--no-moments",
        help="Save the moments, or never; by default, unless they would reveal a row.",
    ),
]
Weights = Annotated[str | None, Option(help="The column of weights.", metavar="COLUMN")]

Missing = Annotated[
    list[str] | None,
    Option(
        "--na", help="A cell text that means missing, in place of the defaults. Repeat for more."
    ),
]
Separator = Annotated[str | None, Option(help=r"The character between cells; \t for a tab.")]
Decimal = Annotated[str | None, Option(help='The decimal mark, "." or ",".')]
Encoding = Annotated[str | None, Option(help="The text encoding, such as cp1250.")]
HeaderLine = Annotated[int | None, Option(help="The line that names the columns, from 1.")]
DayFirst = Annotated[
    bool | None, Option("--day-first/--month-first", help="How to read 01/02/2024.")
]
Sheet = Annotated[str | None, Option(help="The sheet of a workbook.")]


def files_from(given: dict[str, Any]) -> Any:
    """`Files` from a command's arguments."""
    from plumbfit.tables.options import Files

    fields = {
        field.name: given[field.name] for field in dataclasses.fields(Files) if field.name in given
    }
    if fields["separator"] == r"\t":
        fields["separator"] = "\t"
    return Files(**fields)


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


def cov_from(cov: str, cluster: str | None, lags: int | None) -> Any:
    from plumbfit.model.covariance import Cluster, NeweyWest

    if (cov != "classical") + (cluster is not None) + (lags is not None) > 1:
        raise InputError("Choose one of --cov, --cluster and --newey-west.")
    return Cluster(cluster) if cluster is not None else NeweyWest(lags) if lags is not None else cov


def client_at(address: str | None) -> AbstractContextManager[Any]:
    if address is None:
        return nullcontext()
    try:
        client: AbstractContextManager[Any] = import_extra("distributed", "dask").Client(address)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
    return client
