"""offset(): a term whose coefficient is 1. The fit is that of the target less it."""

from dataclasses import dataclass

from plumbfit.formula.syntax import Call
from plumbfit.formula.transform import Transform, Unary


@dataclass(frozen=True)
class Offset(Unary):
    """Only a mark, by which the grammar takes it out of the terms."""

    argument: Transform

    stands_alone = True

    @classmethod
    def of(cls, call: Call) -> Transform:
        call.expect("x")
        return cls(call.transform("x"))


FUNCTIONS = {"offset": Offset.of}
