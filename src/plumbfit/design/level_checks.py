"""Categories, and columns under the dot, that are probably not what the user meant."""

import re
from collections.abc import Callable

import numpy as np

from plumbfit.design.design import Design, Levels
from plumbfit.design.tally import Tally
from plumbfit.errors import InputError, warn
from plumbfit.formula.grammar import parse
from plumbfit.sources.columns.conversion import high_part
from plumbfit.sources.columns.kinds import Kind, Level, Need, Use
from plumbfit.sources.names import in_formula, loose_level

_ID_NAME = re.compile(
    r"(.*[\s_.-])?(?i:id)|.*[a-z](ID|Id)|Unnamed: \d+|\.\.\.1"
    r"|(?i:row[\s_.]?(names?|id|nr|no|num|number))"
)
_MAYBE_ROW_NUMBER = re.compile(r"(?i)index|idx|level_0|row|obs|no\.?|nr\.?|#")


def check_levels(design: Design, levels: Levels, tally: Tally) -> None:
    rows = tally.moments.n
    _refuse_identifiers(design, levels, tally)
    for name, found in levels.items():
        if len(found) == 1 and design.formula.intercept:
            warn(f"{name} has only one level, {found[0]!r}, so it explains nothing.")
        if design.categories[name].is_marked or not _names_rows(len(found), rows):
            continue
        quoted = in_formula(name)
        count = f"{len(found):,} values in {rows:,} rows, such as {found[0]!r}"
        if design.reading_of(name).kind is Kind.PERIOD:
            raise InputError(
                f"{name} is a period with {count}. For a trend in time, write I({quoted}); for a "
                f"term for each period, C({quoted})."
            )
        if len(found) > 20:
            fix = (
                f"If it holds numbers or dates, convert it; if it is a category, write C({quoted})."
            )
            if all(str(level).removeprefix("-").isdecimal() for level in found):
                raise InputError(f"{name} is text with {count}. {fix}")
            warn(f"{name} is text with {count}, and each became a term. {fix}")


def _names_rows(levels: int, rows: int) -> bool:
    return (levels >= 4 and levels >= 0.9 * rows) or (levels > 20 and levels > rows / 2)


def _refuse_identifiers(design: Design, levels: Levels, tally: Tally) -> None:
    formula, rows = design.formula, tally.moments.n
    if not formula.dot:
        return
    written = parse(formula.text).factors
    for name in formula.dot:
        if name in written or name not in formula.factors:
            continue
        count, evidence = len(levels.get(name, ())), ""
        if _names_rows(count, rows):
            evidence = f": it has {count:,} values in {rows:,} rows"
        elif not (_ID_NAME.fullmatch(name) or (not count and _numbers_the_rows(name, tally))):
            continue
        raise InputError(
            f"The . in the formula takes in {name!r}, which looks like a name, an ID or a row "
            f"number{evidence}. Leave it out with - {in_formula(name)}, or keep it with + "
            f"{in_formula(name)}."
        )


def _numbers_the_rows(name: str, tally: Tally) -> bool:
    """Whether it is named like a row number, and holds whole numbers that never repeat."""
    if not (_MAYBE_ROW_NUMBER.fullmatch(name) and tally.sample.rows):
        return False
    parts = [high_part(batch.numbers(Use(name, Need.TERM))) for batch in tally.sample.blocks()]
    return all((part % 1 == 0).all() and len(np.unique(part)) == len(part) for part in parts)


def refuse_twins(design: Design, levels: Levels, is_written: Callable[[str], bool]) -> None:
    """For typed-in cells, where Ford and FORD are more likely a slip than two makes."""
    for name, found in levels.items():
        seen: dict[str, Level] = {}
        for level in found if design.categories[name].is_plain and is_written(name) else ():
            if (twin := seen.setdefault(loose_level(level), level)) != level:
                raise InputError(
                    f"{name} has the levels {twin!r} and {level!r}, which differ only in letter "
                    "case or the like. If they are the same, spell them alike; if not, write "
                    f"C({in_formula(name)})."
                )
