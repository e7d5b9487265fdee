"""Commands that draw conclusions from a saved model."""

import csv
import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Option

import plumbfit
from plumbfit.cli import options
from plumbfit.cli.terminal import print_table, protect, whole_output
from plumbfit.errors import InputError
from plumbfit.sources.options import Files

if TYPE_CHECKING:
    import polars as pl

    from plumbfit.inference.conclusions.autocorrelation import SerialTest
    from plumbfit.inference.conclusions.hypotheses import FTest

_Column = Annotated[str, Argument(help="The column to set.", metavar="COLUMN")]
_At = Annotated[
    list[str] | None,
    Option(
        help="The column's values, as 20,30,40, or another's, as age=5. Repeat for more columns.",
        metavar="[COLUMN=]A,B",
    ),
]
_By = Annotated[
    list[str] | None,
    Option(help="Average within each value of this column. Repeat for more.", metavar="COLUMN"),
]
_Balanced = Annotated[
    bool, Option("--balanced", help="Weigh other categories' levels alike; numbers at their means.")
]
_Weights = Annotated[str | None, Option(help="Weigh the average by this.", metavar="COLUMN")]
_Level = Annotated[float, Option(help="The intervals' coverage.")]
_Output = Annotated[
    Path | None, Option("--output", "-o", help="Write a .csv, .tsv or .parquet file instead.")
]


def _give(
    make: Callable[[], "pl.DataFrame"], inputs: list[Any], output: Path | None, as_json: bool
) -> None:
    if output and as_json:
        raise InputError("Choose one of --json and --output.")
    protect(inputs, output)
    table = make()
    if output:
        from plumbfit.export.writing import write_table

        with whole_output(output) as file:
            write_table(table, file, output)
    elif as_json:
        print_table(table, as_json)
    else:
        print(table)


def _values(at: list[str] | None, column: str, model: "plumbfit.Model") -> dict[str, object]:
    """Values are a line of CSV, so that one in quotes may hold a comma."""
    from plumbfit.model import estimate_of

    found: dict[str, object] = {}
    terms = [*model.terms, estimate_of(model).inputs.offset or ""]
    for text in at or ():
        name, equals, cells = text.partition("=")
        if not (equals and name.strip() and any(name.strip() in term for term in terms)):
            name, cells = column, text
        if name.strip() in found:
            raise InputError(f"--at is given twice for {name}. Put commas between its values.")
        found[name.strip()] = next(csv.reader([cells], skipinitialspace=True), [])
    return found


def estimate(
    model: options.ModelPath,
    quantities: Annotated[
        list[str],
        Argument(help='Such as "a - b". Put -- before one that starts with -.', metavar="QUANTITY"),
    ],
    level: _Level = 0.95,
    output: _Output = None,
    as_json: options.Json = False,
) -> None:
    """Estimate arithmetic on a saved model's coefficients."""
    _give(lambda: plumbfit.load(model).estimate(quantities, level=level), [model], output, as_json)


def means(
    model: options.ModelPath,
    column: _Column,
    files: Files,
    at: _At = None,
    by: _By = None,
    balanced: _Balanced = False,
    scale: options.Scale = "target",
    weights: _Weights = None,
    level: _Level = 0.95,
    output: _Output = None,
    as_json: options.Json = False,
) -> None:
    """Give the mean prediction with a column set to each value."""
    loaded = plumbfit.load(model)
    values, chosen = _values(at, column, loaded), cast(Any, scale)
    _give(
        lambda: loaded.means(
            column, files, values, by, balanced, scale=chosen, weights=weights, level=level
        ),
        [model, *files.listed],
        output,
        as_json,
    )


def contrasts(
    model: options.ModelPath,
    column: _Column,
    files: Files,
    against: Annotated[
        str | None, Option(help="Compare with this value; by default, all pairs.", metavar="VALUE")
    ] = None,
    at: _At = None,
    by: _By = None,
    balanced: _Balanced = False,
    adjust: Annotated[str, Option(help="tukey, bonferroni, holm or none.")] = "tukey",
    weights: _Weights = None,
    level: _Level = 0.95,
    output: _Output = None,
    as_json: options.Json = False,
) -> None:
    """Give the differences between a column's means."""
    loaded = plumbfit.load(model)
    values, how = _values(at, column, loaded), cast(Any, adjust)
    _give(
        lambda: loaded.contrasts(
            column, files, against, by, balanced, how, at=values, weights=weights, level=level
        ),
        [model, *files.listed],
        output,
        as_json,
    )


def effects(
    model: options.ModelPath,
    files: Files,
    columns: Annotated[
        list[str] | None,
        Option("--column", help="Only this column. Repeat for more.", metavar="COLUMN"),
    ] = None,
    by: _By = None,
    weights: _Weights = None,
    level: _Level = 0.95,
    output: _Output = None,
    as_json: options.Json = False,
) -> None:
    """Give each column's average marginal effect."""
    _give(
        lambda: plumbfit.load(model).effects(files, columns, by=by, weights=weights, level=level),
        [model, *files.listed],
        output,
        as_json,
    )


def anova(
    models: Annotated[
        list[Path], Argument(help="A saved model, or several nested ones.", metavar="MODEL")
    ],
    kind: Annotated[
        int | None, Option("--type", help="For one model: 1 (the default), 2 or 3.")
    ] = None,
    output: _Output = None,
    as_json: options.Json = False,
) -> None:
    """Test each term of a model, or compare nested models."""
    first, *others = map(plumbfit.load, models)
    if others and kind is not None:
        raise InputError("--type goes with one model.")
    chosen = cast(Any, 1 if kind is None else kind)
    _give(
        lambda: plumbfit.anova(first, *others) if others else first.anova(chosen),
        models,
        output,
        as_json,
    )


def serial_test(
    model: options.ModelPath,
    files: Files,
    lags: Annotated[int, Option(help="How many steps back the correlation may reach.")] = 1,
    order: Annotated[
        str | None, Option(help="Each row's time; by default, the model's.", metavar="COLUMN")
    ] = None,
    panel: Annotated[
        str | None, Option(help="Each row's unit; by default, the model's.", metavar="COLUMN")
    ] = None,
    weights: options.Weights = None,
    as_json: options.Json = False,
) -> None:
    """Test the fitted rows' residuals for correlation over time."""
    loaded = plumbfit.load(model)
    found = loaded.serial_test(files, weights=weights, lags=lags, order=order, panel=panel)
    _print_test(found, as_json)


def test(
    model: options.ModelPath,
    restrictions: Annotated[
        list[str],
        Argument(help='A whole term, or an equation such as "a = b".', metavar="RESTRICTION"),
    ],
    as_json: options.Json = False,  # noqa: PT028 (a command, and no test of ours)
) -> None:
    """Test a saved model's terms, or equations, jointly."""
    _print_test(plumbfit.load(model).test(restrictions), as_json)


def _print_test(found: "FTest | SerialTest", as_json: bool) -> None:
    from plumbfit.text.figures import plain

    print(json.dumps(plain(dataclasses.asdict(found))) if as_json else found)
