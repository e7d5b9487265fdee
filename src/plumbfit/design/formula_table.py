"""The user's data, opened for a formula that is yet to be fitted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Self, TypeVar

from plumbfit.core.parallel.pile import Pile
from plumbfit.design.design import Design
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.design.history import Timeline
from plumbfit.design.learning import learn_states
from plumbfit.design.level_checks import check_levels, refuse_twins
from plumbfit.design.opening import Settings, open_source, reader_for, with_dot
from plumbfit.design.role_columns import Binding, RoleColumns, named_columns
from plumbfit.design.roles import Roles, text_of
from plumbfit.design.tally import Tally, piled_tally
from plumbfit.errors import InputError
from plumbfit.formula.grammar import parse
from plumbfit.formula.terms import Formula
from plumbfit.formula.transform import State, States
from plumbfit.sources.batch import Batch
from plumbfit.sources.names import find_columns
from plumbfit.sources.options import Data, Missing, missing_texts
from plumbfit.sources.parts import MOST_ROWS
from plumbfit.sources.reader import Reader, Readings

Result = TypeVar("Result")


@dataclass(frozen=True)
class FormulaTable:
    formula: Formula
    reader: Reader
    roles: RoleColumns
    settings: Settings
    _learned: dict[str, State] = field(default_factory=dict, init=False)

    @classmethod
    def open(
        cls,
        text: str,
        data: Data,
        roles: Roles,
        na: Missing | None,
        client: object = None,
        most_rows: int = MOST_ROWS,
        series: Sequence[str] = (),
        reducible: bool = False,
    ) -> Self:
        """Without a panel, lags run within each combination of the columns `series`.

        `reducible`: whether the caller can take absorbed effects and instruments.
        """
        formula = parse(text)
        if formula.is_reduced and not reducible:
            fix = ", or write an effect with few levels as + C(column)"
            raise InputError(
                "Absorbed effects and instruments, after a |, are only for fitting one model at a "
                f"time. Use fit, with where= to choose its rows{'' if formula.endogenous else fix}."
            )
        source = open_source(data, [*formula.mentioned, *named_columns(roles)], client)
        header = source.first.header
        columns = (binding := Binding(header)).of(roles)
        formula = with_dot(formula, header, [c for c in columns.serving if c not in binding.extras])
        found = find_columns(
            (use.column for use in formula.uses()), header.columns, header.origin.name
        )
        settings = Settings(
            text_of(roles.weights),
            roles.where,
            missing_texts(na),
            {name: header.columns[k] for name, k in found.items() if name != header.columns[k]},
            Timeline.of(roles, series) if formula.lags else None,
        )
        reader = reader_for(source, formula, columns, binding.extras, settings, most_rows=most_rows)
        return cls(formula, reader, columns, settings)

    @property
    def _states(self) -> States:
        """Not a cached_property, whose lock in Python 3.11 would stop other threads' fits."""
        if self.formula.learners and not self._learned:
            self.reader.require_rereadable(self.formula.learners[0].key)
            self._learned.update(learn_states(self.formula, self.reader, self.roles.weights))
        return self._learned

    def design(self) -> Design:
        """Its readings are a guess, until a pass is complete."""
        return Design.of(self.formula, self.reader.readings, {})

    def scan(
        self,
        task: Callable[[Design, RoleColumns, Batch], Result],
        merge: Callable[[Result, Result], Result],
    ) -> tuple[Design, Result]:
        """One pass, with the design that it bore out."""
        states, designs = self._states, list[Design]()

        def prepare(readings: Readings) -> Callable[[Batch], Result]:
            designs.append(Design.of(self.formula, readings, states))
            return partial(task, designs[-1], self.roles)

        result = self.reader.scan(prepare, merge)
        for transform in self.formula.transforms:
            transform.require_fitting(self.reader.readings)
        self.roles.require_fitting(self.reader.readings)
        return designs[-1], result

    def tallied(self) -> tuple[FormulaInputs, Tally]:
        design, pile = self.scan(piled_tally, Pile.absorb)
        return self.inputs(design, tally := pile.total()), tally

    def inputs(self, design: Design, tally: Tally) -> FormulaInputs:
        """With the checks and the warnings that are due."""
        inputs = FormulaInputs.of(design, tally, self.settings)
        refuse_twins(design, inputs.levels, self.reader.is_written)
        check_levels(design, inputs.levels, tally)
        if not (inputs.terms or design.formula.effects):
            raise InputError("The formula gives no columns, so there is nothing to fit.")
        inputs.census.report()
        return inputs
