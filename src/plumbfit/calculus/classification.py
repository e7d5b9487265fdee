"""Whether a function is linear, affine, convex or concave, judged by sampling."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from plumbfit.arrays import Floats, Function
from plumbfit.checks import check_count, finite_array
from plumbfit.core.objectives.functions import number_from
from plumbfit.errors import InputError

Shape: TypeAlias = Literal["linear", "affine", "convex", "concave", "neither"]

_ROUNDING, _NUDGE = 1e-12, 1e-8


@dataclass(frozen=True)
class Counterexample:
    """f(αx + (1 − α)z) is `actual`, where the chord has `expected`.

    Without z, f(αx) is `actual` and α·f(x) is `expected`.
    """

    x: Floats
    z: Floats | None
    alpha: float
    actual: float
    expected: float

    def __str__(self) -> str:
        sign, x = ">" if self.actual > self.expected else "<", np.array2string(self.x, precision=6)
        if self.z is None:
            return (
                f"f(αx) = {self.actual:.10g} {sign} αf(x) = {self.expected:.10g} at α = "
                f"{self.alpha:.6g}, x = {x}"
            )
        return (
            f"f(αx + (1 − α)z) = {self.actual:.10g} {sign} αf(x) + (1 − α)f(z) = "
            f"{self.expected:.10g} at α = {self.alpha:.6g}, x = {x}, z = "
            f"{np.array2string(self.z, precision=6)}"
        )


@dataclass(frozen=True, repr=False)
class Classification:
    """`kind` is the strongest property that no sample refuted, or "neither"."""

    kind: Shape
    counterexamples: dict[str, Counterexample]
    samples: int

    def __repr__(self) -> str:
        verdict = (
            "is neither convex nor concave" if self.kind == "neither" else f"looks {self.kind}"
        )
        lines = [f"Not {kind}: {example}." for kind, example in self.counterexamples.items()]
        caveat = (
            f"This is from {self.samples:,} chords. Sampling can refute a property, but not prove "
            "it."
        )
        return "\n".join([f"Within the bounds, f {verdict}.", *lines, caveat])


def classify(
    f: Function, bounds: ArrayLike, *, samples: int = 2000, seed: int = 0
) -> Classification:
    """Test f on chords of all lengths within a box.

    Args:
        f: Takes an array, or a number if `bounds` is one bare pair, and returns one number.
        bounds: A (low, high) pair for each variable.
        samples: How many chords.
        seed: The same seed gives the same chords.
    """
    check_count("samples", samples)
    (low, high), function = box_of(bounds), on_points(f, bounds)
    rng = np.random.default_rng(seed)
    x, z = _chords(rng, low, high, samples)
    alpha = rng.uniform(0.2, 0.8, samples)
    at_x, at_z, between = map(function, (x, z, np.clip(z + alpha[:, None] * (x - z), low, high)))
    chord = alpha * at_x + (1 - alpha) * at_z
    # Rounding is judged chord by chord: by the values, and by how much rounding x would move them.
    nudges = (high - low) * rng.uniform(-_NUDGE, _NUDGE, (2, *x.shape))
    near_x, near_z = map(function, np.clip(np.array([x, z]) + nudges, low, high))
    moved = np.abs(near_x - at_x) + np.abs(near_z - at_z)
    offset = float((np.maximum(-low, high) / (high - low)).max())
    typical = np.quantile(np.abs(at_x), 0.1)
    noise = _ROUNDING * (np.abs(at_x) + np.abs(at_z) + typical + moved / _NUDGE * offset)

    def refuting(gaps: Floats, z: Floats | None, *figures: Floats) -> Counterexample | None:
        if not (gaps > noise).any():
            return None
        i = np.where(gaps > noise, gaps, 0).argmax()
        return Counterexample(x[i], None if z is None else z[i], *(float(v[i]) for v in figures))

    with np.errstate(divide="ignore", invalid="ignore"):  # the least α that keeps αx within bounds
        least = np.nan_to_num(np.minimum(low / x, high / x), nan=0.0).max(axis=1).clip(0.5, 1)
    scaled, expected = function(np.clip(least[:, None] * x, low, high)), least * at_x
    bend = refuting(np.abs(between - chord), z, alpha, between, chord)
    found: dict[Shape, Counterexample | None] = {
        "linear": refuting(np.abs(scaled - expected), None, least, scaled, expected) or bend,
        "affine": bend,
        "convex": refuting(between - chord, z, alpha, between, chord),
        "concave": refuting(chord - between, z, alpha, between, chord),
    }
    strongest: Shape = next((kind for kind in found if not found[kind]), "neither")
    return Classification(strongest, {kind: v for kind, v in found.items() if v}, samples)


def _chords(
    rng: np.random.Generator, low: Floats, high: Floats, count: int
) -> tuple[Floats, Floats]:
    x, z = low + (high - low) * np.clip(rng.uniform(-0.05, 1.05, (2, count, len(low))), 0, 1)
    # Shape near zero is easily lost in a wide box.
    nearest = np.clip(0.0, low, high)
    zoom = 10 ** rng.uniform(-6, 0, (len(x[::4]), 1))
    x[::4], z[::4] = nearest + (x[::4] - nearest) * zoom, nearest + (z[::4] - nearest) * zoom
    # Short chords find dents; chords along one axis find curvature that the others would hide.
    z[1::3] = x[1::3] + (z - x)[1::3] * 10 ** rng.uniform(-3, 0, (len(z[1::3]), 1))
    is_axis = np.arange(len(low)) == rng.integers(len(low), size=(len(z[2::3]), 1))
    z[2::3] = np.where(is_axis, z[2::3], x[2::3])
    return x, z


def box_of(bounds: ArrayLike) -> Floats:
    """The lows and the highs."""
    pairs = np.atleast_2d(finite_array("bounds", bounds))
    if pairs.shape[1:] != (2,) or (pairs[:, 0] >= pairs[:, 1]).any():
        raise InputError("bounds needs a (low, high) pair for each variable, with low < high.")
    return pairs.T


def on_points(f: Function, bounds: ArrayLike) -> Callable[[Floats], Floats]:
    """f as a function of rows of points, which must all have finite values."""

    def values_at(points: Floats) -> Floats:
        values = np.array(
            [number_from(f, point) for point in (points[:, 0] if np.ndim(bounds) == 1 else points)]
        )
        if not (finite := np.isfinite(values)).all():
            raise InputError(
                f"f is not finite at {points[finite.argmin()].tolist()}. Narrow the bounds to its "
                "domain."
            )
        return values

    return values_at
