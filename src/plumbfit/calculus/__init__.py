"""The calculus behind the fit, as tools for checking your own."""

from plumbfit.calculus.classification import Classification, Counterexample, classify
from plumbfit.calculus.gradient_check import GradientCheck, check_gradient
from plumbfit.calculus.hyperplane import Hyperplane
from plumbfit.core.objectives.quadratic import Minimisers, Quadratic

__all__ = [
    "Classification",
    "Counterexample",
    "GradientCheck",
    "Hyperplane",
    "Minimisers",
    "Quadratic",
    "check_gradient",
    "classify",
]
