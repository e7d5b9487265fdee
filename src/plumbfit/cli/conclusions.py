"""Commands that draw conclusions from a saved model."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import plumbfit
from plumbfit.cli import choices, options
from plumbfit.cli.parsing import BuiltBy, argument, flag, option
from plumbfit.cli.terminal import print_json, print_table, protect
from plumbfit.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from plumbfit.inference.conclusions.autocorrelation import SerialTest
    from plumbfit.inference.conclusions.hypotheses import FTest


@dataclass(frozen=True)
class _Destination:
    output: Annotated[
        Path | None,
        option("FILE", "Write a .csv, .tsv or .parquet file instead.", "--output", "-o"),
    ] = None
    as_json: options.Json = False

    def __post_init__(self) -> None:
        if self.output and self.as_json:
            raise InputError("Choose one of --json and --output.")

    def give(self, table: "pl.DataFrame") -> None:
        if self.output or self.as_json:
            print_table(table, self.as_json, self.output)
        else:
            print(table)


_To = Annotated[_Destination, BuiltBy(_Destination)]
_Column = Annotated[str, argument("COLUMN", "The column to set to each value in turn.")]
_At = Annotated[
    list[str] | None,
    option(
        "[COLUMN=]A,B",
        "The column's values, as 20,30,40, or another's, as age=5. Repeat for more columns.",
    ),
]
_By = Annotated[
    list[str] | None, option("COLUMN", "Average within each value of this column. Repeat for more.")
]
_Balanced = Annotated[
    bool, flag("--balanced", "Weigh other categories' levels alike; numbers at their means.")
]
_Weights = Annotated[str | None, option("COLUMN", "Weigh the average by this.")]


def _values(at: list[str] | None, column: str, model: "plumbfit.Model") -> dict[str, object]:
    from plumbfit.model import estimate_of

    found: dict[str, object] = {}
    terms = [*model.terms, estimate_of(model).inputs.offset or ""]
    for text in at or ():
        name, equals, values = text.partition("=")
        if not (equals and name.strip() and any(name.strip() in term for term in terms)):
            name, values = column, text
        if name.strip() in found:
            raise InputError(f"--at is given twice for {name}. Put commas between its values.")
        found[name.strip()] = options.cells(values)
    return found


def estimate(
    model: options.ModelPath,
    quantities: Annotated[
        list[str],
        argument("QUANTITY", 'Of terms, such as "a - b". Put -- before one that starts with -.'),
    ],
    to: _To,
    level: options.Level = 0.95,
) -> None:
    """Estimate arithmetic on a saved model's coefficients."""
    protect([model], to.output)
    to.give(plumbfit.load(model).estimate(quantities, level=level))


def means(
    model: options.ModelPath,
    column: _Column,
    files: options.Data,
    to: _To,
    at: _At = None,
    by: _By = None,
    balanced: _Balanced = False,
    scale: options.Scale = "target",
    weights: _Weights = None,
    level: options.Level = 0.95,
) -> None:
    """Give the mean prediction with a column set to each value.

    The mean is over the rows of FILE, which are usually those that were fitted.
    """
    protect([model, *files.listed], to.output)
    loaded = plumbfit.load(model)
    values = _values(at, column, loaded)
    to.give(
        loaded.means(column, files, values, by, balanced, scale=scale, weights=weights, level=level)
    )


def contrasts(
    model: options.ModelPath,
    column: _Column,
    files: options.Data,
    to: _To,
    against: Annotated[
        str | None, option("VALUE", "Compare with this value; by default, all pairs.")
    ] = None,
    at: _At = None,
    by: _By = None,
    balanced: _Balanced = False,
    adjust: Annotated[
        choices.Adjustment,
        option("METHOD", "For the many comparisons: tukey, bonferroni, holm or none."),
    ] = "tukey",
    weights: _Weights = None,
    level: options.Level = 0.95,
) -> None:
    """Give the differences between a column's means."""
    protect([model, *files.listed], to.output)
    loaded = plumbfit.load(model)
    values = _values(at, column, loaded)
    to.give(
        loaded.contrasts(
            column, files, against, by, balanced, adjust, at=values, weights=weights, level=level
        )
    )


def effects(
    model: options.ModelPath,
    files: options.Data,
    to: _To,
    columns: Annotated[
        list[str] | None, option("COLUMN", "Only this column. Repeat for more.", "--column")
    ] = None,
    by: _By = None,
    weights: _Weights = None,
    level: options.Level = 0.95,
) -> None:
    """Give each column's average marginal effect."""
    protect([model, *files.listed], to.output)
    to.give(plumbfit.load(model).effects(files, columns, by=by, weights=weights, level=level))


def anova(
    models: Annotated[list[Path], argument("MODEL", "A saved model, or several nested ones.")],
    to: _To,
    kind: Annotated[
        choices.AnovaType | None,
        option(
            "TYPE",
            "For one model, what each term is added to. 1, the default: those before it. 2: all "
            "that do not contain it. 3: all the others.",
            "--type",
        ),
    ] = None,
) -> None:
    """Test each term of a model, or compare nested models."""
    protect(models, to.output)
    first, *others = map(plumbfit.load, models)
    if others and kind is not None:
        raise InputError("--type goes with one model.")
    to.give(plumbfit.anova(first, *others) if others else first.anova(1 if kind is None else kind))


def serial_test(
    model: options.ModelPath,
    files: options.Data,
    lags: Annotated[int, option("N", "How many steps back the correlation may reach.")] = 1,
    order: Annotated[
        str | None, option("COLUMN", "Each row's time; by default, the model's.")
    ] = None,
    panel: Annotated[
        str | None, option("COLUMN", "Each row's unit; by default, the model's.")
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
        list[str], argument("RESTRICTION", 'A whole term, or an equation such as "a = b".')
    ],
    as_json: options.Json = False,  # noqa: PT028 (a command, and no test of ours)
) -> None:
    """Test a saved model's terms, or equations, jointly."""
    _print_test(plumbfit.load(model).test(restrictions), as_json)


def _print_test(found: "FTest | SerialTest", as_json: bool) -> None:
    if as_json:
        print_json(asdict(found))
    else:
        print(found)
