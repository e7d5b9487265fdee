"""Commands on saved models."""

import sys
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Option

import plumbfit
from plumbfit.cli import options
from plumbfit.cli.terminal import (
    check_model_path,
    print_model,
    print_preface,
    protect,
    whole_output,
)
from plumbfit.errors import InputError
from plumbfit.output import locked, printable
from plumbfit.sources.options import Files

_LEVEL = 0.95


def predict(
    model: options.ModelPath,
    files: Files,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="A .csv, .tsv or .parquet file; by default, stdout."),
    ] = None,
    interval: Annotated[
        str | None, Option(help="Add an interval: prediction or confidence.", metavar="KIND")
    ] = None,
    level: Annotated[float, Option(help="The interval's coverage.")] = _LEVEL,
    noise: Annotated[
        str,
        Option(
            help="For a prediction interval: auto follows uneven noise; even is the textbook's."
        ),
    ] = "auto",
    na: options.Missing = None,
) -> None:
    """Copy files' rows, with a prediction added to each."""
    from plumbfit.export.loading import read
    from plumbfit.export.scoring import write_predictions

    if level != _LEVEL and not interval:
        raise InputError("--level goes with --interval.")
    if noise != "auto" and interval != "prediction":
        raise InputError("--noise goes with --interval prediction.")
    protect([model, *files.listed], output)
    estimate = read(model)
    kind, choice = cast(Any, (interval, noise))  # both are checked where they are used
    with whole_output(output) as file:
        write_predictions(estimate, files, na, kind, level, choice, file, output)


def update(
    model: options.ModelPath,
    files: Files,
    output: Annotated[
        Path | None, Option("--output", "--save", "-o", help="Write here; by default, over MODEL.")
    ] = None,
    as_json: options.Json = False,
    moments: options.Moments = None,
    na: options.Missing = None,
) -> None:
    """Add rows to a saved model, and say how well it predicted them."""
    from plumbfit.model import estimate_of
    from plumbfit.text.forecast import forecast_note

    protect(files.listed, output)
    check_model_path(output)
    with locked(output or model):
        earlier = plumbfit.load(model)
        updated = earlier.update(files, na=na)
        updated.save(output or model, moments)
    print_preface(forecast_note(estimate_of(earlier), estimate_of(updated)), as_json)
    print_model(updated, as_json)


def merge(
    models: Annotated[list[Path], Argument(help="Two saved models or more.", metavar="MODEL...")],
    output: Annotated[
        Path | None, Option("--output", "--save", "-o", help="Write the merged model here.")
    ] = None,
    as_json: options.Json = False,
    moments: options.Moments = None,
) -> None:
    """Give the model of all the rows of several models."""
    if len(models) < 2:
        raise InputError("Merging takes two models or more.")
    if moments is not None and not output:
        raise InputError("--moments and --no-moments go with --output.")
    check_model_path(output)
    with locked(output):
        merged = sum(map(plumbfit.load, models[1:]), plumbfit.load(models[0]))
        if output:
            merged.save(output, moments)
    print_model(merged, as_json)


def show(
    model: options.ModelPath,
    as_json: options.Json = False,
    anova: Annotated[bool, Option("--anova", help="Add the ANOVA table.")] = False,
    vif: Annotated[bool, Option("--vif", help="Add variance inflation factors.")] = False,
    test: Annotated[str | None, Option(help='Add a joint test, such as "a = 0, b = c".')] = None,
    explain: Annotated[bool, Option("--explain", help="Add the derivation.")] = False,
) -> None:
    """Print a saved model."""
    from plumbfit.text.display import frame_text

    loaded = plumbfit.load(model)
    extras: list[str] = [
        frame_text(table())
        for table, wanted in ((loaded.anova, anova), (loaded.vif, vif))
        if wanted
    ]
    extras += [str(loaded.test(test))] if test else []
    extras += [loaded.explain()] if explain else []
    if as_json and extras:
        raise InputError("--json prints the model alone. Leave it out to add tables.")
    print_model(loaded, as_json)
    for extra in extras:
        print(f"\n{extra}")


def sql(
    model: options.ModelPath,
    dialect: Annotated[
        str, Option(help="duckdb, sqlite, postgres, mysql, bigquery, snowflake...")
    ] = "duckdb",
) -> None:
    """Print a SQL expression that scores a table."""
    expression = plumbfit.load(model).to_sql(dialect)
    if sys.stdout.isatty():
        print(printable(expression))
    else:  # in UTF-8, as a level that the console's encoding had to escape would match no row
        sys.stdout.buffer.write(f"{expression}\n".encode())
