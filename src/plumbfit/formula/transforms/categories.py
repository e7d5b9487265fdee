"""C(): any values as a category."""

from dataclasses import dataclass

from plumbfit.core.labels import Labels
from plumbfit.errors import InputError
from plumbfit.formula.transform import Call, Scope, Sql, SqlWriter, Transform, Unary
from plumbfit.sources.columns.kinds import Level


@dataclass(frozen=True)
class Category(Unary):
    argument: Transform
    baseline: Level | None = None  # None: the first level

    stands_alone = True

    @classmethod
    def of(cls, call: Call) -> Transform:
        call.expect("data", "contrasts")
        argument = call.transform("data", whole=True)
        if isinstance(argument, Category):
            argument = argument.argument
        elif argument.stands_alone:
            raise InputError(f"In {call.text}, the levels must come from one column of values.")
        baseline = _baseline(call.inner("contrasts")) if call.has("contrasts") else None
        return cls(argument.as_labels(), baseline)

    def labels(self, scope: Scope) -> Labels:
        return self.argument.labels(scope)

    def sql_label(self, writer: SqlWriter) -> Sql:
        return self.argument.sql_label(writer)


def _baseline(contrast: Call) -> Level | None:
    if contrast.function == "contr.treatment":
        contrast.expect("base", required=0)
        if not contrast.has("base") or contrast.literal("base") is not None:
            return contrast.literal("base")
    raise InputError(
        f"{contrast.text} is not allowed in C(). To choose a baseline, write "
        "C(column, contr.treatment('level'))."
    )


FUNCTIONS = dict.fromkeys(("C", "factor"), Category.of)
