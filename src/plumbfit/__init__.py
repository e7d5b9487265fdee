"""Linear regression that is fast, accurate and right by default. Start with `fit`."""

import importlib
from typing import TYPE_CHECKING

from plumbfit import process as _process  # noqa: F401 (it must see every fork)
from plumbfit.errors import (
    ConvergenceWarning,
    InputError,
    MissingExtraError,
    OutputError,
    PlumbfitError,
    PlumbfitWarning,
    UnavailableError,
)

if TYPE_CHECKING:
    from plumbfit import calculus, solvers
    from plumbfit import plot as plot
    from plumbfit.core.parallel.threads import set_threads
    from plumbfit.fitting.comparison import compare
    from plumbfit.fitting.cross_validation import cross_validate
    from plumbfit.fitting.either import objective
    from plumbfit.fitting.from_arrays import fit_arrays
    from plumbfit.fitting.from_formula import fit
    from plumbfit.fitting.from_formulas import fit_many
    from plumbfit.fitting.groups import fit_groups
    from plumbfit.fitting.nested import anova
    from plumbfit.fitting.rolling import fit_rolling
    from plumbfit.fitting.selection import select
    from plumbfit.inference.covariance import Cluster, Cov, DriscollKraay, NeweyWest
    from plumbfit.model import Model, load
    from plumbfit.model.tabulation import tabulate
    from plumbfit.solvers.minimize import minimize
    from plumbfit.solvers.solution import DivergenceError
    from plumbfit.sources.options import Files, Query
    from plumbfit.views.lab import lab as lab
    from plumbfit.views.report import report as report

__version__ = "0.1.0"

# Each name loads on first use, so that `import plumbfit` costs nothing.
_SUBMODULES = ("calculus", "plot", "solvers")
_HOMES = {
    "Cluster": "inference.covariance",
    "Cov": "inference.covariance",
    "DivergenceError": "solvers.solution",
    "DriscollKraay": "inference.covariance",
    "Files": "sources.options",
    "Model": "model",
    "NeweyWest": "inference.covariance",
    "Query": "sources.options",
    "anova": "fitting.nested",
    "compare": "fitting.comparison",
    "cross_validate": "fitting.cross_validation",
    "fit": "fitting.from_formula",
    "fit_arrays": "fitting.from_arrays",
    "fit_groups": "fitting.groups",
    "fit_many": "fitting.from_formulas",
    "fit_rolling": "fitting.rolling",
    "lab": "views.lab",
    "load": "model",
    "minimize": "solvers.minimize",
    "objective": "fitting.either",
    "report": "views.report",
    "select": "fitting.selection",
    "set_threads": "core.parallel.threads",
    "tabulate": "model.tabulation",
}

# Without plot, lab and report, so that `from plumbfit import *` needs no extra.
__all__ = [
    "Cluster",
    "ConvergenceWarning",
    "Cov",
    "DivergenceError",
    "DriscollKraay",
    "Files",
    "InputError",
    "MissingExtraError",
    "Model",
    "NeweyWest",
    "OutputError",
    "PlumbfitError",
    "PlumbfitWarning",
    "Query",
    "UnavailableError",
    "anova",
    "calculus",
    "compare",
    "cross_validate",
    "fit",
    "fit_arrays",
    "fit_groups",
    "fit_many",
    "fit_rolling",
    "load",
    "minimize",
    "objective",
    "select",
    "set_threads",
    "solvers",
    "tabulate",
]


def _load(name: str) -> object:
    if name in _SUBMODULES:
        return importlib.import_module(f"plumbfit.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'plumbfit' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"plumbfit.{_HOMES[name]}"), name)
    return globals()[name]


if not TYPE_CHECKING:  # a type checker would take any misspelt name for one that it can load
    __getattr__ = _load


def __dir__() -> list[str]:
    from importlib.util import find_spec

    # help() fetches every name listed, and would fail on one whose extra is missing.
    pictures = ("lab", "plot", "report") if find_spec("plotly") and find_spec("jinja2") else ()
    return sorted({*__all__, *pictures, "__version__"})
