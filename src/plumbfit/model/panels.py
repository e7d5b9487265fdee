"""What a model with absorbed effects or instruments has besides."""

from typing import TYPE_CHECKING

from plumbfit.design.effects import Effects
from plumbfit.errors import UnavailableError
from plumbfit.inference.structure import Instruments, Test
from plumbfit.model.holder import Holder
from plumbfit.text import figures

if TYPE_CHECKING:
    import polars as pl


class Panels(Holder):
    def _effects(self, what: str) -> Effects:
        if not (effects := self._estimate.effects):
            raise UnavailableError(f'{what} needs absorbed effects, as in "y ~ x | worker".')
        return effects

    def _instruments(self, what: str) -> Instruments:
        if not (instruments := self._estimate.instruments):
            raise UnavailableError(f'{what} needs instruments, as in "y ~ x | d ~ z".')
        return instruments

    @property
    def n_singletons(self) -> int:
        """Rows left out, and so not in `n`, for being alone in a level of an absorbed effect."""
        return effects.singletons if (effects := self._estimate.effects) else 0

    @property
    def r2_within(self) -> float:
        """The share that the terms explain of what the absorbed effects leave."""
        self._effects("r2_within")
        assert self._estimate.structure is not None
        return self._estimate.structure.r2_within

    def fixed_effects(self) -> "pl.DataFrame":
        """effect, level (as text), n and value, for each absorbed level that has rows.

        A prediction is the sum of its levels' values and its terms. The first effect takes up the
        intercept; in each other, the first level of each connected part is zero.
        """
        import polars as pl

        effects, line = self._effects("fixed_effects"), self._estimate.line
        values, tables = effects.normalised(), []
        values[effects.places[effects.names[0]]] += line.level - line.coef[1:] @ line.shift[1:]
        for name in effects.names:
            numbers = effects.in_order(name)
            levels = effects.levels[name][numbers - effects.places[name].start]
            is_whole = levels.dtype.kind in "iu"
            texts = pl.Series(levels if is_whole else list(map(_level_text, levels.tolist())))
            n, value = pl.Series(effects.counts[numbers]), pl.Series(values[numbers])
            tables.append(pl.select(effect=pl.lit(name), level=texts.cast(str), n=n, value=value))
        return pl.concat(tables)

    @property
    def first_stage(self) -> "pl.DataFrame":
        """term, f and p: the test, with the model's covariance, that instruments predict a term."""
        self._instruments("first_stage")
        self._estimate.require("The first stage", errors=True)
        return figures.frame(figures.first_stage(self._estimate))

    @property
    def sargan(self) -> Test:
        """The χ² test that the instruments agree, for classical errors. NaN with none to spare."""
        return self._instruments("sargan").sargan

    @property
    def wu_hausman(self) -> Test:
        """The F test that the instrumented terms are exogenous after all, for classical errors."""
        return self._instruments("wu_hausman").wu_hausman


def _level_text(level: object) -> str:
    return ":".join(map(str, level)) if isinstance(level, tuple) else str(level)
