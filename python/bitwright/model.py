"""ONNX models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from . import _arguments, _core
from ._arguments import PathLike
from ._job import Job
from ._saving import Saveable
from .errors import InputError

if TYPE_CHECKING:
    import onnx


class Proto(Protocol):
    """A message of the `onnx` package, which Bitwright does not need to have installed."""

    def SerializeToString(self) -> bytes: ...


@dataclass(frozen=True)
class Port:
    """An input or output. An extent is a number, a symbol or None; `type` is None for what is no tensor."""

    name: str
    type: str | None
    shape: list[int | str | None] | None

    def __str__(self) -> str:
        extents = ",".join("?" if extent is None else str(extent) for extent in self.shape or [])
        return f"{self.name!r}: {self.type or 'no tensor'}{'' if self.shape is None else f'[{extents}]'}"


class Model(Saveable):
    """An ONNX model, from `load` or from a job. It never changes."""

    def __init__(self, native: _core.Model) -> None:
        if not isinstance(native, _core.Model):
            _arguments.refuse_type("the argument of Model()", native, "it to bitwright.load() instead")
        self._native = native

    @property
    def inputs(self) -> list[Port]:
        """What samples must feed."""
        return [Port(*port) for port in self._native.inputs()]

    @property
    def outputs(self) -> list[Port]:
        """What the model returns."""
        return [Port(*port) for port in self._native.outputs()]

    def save(self, path: PathLike, *, external_data: bool = False) -> None:
        """Writes the model whole or not at all, and never over a file that it was loaded or made from.

        A name in `.tflite` gets that format, and one in `.h` a header for firmware. In ONNX the weights go to
        `PATH.data` with `external_data`, and always above 2 GB.
        """
        job = Job()
        file = _arguments.path("path", path)
        arguments = (file, self._inputs, _arguments.flag("external_data", external_data))
        is_onnx = _core.Model.is_onnx_name(file)
        job.run(lambda: self._native.save(job.monitor, *arguments, context=None if is_onnx else job.context()))

    def to_bytes(self) -> bytes:
        """A serialized ModelProto, as `onnxruntime.InferenceSession` takes it."""
        return Job().run(self._native.serialize)

    def to_proto(self) -> onnx.ModelProto:
        """The same as an `onnx.ModelProto`. This needs the `onnx` package."""
        import onnx

        return onnx.load_model_from_string(self.to_bytes())

    def __reduce__(self) -> tuple[Any, ...]:
        return load, (self.to_bytes(),)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, ports)) for ports in (self.inputs, self.outputs))
        return f"<Model ({inputs}) -> ({outputs})>"


ModelLike: TypeAlias = Model | PathLike | bytes | Proto


def is_proto(value: object, message_name: str) -> bool:
    return type(value).__name__ == message_name and hasattr(value, "SerializeToString")


def native_model(model: Any, job: Job, name: str = "model") -> _core.Model:
    """Call it on the job's thread."""
    if isinstance(model, Model):
        model._native.require_intact()
        job.reads(model)
        return model._native
    if _arguments.is_path(model):
        folder = job.folders[name] = _core.Folder.load(_arguments.path(name, model), job.monitor)
        job.reads(*folder.sources())
        return folder.main()
    if is_proto(model, "ModelProto"):
        try:
            model = model.SerializeToString()
        except Exception as error:  # Each of protobuf's back ends has a class of its own for this.
            raise InputError(
                f"{name} cannot be serialized ({error}); save it with external data, and give its path"
            ) from error
    if not isinstance(model, bytes | bytearray | memoryview):
        _arguments.refuse_type(name, model, "a path, bytes, an onnx.ModelProto or a bitwright.Model")
    return _core.Model.parse(bytes(model), job.monitor)


def load(model: ModelLike) -> Model:
    """Reads a model from a path, bytes or an `onnx.ModelProto`, so that several jobs can share it."""
    job = Job()
    return job.run(lambda: Model(native_model(model, job)))


# By a symbol, its size; or by an input's name, its whole shape.
Shapes: TypeAlias = Mapping[str, int | Sequence[int]]


def with_shapes(model: _core.Model, shapes: Any) -> _core.Model:
    if shapes is None:
        return model
    if not isinstance(shapes, Mapping):
        _arguments.refuse_type("fix_shape", shapes, 'a dict, as in {"batch": 1} or {"image": [1, 3, 224, 224]}')
    pairs = []
    for name, shape in shapes.items():
        sizes = shape if isinstance(shape, list | tuple) else [shape]
        place = f"a size of '{name}'"
        pairs.append((_arguments.text("a name", name), [_arguments.integer(place, size, 1, 2**40) for size in sizes]))
    return _core.fix_shapes(model, pairs)


def fix_shapes(model: ModelLike, shapes: Shapes) -> Model:
    """Fixes symbolic dimensions, as in {"batch": 1}, or whole inputs. The model's statistics still serve."""
    job = Job()
    return job.run(lambda: Model(with_shapes(native_model(model, job), shapes)))
