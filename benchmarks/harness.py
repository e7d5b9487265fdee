"""Time contenders in turn, check that they agree, and print the ratio."""

import gc
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

PAUSE = 0.3  # idle BLAS threads spin for a while, and would slow the next contender
ROUNDS, SECONDS_A_RACE = 4, 20  # a race that has run this long stops after two rounds or more
SECONDS_A_TURN = 0.4

GROUPS: dict[str, Callable[[], Iterator["Race | Limit"]]] = {}


def group(cases):
    GROUPS[cases.__name__] = cases
    return cases


def close(tolerance):
    """Agreement to this fraction of the largest value."""

    def agrees(ours, theirs):
        ours, theirs = (np.asarray(answer, float).ravel() for answer in (ours, theirs))
        same_gaps = ours.shape == theirs.shape and np.array_equal(np.isnan(ours), np.isnan(theirs))
        return same_gaps and np.nanmax(np.abs(ours - theirs)) <= tolerance * np.nanmax(np.abs(ours))

    return agrees


@dataclass
class Race:
    """Each contender returns its answer. `target` is the least ratio to the fastest peer."""

    name: str
    ours: Callable
    peers: dict[str, Callable]
    target: float = 1.0
    agrees: Callable = field(default_factory=lambda: close(1e-7))
    rounds: int = ROUNDS
    seconds_a_turn: float = SECONDS_A_TURN
    ratio: float = np.nan  # once it has run

    def run(self):
        contenders = {"plumbfit": self.ours, **self.peers}
        answers, best = {}, dict.fromkeys(contenders, np.inf)
        self.ours()  # may compile
        deadline = time.perf_counter() + SECONDS_A_RACE
        for done in range(self.rounds):
            if done >= 2 and time.perf_counter() > deadline:
                break
            for name, call in contenders.items():
                fastest = min(best[peer] for peer in self.peers)
                if not 3 * fastest < best[name] < np.inf or name == "plumbfit":
                    answers[name], seconds = take_turn(call, self.seconds_a_turn)
                    best[name] = min(best[name], seconds)
        wrong = [name for name in self.peers if not self.agrees(answers["plumbfit"], answers[name])]
        peer = min(self.peers, key=best.get)
        ratio = self.ratio = best[peer] / best["plumbfit"]
        verdict = (
            f"DIFFERS from {', '.join(wrong)}"
            if wrong
            else "met"
            if ratio >= self.target
            else "MISSED"
        )
        times = f"{duration(best['plumbfit'])} | {peer} {duration(best[peer])}"
        print(f"| {self.name} | {times} | {ratio:.2f}x | {self.target:g}x, {verdict} |", flush=True)
        return not wrong


@dataclass
class Limit:
    """A figure of ours alone, and the most that it may be."""

    name: str
    value: float
    unit: str
    most: float | None = None

    def run(self):
        verdict = (
            ""
            if self.most is None
            else f"under {self.most:g} {self.unit}, {'met' if self.value < self.most else 'MISSED'}"
        )
        print(f"| {self.name} | {self.value:.3g} {self.unit} | | | {verdict} |", flush=True)
        return True


def take_turn(call, seconds=SECONDS_A_TURN):
    """The answer, and the best time of as many calls as fit in a turn."""
    gc.collect()
    time.sleep(PAUSE)
    times = []
    while sum(times) < seconds:
        started = time.perf_counter()
        answer = call()
        times.append(time.perf_counter() - started)
    return answer, min(times)


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def problem(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns))
    return X, X @ rng.standard_normal(columns) + 1 + rng.standard_normal(rows)


def table_of(X, y):
    """Columns by name, and the formula that uses them all."""
    columns = {f"x{j}": np.ascontiguousarray(X[:, j]) for j in range(X.shape[1])}
    return columns | {"y": y}, "y ~ " + " + ".join(columns)
