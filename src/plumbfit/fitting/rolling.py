"""A model for the window of rows that ends at each row."""

from collections.abc import Sequence
from functools import partial
from numbers import Real

import numpy as np
import polars as pl

from plumbfit.arrays import Flags, Floats, Integers
from plumbfit.checks import check_count
from plumbfit.core.data.labels import inverse
from plumbfit.core.data.times import Times
from plumbfit.core.many import Wanted
from plumbfit.core.windows import Windows, solve_fading, solve_windows
from plumbfit.design.roles import Role, Roles
from plumbfit.errors import InputError
from plumbfit.fitting.durations import Duration, Time
from plumbfit.fitting.many import Many, key_names
from plumbfit.fitting.series import Series
from plumbfit.sources.options import Data, Missing
from plumbfit.sources.parts import MOST_ROWS

_ENDLESS = 2**62  # rows; any longer window or half-life is the same


def fit_rolling(
    formula: str,
    data: Data,
    window: int | Time | None = None,
    *,
    half_life: float | Time | None = None,
    by: str | Sequence[str] | None = None,
    order: Role | None = None,
    panel: str | None = None,
    where: str | None = None,
    min_rows: int | None = None,
    weights: Role | None = None,
    se: bool = False,
    r2: bool = False,
    predictions: bool = False,
    na: Missing | None = None,
) -> pl.DataFrame:
    """One row for each input row, in input order, with the columns of `fit_groups`.

    Incomplete rows keep their place in a window but are not fitted.

    Args:
        formula: Such as "log(price) ~ mileage".
        data: The table, in any form that `fit` takes but Dask's.
        window: Each fit is of its row and this many, less one, before it. Or a time, such as "90d":
            the rows that are less than this long before it in `order`, and those of its own time.
            "expanding" or None reaches back to the first row.
        half_life: In place of a window, a weight that halves with every so many rows back, or with
            every such time.
        by: The column, or the columns, within whose groups the windows run.
        order: Each row's time, which sorts the rows; by default, they are taken as they come.
        panel: Each row's unit. No window spans two units, so it serves as one more key in `by`.
        where: The rows to use. The others are in no window, and have the status "left_out".
        min_rows: How many complete rows a window needs for a fit; by default, a window of rows
            must be full.
        weights: A column's name, an expression, or one value a row.
        se: Whether to add a column se_<term> for each term.
        r2: Whether to add the column fit_r2.
        predictions: Whether to add the column fit_predicted: each row's target by the fit before
            its own, which has only earlier rows; for a target that leads by k steps, the fit k rows
            back. The row's own target may be missing.
        na: The cells that mean missing, in place of the defaults.
    """
    length, fading = _length(window, min_rows), _half_life(half_life)
    if length and fading:
        raise InputError("Give a window or a half_life, not both.")
    duration = next((d for d in (length, fading) if isinstance(d, Duration)), None)
    if duration and order is None:
        raise InputError(f"{duration.text} is a time, so give each row's time as order (--order).")
    keys = key_names("by", by)
    keys += [name for name in key_names("panel", panel) if name not in keys]
    many = _open(formula, data, keys, Roles(weights, order=order, where=where), na)
    read = partial(Series.of, predictions, not many.table.reader.source.rereadable)
    whole = Series.joined(many.scan(read, list.__iadd__))
    if duration and many.table.roles.order:
        duration.require_fitting(many.table.reader.readings[many.table.roles.order])
    whole.census.report()

    # Windows are found among all the rows, and then renumbered among the complete ones.
    sequence, runs = whole.sequence()
    times = whole.times[sequence] if duration and whole.times is not None else None
    starts, stops, unfilled = _bounds(runs, length, times)
    earlier = _earlier(stops, many.table.formula.horizon) if predictions else None
    complete = None if whole.complete.all() else whole.complete[sequence]
    if complete is not None:
        before = np.append(0, np.cumsum(complete))
        starts, stops = before[starts], before[stops]

    solve = partial(solve_windows, float32=whole.float32)
    if fading:
        gaps = _half_lives(fading, times, complete, len(stops))
        solve = partial(solve_fading, half_lives=gaps, float32=whole.float32)
    windows = Windows(*whole.take_complete(sequence), starts, stops, np.empty((0, 0, 0)))
    intercept = many.table.formula.intercept
    solved = solve(windows, wanted=Wanted(intercept, se, r2))
    fits = many.frame(solved, solved.counts < min_rows if min_rows else unfilled)
    if earlier is not None:  # solve again, with each row as the probe of an earlier window
        probes = np.ascontiguousarray(whole.probes[:, sequence])
        taken = np.maximum(earlier, 0)
        windows = windows._replace(starts=starts[taken], stops=stops[taken], probes=probes)
        values = solve(windows, wanted=Wanted(intercept, predicted=True)).predicted[0]
        values += whole.offsets[sequence]
        is_fitted = fits["fit_status"].is_in(["ok", "rank_deficient"]).to_numpy()
        values[(earlier < _firsts(runs)) | ~is_fitted[taken]] = np.nan
        fits = many.table_of([*fits, pl.Series("fit_predicted", values)])
    fits = fits if isinstance(sequence, slice) else fits[inverse(sequence)]
    return _for_each_input_row(pl.DataFrame([*whole.key_columns(many), *fits]), whole.used)


def _open(formula: str, data: Data, keys: list[str], roles: Roles, na: Missing | None) -> Many:
    if hasattr(type(data), "dask"):
        raise InputError(
            "A rolling fit needs its rows in one process. Compute the Dask DataFrame first."
        )
    many = Many.open(formula, data, keys, roles, na, None, MOST_ROWS)
    many.table.reader.require_fixed_order("A rolling fit")
    return many


def _length(window: int | Time | None, min_rows: int | None) -> int | Duration | None:
    if min_rows is not None:
        check_count("min_rows", min_rows)
    if window is None or (isinstance(window, str) and window == "expanding"):
        return None
    if isinstance(window, Time):
        return Duration.of("window", window)
    check_count('window, unless it is "expanding" or a time,', window)
    if min_rows is not None and min_rows > window:
        raise InputError(f"min_rows is {min_rows}, which a window of {window} rows never reaches.")
    return min(int(window), _ENDLESS)


def _half_life(given: float | Time | None) -> float | Duration | None:
    if isinstance(given, Time):
        return Duration.of("half_life", given)
    if given is None:
        return None
    if isinstance(given, bool) or not isinstance(given, Real) or not 0 < given < np.inf:
        raise InputError(f'half_life must be above zero, or a time such as "30d", not {given!r}.')
    return float(min(given, _ENDLESS))


def _firsts(runs: Integers) -> Integers:
    """For each row, the first of its run."""
    return np.repeat(runs[:, 0], runs[:, 1] - runs[:, 0])


def _bounds(
    runs: Integers, length: int | Duration | None, times: Times | None
) -> tuple[Integers, Integers, Flags | bool]:
    """Each row's window within its run of rows: the start, the stop, and whether it is unfilled.

    With `times`, the rows of one time share their window.
    """
    stops = np.arange(1, (runs[:, 1] - runs[:, 0]).sum() + 1)
    if isinstance(length, int):
        firsts = runs[0, 0] if len(runs) == 1 else _firsts(runs)
        starts = stops - length
        unfilled = starts < firsts
        return np.maximum(starts, firsts, out=starts), stops, unfilled
    firsts = _firsts(runs)
    if times is None:
        return firsts, stops, False
    is_last = np.ones(len(stops), bool)
    is_last[:-1] = times.high[1:] != times.high[:-1]
    if times.low is not None:
        is_last[:-1] |= times.low[1:] != times.low[:-1]
    is_last[runs[runs[:, 1] > 0, 1] - 1] = True
    if not is_last.all():
        ends = stops[is_last]
        stops = np.repeat(ends, np.diff(ends, prepend=0))
    return length.starts(times, firsts) if length else firsts, stops, False


def _earlier(stops: Integers, horizon: int) -> Integers:
    """For each row, the last whose window stops short of it, and has no target from after it."""
    return np.searchsorted(stops, np.arange(len(stops)) - max(horizon - 1, 0), "right") - 1


def _half_lives(
    half_life: float | Duration, times: Times | None, complete: Flags | None, rows: int
) -> Floats:
    """From each complete row to the one before."""
    if isinstance(half_life, Duration):
        assert times is not None
        return half_life.between(times if complete is None else times[complete])
    if complete is None:
        return np.full(rows, 1 / half_life)
    return np.diff(np.flatnonzero(complete), prepend=0) / half_life


def _for_each_input_row(fits: pl.DataFrame, used: Flags) -> pl.DataFrame:
    if used.all():
        return fits
    figures = fits.columns[fits.columns.index("fit_n") + 1 :]
    left_out = fits.clear(1).with_columns(
        [pl.lit(np.nan).alias(name) for name in figures],
        fit_status=pl.lit("left_out"),
        fit_n=pl.lit(0, fits.schema["fit_n"]),
    )
    return pl.concat([fits, left_out])[np.where(used, np.cumsum(used) - 1, len(fits))]
