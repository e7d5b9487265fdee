"""Ways to minimise an objective. Each takes an objective and gives a `Solution`."""

from plumbfit.core.objectives.objective import Objective
from plumbfit.solvers.choice import SolverName, SolverOption
from plumbfit.solvers.closed_form import ClosedForm
from plumbfit.solvers.coordinate_descent import CoordinateDescent
from plumbfit.solvers.driver import Solver
from plumbfit.solvers.gradient_descent import GradientDescent
from plumbfit.solvers.lsmr import LSMR
from plumbfit.solvers.search import GridSearch, RandomSearch
from plumbfit.solvers.sgd import SGD
from plumbfit.solvers.solution import DivergenceError, History, Solution, Step

__all__ = [
    "LSMR",
    "SGD",
    "ClosedForm",
    "CoordinateDescent",
    "DivergenceError",
    "GradientDescent",
    "GridSearch",
    "History",
    "Objective",
    "RandomSearch",
    "Solution",
    "Solver",
    "SolverName",
    "SolverOption",
    "Step",
]
