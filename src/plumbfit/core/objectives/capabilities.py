"""What an objective can do for a solver, beyond giving its value and its gradient."""

from enum import Flag, auto


class Capability(Flag):
    """An objective lists its own in `capabilities`. Solvers ask through `solvers.needs`."""

    NONE = 0
    SMOOTH = auto()  # it has no corners
    LEAST_SQUARES = auto()  # it has an intercept or none, a penalty, and columns to standardise
    MOMENTS = auto()  # it can be factorised, and evaluated at a cost free of the rows
    OPTIMUM = auto()  # it knows its minimum and its curvature
    ROWS = auto()  # its rows can be read again
    ARRAYS = auto()  # and are one block in memory
    PRODUCTS = auto()  # it multiplies by X and by Xᵀ
    FUNCTION = auto()  # it is the user's: slow to call, of any shape, and with a start of its own
    EXAMPLES = auto()  # it is a mean over examples, each with a gradient
