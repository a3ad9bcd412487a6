"""Models and encodings that other tools have made."""

from __future__ import annotations

from typing import Any, NamedTuple

from . import _arguments, _core
from ._arguments import PathLike
from ._job import Job
from ._saving import Saveable
from .model import Model, ModelLike, native_model
from .plans import Plan


class Encodings(Saveable):
    """Scales and zero points by the names of their tensors."""

    def __init__(self, native: _core.Encodings) -> None:
        if not isinstance(native, _core.Encodings):
            _arguments.refuse_type("the argument of Encodings()", native, "its path to Encodings.load() instead")
        self._native = native

    @staticmethod
    def load(path: PathLike) -> Encodings:
        """Reads AIMET's encodings, or a TensorRT calibration cache."""
        return Encodings(_core.Encodings.load(_arguments.path("path", path)))

    def save(self, path: PathLike) -> None:
        """Writes AIMET's version 1.0.0."""
        self._write(path, self._native.serialize(), "json")

    def __reduce__(self) -> tuple[Any, ...]:
        return _parse, (self._native.serialize(),)


def _parse(content: bytes) -> Encodings:
    return Encodings(_core.Encodings.parse(content))


def native_encodings(encodings: Any) -> _core.Encodings:
    if not isinstance(encodings, Encodings) and not _arguments.is_path(encodings):
        _arguments.refuse_type("encodings", encodings, "a bitwright.Encodings, or the path of a file")
    return (encodings if isinstance(encodings, Encodings) else Encodings.load(encodings))._native


class Imported(NamedTuple):
    """A float model and its plan: `lower(*imported)` gives the quantized model back."""

    model: Model
    plan: Plan


def _import(model: ModelLike) -> tuple[Model, Plan, Encodings]:
    job = Job()

    def work() -> tuple[Model, Plan, Encodings]:
        floats, plan, encodings = _core.import_plan(native_model(model, job), job.monitor)
        return Model(floats), Plan(plan), Encodings(encodings)

    return job.run(work)


def import_plan(model: ModelLike) -> Imported:
    """Takes a quantized model apart, whoever made it: Q and DQ, integer operators, or dynamic quantization."""
    return Imported(*_import(model)[:2])


def encodings_of(model: ModelLike) -> Encodings:
    """The encodings of a quantized model, by the names that the float model of `import_plan` gives its tensors."""
    return _import(model)[2]


def expand_fake_quant(model: ModelLike) -> Model:
    """Writes each FakeQuantize of the format "fake-quant" as a Q and a DQ."""
    job = Job()
    return job.run(lambda: Model(_core.expand_fake_quant(native_model(model, job))))
