"""Commands on saved models."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Exit, Option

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
_THRESHOLD_MISSED = 1

_Level = Annotated[float, Option(help="The interval's coverage.")]
_Noise = Annotated[
    str,
    Option(help="For a prediction interval: auto follows uneven noise; even is the textbook's."),
]
_Unseen = Annotated[
    str, Option(help="A level that the model has not seen: error, or nan to skip and count it.")
]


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
    level: _Level = _LEVEL,
    noise: _Noise = "auto",
    scale: options.Scale = "target",
    unseen: _Unseen = "error",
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
    # All are checked where they are used.
    kind, choice, *policies = cast(Any, (interval, noise, unseen, scale))
    with whole_output(output) as file:
        write_predictions(estimate, files, na, kind, level, choice, file, output, *policies)


def score(
    model: options.ModelPath,
    files: Files,
    as_json: options.Json = False,
    min_r2: Annotated[float | None, Option(help="Exit with status 1 if R² is lower.")] = None,
    max_rmse: Annotated[float | None, Option(help="Likewise if the RMSE is higher.")] = None,
    min_coverage: Annotated[
        float | None, Option(help="Likewise if the interval holds a smaller share, such as 0.9.")
    ] = None,
    level: _Level = _LEVEL,
    noise: _Noise = "auto",
    unseen: _Unseen = "error",
    weights: options.Weights = None,
    na: options.Missing = None,
) -> None:
    """Say how well a saved model predicts files' rows."""
    from plumbfit.design.roles import Roles
    from plumbfit.export.assessment import assess
    from plumbfit.export.loading import read
    from plumbfit.text.figures import plain

    if min_coverage is not None and not 0 <= min_coverage <= 1:
        raise InputError("--min-coverage is a share from 0 to 1, such as 0.9.")
    estimate, (choice, policy) = read(model), cast(Any, (noise, unseen))
    roles = Roles(weights, unseen=policy)
    found = assess(estimate, files, na, roles, level, choice, min_coverage is not None)
    # A figure that is NaN meets no threshold.
    met = {
        "--min-r2": min_r2 is None or found.r2 >= min_r2,
        "--max-rmse": max_rmse is None or found.rmse <= max_rmse,
        "--min-coverage": min_coverage is None or found.coverage >= min_coverage,
    }
    missed = [option for option, passed in met.items() if not passed]
    figures = plain(found._asdict() | {"target": estimate.inputs.target, "missed": missed})
    print(json.dumps(figures) if as_json else found)
    if missed:
        print(f"plumbfit: failed: The model misses {' and '.join(missed)}.", file=sys.stderr)
        raise Exit(_THRESHOLD_MISSED)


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
    """Add rows to a saved model.

    It first says how well the model predicted them.
    """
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
    models: Annotated[list[Path], Argument(help="Two saved models or more.", metavar="MODEL")],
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
        str, Option(help="duckdb, sqlite, postgres, mariadb, mysql, bigquery, snowflake...")
    ] = "duckdb",
    scale: options.Scale = "target",
) -> None:
    """Print a SQL expression that scores a table."""
    expression = plumbfit.load(model).to_sql(dialect, scale=cast(Any, scale))
    if sys.stdout.isatty():
        print(printable(expression))
    else:  # in UTF-8, as a level that the console's encoding had to escape would match no row
        sys.stdout.buffer.write(f"{expression}\n".encode())
