"""One quantization, as ONNX Runtime's arguments describe it."""

from __future__ import annotations

from typing import Any

from ..errors import UnsupportedError
from ..mapping import native_mapping, native_target
from ..model import Model, ModelLike, load
from ..stages import lower, plan
from ..statistics import Statistics
from ._selection import Selection
from ._settings import Settings


class Quantization:
    """Checks all that it can before the samples are read."""

    def __init__(self, model: ModelLike, selection: Selection, settings: Settings) -> None:
        self.model: Model = load(model)
        self._selection = selection
        self._rules: dict[str, Any] = selection.apply(self.model, settings)
        self._target = settings.target
        self.model._native.check_rules(native_mapping("config", self._rules), native_target(self._target))

    def finish(self, statistics: Statistics | None) -> Model:
        planned = plan(self.model, self._rules, self._target, statistics)
        if idle := planned._native.idle_tensor_rules():
            raise UnsupportedError(
                f"extra_options['TensorQuantOverrides'] is not honoured for {', '.join(map(repr, idle))}, "
                "since no quantized node reads or writes them as data; leave them out"
            )
        self._selection.report(planned)
        return lower(self.model, planned)
