"""Commands that fit."""

from pathlib import Path
from typing import Annotated

from typer import Option

import plumbfit
from plumbfit.cli import options
from plumbfit.cli.terminal import print_model, protect
from plumbfit.errors import InputError


def fit(
    formula: options.Formula,
    paths: options.Paths,
    as_json: options.Json = False,
    save: Annotated[Path | None, Option(help="Write the model here.")] = None,
    report: Annotated[Path | None, Option(help="Write an HTML report here.")] = None,
    moments: options.Moments = None,
    weights: options.Weights = None,
    cov: Annotated[
        str, Option(help="Standard errors: classical, HC0, HC1, HC2 or HC3.")
    ] = "classical",
    cluster: Annotated[
        str | None, Option(help="Cluster the errors by this column.", metavar="COLUMN")
    ] = None,
    newey_west: Annotated[
        int | None, Option(help="Newey-West errors with this many lags.", metavar="LAGS")
    ] = None,
    order: Annotated[
        str | None, Option(help="The column that orders the rows.", metavar="COLUMN")
    ] = None,
    l2: Annotated[float, Option(help="The ridge penalty.")] = 0.0,
    l1: Annotated[float, Option(help="The lasso penalty.")] = 0.0,
    positive: Annotated[bool, Option("--positive", help="Allow no negative slope.")] = False,
    solver: Annotated[str, Option(help="auto, closed-form, gd, sgd, grid or random.")] = "auto",
    minimum_norm: Annotated[
        bool | None, Option("--minimum-norm", help="Share the fit among dependent columns.")
    ] = None,
    learning_rate: Annotated[
        float | None, Option(help="For gd and sgd: take textbook steps at this rate.")
    ] = None,
    momentum: Annotated[float | None, Option(help="For gd.")] = None,
    max_epochs: Annotated[int | None, Option(help="For gd and sgd.")] = None,
    tol: Annotated[
        float | None, Option(help="For gd and sgd: the excess loss at which to stop.")
    ] = None,
    batch_size: Annotated[int | None, Option(help="For sgd.")] = None,
    sampling: Annotated[str | None, Option(help="For sgd: shuffle, uniform or cyclic.")] = None,
    seed: Annotated[int | None, Option(help="For sgd and random.")] = None,
    bounds: Annotated[str | None, Option(help="For grid and random: low:high,low:high,...")] = None,
    points: Annotated[int | None, Option(help="For grid: values of each term.")] = None,
    samples: Annotated[int | None, Option(help="For random.")] = None,
    na: options.Missing = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    header_line: options.HeaderLine = None,
    day_first: options.DayFirst = None,
    sheet: options.Sheet = None,
    threads: Annotated[int | None, Option(help="Fit on at most this many threads.")] = None,
) -> None:
    """Fit a formula to files, and print the coefficient table."""
    files = options.files_from(locals())
    protect(paths, save, report)
    if str(report) == "-":
        raise InputError("Standard output has the coefficient table, so give --report a file.")
    write_report = plumbfit.report if report else None  # a missing extra is refused before the fit
    plumbfit.set_threads(threads)
    chosen = options.solver_from(
        solver,
        minimum_norm=minimum_norm,
        learning_rate=learning_rate,
        momentum=momentum,
        max_epochs=max_epochs,
        tol=tol,
        batch_size=batch_size,
        sampling=sampling,
        seed=seed,
        bounds=bounds,
        points=points,
        samples=samples,
    )
    errors = options.cov_from(cov, cluster, newey_west)
    model = plumbfit.fit(
        formula,
        files,
        weights=weights,
        cov=errors,
        solver=chosen,
        l2=l2,
        l1=l1,
        positive=positive,
        na=na,
        order=order,
    )
    if save:
        model.save(save, moments)
    if write_report:
        write_report(model, files, report)
    print_model(model, as_json)
