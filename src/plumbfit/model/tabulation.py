"""Models side by side, as in a paper."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from plumbfit.checks import check_count, check_number
from plumbfit.errors import InputError
from plumbfit.model import Model, estimate_of
from plumbfit.output import replacing
from plumbfit.text import table_formats
from plumbfit.text.side_by_side import Grid, Layout

_STARS = (0.1, 0.05, 0.01)
_FORMATS: dict[str, Callable[[Grid], str | bytes]] = {
    ".txt": lambda grid: table_formats.plain(grid) + "\n",
    ".md": table_formats.markdown,
    ".tex": table_formats.latex,
    ".html": table_formats.page,
    ".docx": table_formats.word,
}


@dataclass(frozen=True, repr=False)
class ModelTable:
    """It prints, and shows in a notebook. LaTeX, HTML and Word need the `tables` extra."""

    _grid: Grid

    def __repr__(self) -> str:
        return table_formats.plain(self._grid)

    def _repr_html_(self) -> str:
        return table_formats.notebook(self._grid)

    def to_markdown(self) -> str:
        """A pipe table, with its notes below."""
        return table_formats.markdown(self._grid)

    def to_latex(self) -> str:
        """For a document that uses booktabs, makecell, tabularx and threeparttable."""
        return table_formats.latex(self._grid)

    def to_html(self) -> str:
        """A whole page."""
        return table_formats.page(self._grid)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it to `path`, whose suffix is .txt, .md, .tex, .html or .docx."""
        content = format_for(path)(self._grid)
        with replacing(path) as file:
            file.write(content.encode() if isinstance(content, str) else content)


def format_for(path: str | os.PathLike[str]) -> Callable[[Grid], str | bytes]:
    if (suffix := Path(path).suffix.lower()) not in _FORMATS:
        raise InputError(
            f"Cannot tell a table's format from {path}. End it with one of {', '.join(_FORMATS)}."
        )
    return _FORMATS[suffix]


def tabulate(
    models: Model | Iterable[Model] | Mapping[str, Model],
    keep: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    stars: bool | Sequence[float] = True,
    *,
    digits: int = 3,
) -> ModelTable:
    """Set models side by side, with their errors, absorbed effects, covariance, rows and R².

    Args:
        models: A list, or a dict by the heading of each one's column.
        keep: The terms to show, in this order. Each is a term such as "make[T.Birch]", a
            formula's term such as "make", or else a regular expression.
        drop: The terms to leave out, given likewise.
        labels: Other names for terms, factors, targets and absorbed effects.
        stars: The p-values below which a term gets one more star; by default 0.1, 0.05 and 0.01.
            False for none.
        digits: Decimal places. A small number gets more, so that two of its digits show.
    """
    check_count("digits", digits, 0)
    check_number("digits", digits, high=18)
    if not isinstance(labels := labels or {}, Mapping):
        raise InputError('labels must be a dict, such as {"educ": "Years of school"}.')
    layout = Layout(
        None if keep is None else _names("keep", keep),
        _names("drop", drop or ()),
        {name: str(label) for name, label in labels.items()},
        _levels(stars),
        digits,
    )
    return ModelTable(layout.grid({name: estimate_of(m) for name, m in _headed(models).items()}))


def _headed(models: Model | Iterable[Model] | Mapping[str, Model]) -> dict[str, Model]:
    if isinstance(models, Mapping):
        headed = {str(heading): model for heading, model in models.items()}
    else:
        listed = models if isinstance(models, Iterable) else [models]
        headed = {f"({k})": model for k, model in enumerate(listed, 1)}
    if not headed:
        raise InputError("There are no models to tabulate.")
    for model in headed.values():
        if not isinstance(model, Model):
            raise InputError(
                f"tabulate takes plumbfit's models, not a {type(model).__name__}. For a saved "
                "one, call plumbfit.load; for a selection or a penalty path, pass its .model."
            )
    return headed


def _names(option: str, given: str | Sequence[str]) -> list[str]:
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{option} must be a term's name or a list of them, not {given!r:.60}.")
    return names


def _levels(stars: bool | Sequence[float]) -> list[float]:
    if not isinstance(stars, Iterable):
        if stars not in (True, False, None):
            raise InputError("stars must be True, False or a list of p-values, such as [0.05].")
        return list(_STARS) if stars else []
    for level in (levels := list(stars)):
        check_number("Each of stars", level, high=1, above=True)
    return sorted(set(levels), reverse=True)
