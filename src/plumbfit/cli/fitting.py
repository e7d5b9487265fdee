"""The command that fits."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context

import plumbfit
from plumbfit.cli import choices, options
from plumbfit.cli.fit_options import cov_from, solver_from
from plumbfit.cli.parsing import BuiltBy, flag, option, spelling_of
from plumbfit.cli.terminal import (
    check_model_path,
    print_json,
    print_model,
    print_preface,
    print_table,
    protect,
)
from plumbfit.errors import InputError, import_extra

if TYPE_CHECKING:
    from plumbfit.inference.covariance import Cov
    from plumbfit.solvers.choice import SolverOption

_ERRORS = {"cov", "cluster", "newey_west", "driscoll_kraay"}
_INFERENCE = _ERRORS | {"solver", "minimum_norm"}
_ONE_MODEL = {"save", "report", "l2", "l1", "positive", "cv", "select", "beside"} | _INFERENCE
_UNUSED = {
    "by": _ONE_MODEL - _ERRORS - {"l2"},
    "window": _ONE_MODEL | {"scheduler"},
    "half_life": _ONE_MODEL | {"scheduler"},
    "cv": _INFERENCE,
    "select": _INFERENCE | {"l2", "l1", "positive", "cv"},
    "beside": {"save", "report", "cv", "select"},
    "scheduler": {"report"},
}
_NEEDS = {
    "folds": ["cv", "select"],
    "one_se": ["cv"],
    "standardize": ["cv"],
    "criterion": ["select"],
    "table": ["beside"],
    "se": ["by", "window", "half_life"],
    "predictions": ["window", "half_life"],
    "min_rows": ["window", "half_life"],
    "moments": ["save"],
    "smearing": ["save"],
    "jackknife": ["cluster"],
    "panel": ["order", "newey_west", "driscoll_kraay", "window", "half_life"],
}


def fit(
    context: Context,
    formula: options.Formula,
    files: options.Data,
    cov: Annotated["Cov", BuiltBy(cov_from)],
    solver: Annotated["SolverOption", BuiltBy(solver_from)],
    as_json: options.Json = False,
    save: Annotated[Path | None, option("FILE", "Write the model here, as JSON.")] = None,
    report: Annotated[Path | None, option("FILE", "Write an HTML report here.")] = None,
    moments: options.Moments = None,
    smearing: Annotated[
        bool,
        flag("--smearing", "Read the rows again, so that predict --scale original is exact."),
    ] = False,
    weights: options.Weights = None,
    where: options.Where = None,
    order: options.Order = None,
    panel: options.Panel = None,
    l2: Annotated[float, option("STRENGTH", "The ridge penalty.")] = 0.0,
    l1: Annotated[float, option("STRENGTH", "The lasso penalty.")] = 0.0,
    positive: Annotated[bool, flag("--positive", "Allow no negative slope.")] = False,
    select: Annotated[
        choices.Method | None,
        option("METHOD", "Choose among the terms: best, forward or backward."),
    ] = None,
    criterion: Annotated[
        choices.Criterion, option("NAME", "For --select: bic, aic or cv.")
    ] = "bic",
    max_branches: Annotated[
        int, option("N", "For --select best: how far to search for the best of each size.")
    ] = 20_000,
    cv: Annotated[
        choices.Penalty | None,
        option("PENALTY", "Choose the strength of l1 or l2 by cross-validation."),
    ] = None,
    folds: Annotated[
        str | None,
        option(
            "FOLDS",
            "For --cv and --criterion cv: a count (by default 5; in time, with --order), a column, "
            "or the word file, for a fold of each file.",
        ),
    ] = None,
    one_se: Annotated[
        bool, flag("--one-se", "For --cv: the strongest within a standard error of the best.")
    ] = False,
    standardize: Annotated[
        bool, flag("--standardize", "For --cv: a penalty that ignores the columns' units.")
    ] = False,
    beside: Annotated[
        list[str] | None,
        option("FORMULA", "Fit this too, and print them side by side. Repeat for more."),
    ] = None,
    table: Annotated[
        Path | None, option("FILE", "For --beside: write a .txt, .md, .tex, .html or .docx file.")
    ] = None,
    by: Annotated[
        list[str] | None, option("COLUMN", "Print a fit for each group. Repeat for more keys.")
    ] = None,
    window: Annotated[
        str | None,
        option(
            "SIZE", "Print a fit for each window: so many rows, a time such as 90d, or expanding."
        ),
    ] = None,
    half_life: Annotated[
        str | None,
        option(
            "SIZE", "Print a fit for each row, with weights that halve in so many rows, or a time."
        ),
    ] = None,
    min_rows: Annotated[int | None, option("N", "The complete rows that a window needs.")] = None,
    predictions: Annotated[
        bool, flag("--predictions", "For windows: predict each row from earlier ones.")
    ] = False,
    se: Annotated[
        bool, flag("--se", "For groups and windows: add standard errors and R².")
    ] = False,
    scheduler: Annotated[
        str | None, option("ADDRESS", "Read the files on this Dask cluster's workers.")
    ] = None,
    na: options.Missing = None,
    threads: Annotated[int | None, option("N", "Fit on at most this many threads.")] = None,
) -> None:
    """Fit a formula to files, and print the coefficient table."""
    _refuse_unused(context)
    protect(files.listed, save, report, table)
    check_model_path(save)
    if str(report) == "-":
        raise InputError("Standard output has the coefficient table, so give --report a file.")
    if table:
        from plumbfit.model.tabulation import format_for

        format_for(table)  # a wrong suffix is refused before the fits
    write_report = plumbfit.report if report else None  # a missing extra is refused before the fit
    plumbfit.set_threads(threads)
    penalties: dict[str, Any] = {"l2": l2, "l1": l1, "positive": positive}
    with _client_at(scheduler) as client:
        common: dict[str, Any] = {"weights": weights, "where": where, "na": na}
        if window is not None or half_life is not None:
            windows = plumbfit.fit_rolling(
                formula,
                files,
                None if window is None else _count_or_name(window),
                half_life=None if half_life is None else _number_or_name(half_life),
                min_rows=min_rows,
                predictions=predictions,
                by=by,
                order=order,
                panel=panel,
                se=se,
                r2=se,
                **common,
            )
            return print_table(windows, as_json)
        common |= {"order": order, "panel": panel, "client": client}
        if by:
            with_r2 = se or cov != "classical"
            groups = plumbfit.fit_groups(
                formula, files, by, cov=cov, l2=l2, se=se, r2=with_r2, **common
            )
            return print_table(groups, as_json)
        if beside:
            models = plumbfit.fit_many(
                [formula, *beside], files, cov=cov, solver=solver, **penalties, **common
            )
            return _print_side_by_side(models, table, as_json)
        if select:
            found = plumbfit.select(
                formula,
                files,
                select,
                criterion,
                folds=folds and _count_or_name(folds),
                max_branches=max_branches,
                **common,
            )
            print_preface(str(found), as_json)
            model = found.model
        elif cv:
            path = plumbfit.cross_validate(
                formula,
                files,
                penalty=cv,
                folds=_count_or_name(folds or "5"),
                rule="one-se" if one_se else "least",
                standardize=standardize,
                **penalties,
                **common,
            )
            print_preface(str(path.summary()), as_json)
            model = path.model
        else:
            model = plumbfit.fit(formula, files, cov=cov, solver=solver, **penalties, **common)
    if save:
        (model.with_smearing(files) if smearing else model).save(save, moments)
    if write_report:
        write_report(path if cv else model, files, report)
    return print_model(model, as_json)


def _print_side_by_side(models: list["plumbfit.Model"], path: Path | None, as_json: bool) -> None:
    drawn = plumbfit.tabulate(models)
    if path:
        drawn.save(path)
    if as_json:
        print_json({"models": [model.to_dict() for model in models]})
    else:
        print(drawn)


def _count_or_name(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _client_at(address: str | None) -> AbstractContextManager[object]:
    if address is None:
        return nullcontext()
    try:
        client: AbstractContextManager[object] = import_extra("distributed", "dask").Client(address)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
    return client


def _refuse_unused(context: Context) -> None:
    """An option that would have no effect is a mistake."""
    defaults = {parameter.name: parameter.default for parameter in context.command.params}
    given = {
        name for name, value in context.params.items() if value not in (defaults[name], (), [])
    }
    for name, needs in _NEEDS.items():
        if name in given and not given & set(needs):
            raise InputError(
                f"{spelling_of(name)} goes with {' or '.join(map(spelling_of, needs))}."
            )
    if "max_branches" in given and context.params["select"] != "best":
        raise InputError("--max-branches goes with --select best.")
    for mode, unused in _UNUSED.items():
        if mode in given and (extra := sorted(given & unused)):
            raise InputError(
                f"{spelling_of(extra[0])} does not apply with {spelling_of(mode)}. Leave one out."
            )
