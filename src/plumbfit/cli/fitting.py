"""Commands that fit."""

import inspect
import json
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Option

import plumbfit
from plumbfit.cli import options
from plumbfit.cli.terminal import check_model_path, print_model, print_preface, print_table, protect
from plumbfit.errors import InputError
from plumbfit.sources.options import Files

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
    "max_branches": ["select"],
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
    formula: options.Formula,
    files: Files,
    as_json: options.Json = False,
    save: Annotated[Path | None, Option(help="Write the model here.")] = None,
    report: Annotated[Path | None, Option(help="Write an HTML report here.")] = None,
    moments: options.Moments = None,
    smearing: Annotated[
        bool, Option("--smearing", help="Read the rows again, for an exact --scale original.")
    ] = False,
    weights: options.Weights = None,
    where: options.Where = None,
    cov: Annotated[
        str, Option(help="Standard errors: classical, HC0, HC1, HC2 or HC3.")
    ] = "classical",
    cluster: Annotated[
        list[str] | None,
        Option(help="Cluster the errors by this column. Repeat for up to three.", metavar="COLUMN"),
    ] = None,
    jackknife: Annotated[
        bool, Option("--jackknife", help="For --cluster: leave out each cluster in turn (CR3).")
    ] = False,
    newey_west: Annotated[
        int | None, Option(help="Newey-West errors with this many lags.", metavar="LAGS")
    ] = None,
    driscoll_kraay: Annotated[
        int | None, Option(help="Driscoll-Kraay errors with this many lags.", metavar="LAGS")
    ] = None,
    order: options.Order = None,
    panel: options.Panel = None,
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
    select: Annotated[
        str | None,
        Option(help="Choose among the terms: best, forward or backward.", metavar="METHOD"),
    ] = None,
    criterion: Annotated[str, Option(help="For --select: bic, aic or cv.")] = "bic",
    max_branches: Annotated[
        int, Option(help="For --select best: how far to search for the best of each size.")
    ] = 20_000,
    cv: Annotated[
        str | None, Option(help="Choose this penalty, l1 or l2, by cross-validation.")
    ] = None,
    folds: Annotated[
        str | None,
        Option(
            help="For --cv and --criterion cv: a count (by default 5; in time, with --order), "
            "a column, or the word file."
        ),
    ] = None,
    one_se: Annotated[
        bool,
        Option("--one-se", help="For --cv: the strongest within a standard error of the best."),
    ] = False,
    standardize: Annotated[
        bool, Option("--standardize", help="For --cv: a penalty that ignores the columns' units.")
    ] = False,
    beside: Annotated[
        list[str] | None,
        Option(
            help="Fit this too, and print them side by side. Repeat for more.", metavar="FORMULA"
        ),
    ] = None,
    table: Annotated[
        Path | None, Option(help="For --beside: write a .txt, .md, .tex, .html or .docx file.")
    ] = None,
    by: Annotated[
        list[str] | None,
        Option(help="Print a fit for each group. Repeat for more keys.", metavar="COLUMN"),
    ] = None,
    window: Annotated[
        str | None,
        Option(
            help="Print a fit for each window: of so many rows, a time such as 90d, or expanding."
        ),
    ] = None,
    half_life: Annotated[
        str | None,
        Option(
            help="Print a fit for each row, with weights that halve every so many rows, or time."
        ),
    ] = None,
    min_rows: Annotated[int | None, Option(help="The complete rows that a window needs.")] = None,
    predictions: Annotated[
        bool, Option("--predictions", help="For windows: predict each row from earlier ones.")
    ] = False,
    se: Annotated[
        bool, Option("--se", help="For groups and windows: add standard errors and R².")
    ] = False,
    scheduler: Annotated[
        str | None, Option(help="Read the files on this Dask cluster's workers.", metavar="ADDRESS")
    ] = None,
    na: options.Missing = None,
    threads: Annotated[int | None, Option(help="Fit on at most this many threads.")] = None,
) -> None:
    """Fit a formula to files, and print the coefficient table."""
    given = dict(locals())
    _refuse_unused(given)
    protect(files.listed, save, report, table)
    check_model_path(save)
    if str(report) == "-":
        raise InputError("Standard output has the coefficient table, so give --report a file.")
    if table:
        from plumbfit.model.tabulation import format_for

        format_for(table)  # a wrong suffix is refused before the fits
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
    errors = options.cov_from(cov, cluster, jackknife, newey_west, driscoll_kraay)
    penalties: dict[str, Any] = {"l2": l2, "l1": l1, "positive": positive}
    with options.client_at(scheduler) as client:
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
            with_r2 = se or errors != "classical"
            groups = plumbfit.fit_groups(
                formula, files, by, cov=errors, l2=l2, se=se, r2=with_r2, **common
            )
            return print_table(groups, as_json)
        if beside:
            models = plumbfit.fit_many(
                [formula, *beside], files, cov=errors, solver=chosen, **penalties, **common
            )
            return _print_side_by_side(models, table, as_json)
        if select:
            found = plumbfit.select(
                formula,
                files,
                cast(Any, select),
                cast(Any, criterion),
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
                penalty=cast(Any, cv),
                folds=_count_or_name(folds or "5"),
                rule="one-se" if one_se else "least",
                standardize=standardize,
                **penalties,
                **common,
            )
            print_preface(str(path.summary()), as_json)
            model = path.model
        else:
            model = plumbfit.fit(formula, files, cov=errors, solver=chosen, **penalties, **common)
    if save:
        (model.with_smearing(files) if smearing else model).save(save, moments)
    if write_report:
        write_report(path if cv else model, files, report)
    return print_model(model, as_json)


def _print_side_by_side(models: list["plumbfit.Model"], path: Path | None, as_json: bool) -> None:
    drawn = plumbfit.tabulate(models)
    if path:
        drawn.save(path)
    figures = {"models": [model.to_dict() for model in models]} if as_json else None
    print(json.dumps(figures, allow_nan=False) if figures else drawn)


def _count_or_name(text: str) -> Any:
    return int(text) if text.isdecimal() else text


def _number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _refuse_unused(given: dict[str, Any]) -> None:
    """An option that would have no effect is a mistake."""
    defaults = {name: p.default for name, p in inspect.signature(fit).parameters.items()}
    changed = {name for name, value in given.items() if value != defaults[name]}
    for name, needs in _NEEDS.items():
        if name in changed and not changed & set(needs):
            raise InputError(f"{_flag(name)} goes with {' or '.join(map(_flag, needs))}.")
    for mode, unused in _UNUSED.items():
        if mode in changed and (extra := sorted(changed & unused)):
            raise InputError(f"{_flag(extra[0])} does not apply with {_flag(mode)}. Leave one out.")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
