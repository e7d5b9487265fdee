"""Pictures of fits and of solvers. Each function returns a Plotly figure."""

from plumbfit.views.coefficients import coefficients, penalty_path
from plumbfit.views.convergence import convergence
from plumbfit.views.diagnostics import diagnostics
from plumbfit.views.events import event_study
from plumbfit.views.fit import fit
from plumbfit.views.geometry import chord, hyperplane
from plumbfit.views.objective import objective
from plumbfit.views.validation import validation_curve

__all__ = [
    "chord",
    "coefficients",
    "convergence",
    "diagnostics",
    "event_study",
    "fit",
    "hyperplane",
    "objective",
    "penalty_path",
    "validation_curve",
]
