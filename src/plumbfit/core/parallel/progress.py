"""A progress bar for long jobs: on a terminal only, and only after a second."""

import sys
import threading
import time
from typing import Any, Self

_DELAY = 1.0


class Progress:
    def __init__(self, unit: str, total: float | None = None) -> None:
        self._unit, self._total, self._done = unit, total, 0.0
        self._started = time.monotonic()
        self._visible = sys.stderr is not None and sys.stderr.isatty()
        self._bar: Any = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def advance(self, amount: float) -> None:
        if not self._visible:
            return
        with self._lock:
            self._done += amount
            seconds = time.monotonic() - self._started
            if seconds > _DELAY:
                self._bar = self._bar or self._start()
                text = f"{self._done:,.0f} {self._unit}, {self._done / seconds:,.0f} a second"
                self._bar.update(self._bar.task_ids[0], completed=self._done, description=text)

    def _start(self) -> Any:
        from rich import console, progress

        bar = progress.Progress(
            progress.BarColumn(),
            progress.TextColumn("{task.description}"),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        bar.add_task("", total=self._total)
        bar.start()
        return bar
