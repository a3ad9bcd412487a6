"""A progress bar for terminals and notebooks."""

import sys
import time
from collections.abc import Callable

_SECONDS_BETWEEN_DRAWS = 0.2


def someone_watches() -> bool:
    """False where standard error goes to a log."""
    in_notebook = type(sys.stderr).__module__.startswith(("ipykernel", "google.colab"))
    return in_notebook or bool(getattr(sys.stderr, "isatty", bool)())


class Bar:
    """Redraws one line with carriage returns, which notebooks follow as terminals do."""

    def __init__(self, line: Callable[[], str]) -> None:
        self._line = line
        self._shown = ""
        self._drawn_at = time.monotonic()

    def __call__(self, stage: str, done: int, total: int) -> None:
        if time.monotonic() - self._drawn_at < _SECONDS_BETWEEN_DRAWS:
            return
        self._drawn_at = time.monotonic()
        self._draw(self._line())

    def clear(self) -> None:
        if self._shown:
            self._draw("", end="\r")

    def _draw(self, line: str, end: str = "") -> None:
        print(f"\r{line:{len(self._shown)}}", end=end, file=sys.stderr, flush=True)
        self._shown = line
