"""Linear regression that is fast, accurate and right by default. Start with `fit`."""

import importlib
from typing import TYPE_CHECKING

from plumbfit import errors as errors
from plumbfit import process as _process  # noqa: F401 (it must see every fork)

if TYPE_CHECKING:
    from plumbfit import calculus as calculus
    from plumbfit import plot as plot
    from plumbfit import solvers as solvers
    from plumbfit.core.parallel.threads import set_threads as set_threads
    from plumbfit.errors import ConvergenceWarning as ConvergenceWarning
    from plumbfit.errors import InputError as InputError
    from plumbfit.errors import MissingExtraError as MissingExtraError
    from plumbfit.errors import OutputError as OutputError
    from plumbfit.errors import PlumbfitError as PlumbfitError
    from plumbfit.errors import PlumbfitWarning as PlumbfitWarning
    from plumbfit.errors import UnavailableError as UnavailableError
    from plumbfit.fitting.comparison import compare as compare
    from plumbfit.fitting.cross_validation import cross_validate as cross_validate
    from plumbfit.fitting.either import objective as objective
    from plumbfit.fitting.from_arrays import fit_arrays as fit_arrays
    from plumbfit.fitting.from_formula import fit as fit
    from plumbfit.fitting.from_formulas import fit_many as fit_many
    from plumbfit.fitting.groups import fit_groups as fit_groups
    from plumbfit.fitting.nested import anova as anova
    from plumbfit.fitting.rolling import fit_rolling as fit_rolling
    from plumbfit.fitting.selection import select as select
    from plumbfit.inference.covariance import Cluster as Cluster
    from plumbfit.inference.covariance import Cov as Cov
    from plumbfit.inference.covariance import DriscollKraay as DriscollKraay
    from plumbfit.inference.covariance import NeweyWest as NeweyWest
    from plumbfit.model import Model as Model
    from plumbfit.model import load as load
    from plumbfit.model.tabulation import tabulate as tabulate
    from plumbfit.solvers.minimize import minimize as minimize
    from plumbfit.solvers.solution import DivergenceError as DivergenceError
    from plumbfit.sources.options import Files as Files
    from plumbfit.sources.options import Query as Query
    from plumbfit.views.lab import lab as lab
    from plumbfit.views.report import report as report

__version__ = "0.1.0"

# Each name loads on first use, so that `import plumbfit` costs nothing.
_SUBMODULES = ("calculus", "plot", "solvers")
_HOMES = {
    "Cluster": "inference.covariance",
    "ConvergenceWarning": "errors",
    "Cov": "inference.covariance",
    "DivergenceError": "solvers.solution",
    "DriscollKraay": "inference.covariance",
    "Files": "sources.options",
    "InputError": "errors",
    "MissingExtraError": "errors",
    "Model": "model",
    "NeweyWest": "inference.covariance",
    "OutputError": "errors",
    "PlumbfitError": "errors",
    "PlumbfitWarning": "errors",
    "Query": "sources.options",
    "UnavailableError": "errors",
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
_PICTURES = {"lab", "plot", "report"}  # which need an extra


def _load(name: str) -> object:
    if name in _SUBMODULES:
        return importlib.import_module(f"plumbfit.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'plumbfit' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"plumbfit.{_HOMES[name]}"), name)
    return globals()[name]


if not TYPE_CHECKING:  # a type checker would take any misspelt name for one that it can load
    __getattr__ = _load
    __all__ = sorted({*_SUBMODULES, *_HOMES} - _PICTURES)


def __dir__() -> list[str]:
    from importlib.util import find_spec

    # help() fetches every name listed, and would fail on one whose extra is missing.
    lacking = set() if find_spec("plotly") and find_spec("jinja2") else _PICTURES
    return sorted({*_SUBMODULES, *_HOMES, "__version__"} - lacking)
