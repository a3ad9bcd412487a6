"""Runs native work on a thread of its own.

The caller's thread stays in Python. So Ctrl-C is heard at once, and the caller's generators, callbacks and log handlers
run where they were made, with their context variables and thread-local state.
"""

import importlib.util
import logging
import queue
import sys
import threading
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from . import _arguments, _core
from ._messages import in_python_terms, logger
from ._options import check_keywords, native_settings
from ._progress import Bar, someone_watches
from ._runtime import package_folders, runtime_library
from ._saving import files_behind, remember_inputs
from .errors import EngineError, InputError, MissingRuntimeError

T = TypeVar("T")

_SECONDS_BETWEEN_POLLS = 0.05
# Work that cannot be cut short, such as the runtime's loading of a model, ends unseen after this.
_SECONDS_TO_WIND_DOWN = 0.5


class _Abandoned(Exception):
    """Unwinds the work once the caller has left."""


class Job:
    """One call `of` a public function. `inputs` are those of its own parameters that may name files."""

    def __init__(
        self, options: Mapping[str, object] | None = None, *inputs: object, of: Callable[..., object] | None = None
    ) -> None:
        self._options = options or {}
        if of:
            check_keywords(of, self._options)
        self.settings, files = native_settings(self._options)
        self.settings.set_python(Path(sys.executable or ""))
        self.inputs: list[Path] = []
        # Each model that was given by its path has its files here, by the name of its parameter.
        self.folders: dict[str, _core.Folder] = {}
        self.reads(*inputs, *files)
        self.monitor = _core.Monitor()
        # Callbacks and files that native code only borrows.
        self.kept: list[object] = []
        self._engine: _core.Engine | None = None
        self._bar = Bar(self.monitor.line)
        self._show_progress = self._progress_listener(self._options.get("progress"))
        self._last_progress = self.monitor.progress()
        self._requests: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def reads(self, *inputs: object) -> None:
        """Nothing that `run` returns can be saved over these files."""
        self.inputs += [file for each in inputs for file in files_behind(each)]

    def use_engine(self, engine: object, address: object) -> None:
        """On the caller's thread, with which Ray ties the life of a cluster that it starts."""
        address = _arguments.optional_text("address", address)
        if _arguments.optional_text("engine", engine) in (None, "local"):
            if address is not None:
                raise InputError('`address` names a Ray cluster; give engine="ray" too')
            return
        if engine != "ray":
            raise InputError(f"there is no engine '{engine}'; use 'local' or 'ray'")
        if importlib.util.find_spec("ray") is None:
            raise EngineError("Ray is not installed; run \"pip install 'bitwright[ray]'\"")
        from ._ray import RayCarrier

        self._engine = _core.Engine(RayCarrier(address, self._named_runtime(), self.monitor))

    def _named_runtime(self) -> Path | None:
        named = self._options.get("runtime")
        return None if named is None else _arguments.path("runtime", named)

    def context(self) -> _core.Context:
        """Loads the runtime, if no earlier job has."""
        library = runtime_library(self._named_runtime())
        self.reads(library)
        try:
            context = _core.Context(self.monitor, self.settings, library, package_folders())
        except InputError as error:
            raise MissingRuntimeError(*error.args) from None
        if self._engine:
            _core.set_engine(context, self._engine)
        return context

    def on_caller(self, function: Callable[..., T], *arguments: object) -> T:
        """From the work's thread, has the caller's thread run `function`."""
        self._requests.put(partial(function, *arguments))
        reply: T = self._replies.get()
        if reply is _Abandoned:
            self._replies.put(_Abandoned)
            raise _Abandoned
        return reply

    def run(self, work: Callable[[], T]) -> T:
        results: list[T] = []
        failures: list[BaseException] = []

        def attempt() -> None:
            try:
                results.append(work())
            except BaseException as failure:
                failures.append(failure)
            self._requests.put(None)

        # No daemon: the interpreter must not shut down around native code.
        thread = threading.Thread(target=attempt, name="bitwright", daemon=False)
        try:
            thread.start()
            self._serve()
        except BaseException:
            self.monitor.stop()
            self._replies.put(_Abandoned)
            if thread.is_alive():
                thread.join(_SECONDS_TO_WIND_DOWN)
            raise
        finally:
            self._bar.clear()
        thread.join()
        if failures:
            raise failures.pop()
        remember_inputs(results[0], self.inputs)
        return results[0]

    def _serve(self) -> None:
        while (request := self._next_request()) is not None:
            self._replies.put(request())

    def _next_request(self) -> Callable[[], object] | None:
        """None once the work has ended."""
        while True:
            try:
                request = self._requests.get(timeout=_SECONDS_BETWEEN_POLLS)
            except queue.Empty:
                pass
            else:
                self._report()
                return request
            self._report()

    def _report(self) -> None:
        for is_warning, message in self.monitor.take_messages():
            self._bar.clear()
            logger.log(logging.WARNING if is_warning else logging.INFO, "%s", in_python_terms(message))
        if self._show_progress and (progress := self.monitor.progress()) != self._last_progress:
            self._last_progress = progress
            self._show_progress(*progress)

    def _progress_listener(self, wanted: object) -> Callable[[str, int, int], object] | None:
        if callable(wanted):
            return wanted
        return self._bar if (someone_watches() if wanted is None else _arguments.flag("progress", wanted)) else None
