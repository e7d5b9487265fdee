"""The command that writes the lab."""

import sys
from pathlib import Path
from typing import Annotated

import plumbfit
from plumbfit.cli import options
from plumbfit.cli.parsing import option
from plumbfit.cli.terminal import protect
from plumbfit.output import printable


def lab(
    formula: options.Formula,
    files: options.Data,
    output: Annotated[
        Path, option("FILE", "Write the page here; - for standard output.", "--output", "-o")
    ] = Path("lab.html"),
    terms: Annotated[
        list[str] | None,
        option("A,B", "The two coefficients on the axes. The rest are held at the optimum."),
    ] = None,
    weights: options.Weights = None,
    where: options.Where = None,
    order: options.Order = None,
    panel: options.Panel = None,
    seed: Annotated[int, option("N", "The seed of SGD and random search.")] = 0,
    na: options.Missing = None,
) -> None:
    """Write a page on which to watch the solvers work on your data."""
    protect(files.listed, output)
    chosen = _split(terms[0]) if terms and len(terms) == 1 else terms or None
    page = plumbfit.lab(
        formula,
        files,
        terms=chosen,
        weights=weights,
        where=where,
        order=order,
        panel=panel,
        na=na,
        seed=seed,
    )
    if str(output) == "-":
        sys.stdout.buffer.write(page.html.encode())
    else:
        page.save(output)
        print(f"Wrote {printable(str(output))}. Open it in a browser.", file=sys.stderr)


def _split(text: str) -> list[str]:
    """At the commas outside brackets, as a term such as poly(x, 2)[1] has its own."""
    terms, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == "," and not depth:
            terms.append("")
        else:
            terms[-1] += character
    return [term.strip() for term in terms]
