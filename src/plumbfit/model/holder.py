"""What the parts of a model share."""

from typing import NoReturn

from plumbfit.inference.estimate import Estimate


class Holder:
    """Holds an estimate, and can never be changed."""

    _estimate: Estimate

    def __init__(self, estimate: Estimate) -> None:
        self.__dict__["_estimate"] = estimate

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("A Model is immutable. update() and + give a new one.")

    __delattr__ = __setattr__
