"""Commands on saved models."""

import sys
from pathlib import Path
from typing import Annotated

import plumbfit
from plumbfit.cli import choices, options
from plumbfit.cli.parsing import argument, flag, option
from plumbfit.cli.terminal import (
    ThresholdMissedError,
    check_model_path,
    print_json,
    print_model,
    print_preface,
    protect,
    whole_output,
)
from plumbfit.errors import InputError
from plumbfit.output import locked, printable

_LEVEL = 0.95
_SAVE = "--output", "--save", "-o"

_Noise = Annotated[
    choices.NoiseChoice,
    option("KIND", "For a prediction interval: auto follows uneven noise; even is the textbook's."),
]
_Unseen = Annotated[
    choices.Unseen,
    option("ACTION", "For a level that is new to the model: error, or nan to go on and count it."),
]


def predict(
    model: options.ModelPath,
    files: options.Data,
    output: Annotated[
        Path | None,
        option("FILE", "A .csv, .tsv or .parquet file; by default, stdout.", "--output", "-o"),
    ] = None,
    interval: Annotated[
        choices.IntervalKind | None,
        option(
            "KIND", "Add an interval: prediction, for a new value, or confidence, for the mean."
        ),
    ] = None,
    level: options.Level = _LEVEL,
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
    with whole_output(output) as file:
        write_predictions(estimate, files, na, interval, level, noise, file, output, unseen, scale)


def score(
    model: options.ModelPath,
    files: options.Data,
    as_json: options.Json = False,
    min_r2: Annotated[float | None, option("NUMBER", "Exit with status 1 if R² is lower.")] = None,
    max_rmse: Annotated[float | None, option("NUMBER", "Likewise if the RMSE is higher.")] = None,
    min_coverage: Annotated[
        float | None,
        option(
            "SHARE", "Likewise if the prediction interval holds fewer of the rows, such as 0.9."
        ),
    ] = None,
    level: options.Level = _LEVEL,
    noise: _Noise = "auto",
    unseen: _Unseen = "error",
    weights: options.Weights = None,
    na: options.Missing = None,
) -> None:
    """Say how well a saved model predicts files' rows."""
    from plumbfit.design.roles import Roles
    from plumbfit.export.assessment import assess
    from plumbfit.export.loading import read

    if min_coverage is not None and not 0 <= min_coverage <= 1:
        raise InputError("--min-coverage is a share from 0 to 1, such as 0.9.")
    estimate, roles = read(model), Roles(weights, unseen=unseen)
    found = assess(estimate, files, na, roles, level, noise, min_coverage is not None)
    # A figure that is NaN meets no threshold.
    met = {
        "--min-r2": min_r2 is None or found.r2 >= min_r2,
        "--max-rmse": max_rmse is None or found.rmse <= max_rmse,
        "--min-coverage": min_coverage is None or found.coverage >= min_coverage,
    }
    missed = [threshold for threshold, passed in met.items() if not passed]
    if as_json:
        print_json(found._asdict() | {"target": estimate.inputs.target, "missed": missed})
    else:
        print(found)
    if missed:
        raise ThresholdMissedError(f"The model misses {' and '.join(missed)}.")


def update(
    model: options.ModelPath,
    files: options.Data,
    output: Annotated[
        Path | None, option("FILE", "Write here, and not over MODEL.", *_SAVE)
    ] = None,
    as_json: options.Json = False,
    moments: options.Moments = None,
    na: options.Missing = None,
) -> None:
    """Add rows to a saved model.

    It says how well the model predicted them, and replaces MODEL with the fit of all the rows.
    """
    from plumbfit.model import estimate_of
    from plumbfit.text.summary import forecast_note

    protect(files.listed, output)
    check_model_path(output)
    with locked(output or model):
        earlier = plumbfit.load(model)
        updated = earlier.update(files, na=na)
        updated.save(output or model, moments)
    print_preface(forecast_note(estimate_of(earlier), estimate_of(updated)), as_json)
    print_model(updated, as_json)


def merge(
    models: Annotated[list[Path], argument("MODEL", "Two saved models or more, of one formula.")],
    output: Annotated[Path | None, option("FILE", "Write the merged model here.", *_SAVE)] = None,
    as_json: options.Json = False,
    moments: options.Moments = None,
) -> None:
    """Combine saved models into the fit of all their rows."""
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
    anova: Annotated[bool, flag("--anova", "Add the ANOVA table.")] = False,
    vif: Annotated[bool, flag("--vif", "Add variance inflation factors.")] = False,
    test: Annotated[
        str | None, option("EQUATIONS", 'Add a joint test, such as "a = 0, b = c".')
    ] = None,
    explain: Annotated[
        bool, flag("--explain", "Add the derivation, on the fit's own numbers.")
    ] = False,
) -> None:
    """Print a saved model."""
    loaded = plumbfit.load(model)
    extras: list[object] = [loaded.anova()] if anova else []
    extras += [loaded.vif()] if vif else []
    extras += [loaded.test(test)] if test else []
    extras += [loaded.explain()] if explain else []
    if as_json and extras:
        raise InputError("--json prints the model alone. Leave it out to add tables.")
    print_model(loaded, as_json)
    for extra in extras:
        print(f"\n{extra!s}")


def sql(
    model: options.ModelPath,
    dialect: Annotated[
        str, option("NAME", "duckdb, sqlite, postgres, mariadb, mysql, bigquery, snowflake...")
    ] = "duckdb",
    scale: options.Scale = "target",
) -> None:
    """Print a SQL expression that scores a table."""
    expression = plumbfit.load(model).to_sql(dialect, scale=scale)
    if sys.stdout.isatty():
        print(printable(expression))
    else:  # in UTF-8, as a level that the console's encoding had to escape would match no row
        sys.stdout.buffer.write(f"{expression}\n".encode())
