"""The command that sets saved models side by side."""

from pathlib import Path
from typing import Annotated

import plumbfit
from plumbfit.cli.parsing import argument, option
from plumbfit.cli.terminal import protect
from plumbfit.errors import InputError

_TERM = "Repeat for more. A category's name stands for all its levels."


def table(
    models: Annotated[list[Path], argument("MODEL", "Saved models, one for each column.")],
    output: Annotated[
        Path | None,
        option("FILE", "Write a .txt, .md, .tex, .html or .docx file instead.", "--output", "-o"),
    ] = None,
    keep: Annotated[list[str] | None, option("TERM", f"A term to show. {_TERM}")] = None,
    drop: Annotated[list[str] | None, option("TERM", f"A term to hide. {_TERM}")] = None,
    label: Annotated[
        list[str] | None,
        option("NAME=TEXT", "Another name for a term or a target. Repeat for more."),
    ] = None,
    stars: Annotated[
        str, option("P,P", "The p-values below which a term gets one more star, or none.")
    ] = "0.1,0.05,0.01",
    digits: Annotated[int, option("N", "Decimal places.")] = 3,
) -> None:
    """Set saved models side by side."""
    protect(models, output)
    loaded = list(map(plumbfit.load, models))
    names = {name for model in loaded for name in (*model.terms, model.target)}
    labels = dict(_label(text, names) for text in label or ())
    drawn = plumbfit.tabulate(loaded, keep, drop, labels, _levels(stars), digits=digits)
    if output and str(output) != "-":
        drawn.save(output)
    else:
        print(drawn)


def _label(text: str, names: set[str]) -> tuple[str, str]:
    """Both sides may have an = of their own, as in I(x >= 1), so it is cut after a known name."""
    cuts = [k for k, symbol in enumerate(text) if symbol == "="]
    if not cuts:
        raise InputError(f'--label takes NAME=TEXT, such as "educ=Years of school", not {text!r}.')
    outside = (k for k in cuts if text.count("(", 0, k) == text.count(")", 0, k))
    cut = next((k for k in cuts if text[:k] in names), next(outside, cuts[0]))
    return text[:cut], text[cut + 1 :]


def _levels(text: str) -> list[float]:
    try:
        return [] if text == "none" else list(map(float, text.split(",")))
    except ValueError:
        raise InputError(
            f"--stars takes p-values such as 0.05,0.01, or none, not {text!r}."
        ) from None
