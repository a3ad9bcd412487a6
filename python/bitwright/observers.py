"""Watching, and changing, the values inside a running model."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from . import _arguments, _core
from ._job import Job
from ._options import takes_options_of
from ._samples import Data, SampleSource
from .model import Model, ModelLike, Proto, is_proto, native_model

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from typing_extensions import Unpack

    from . import _keywords
    from ._arrays import Packed


@takes_options_of("observe")
def observe(
    model: ModelLike,
    data: Data,
    callback: Callable[[str, NDArray[Any]], Any],
    *,
    on_outputs: Callable[[dict[str, NDArray[Any]]], object] | None = None,
    **options: Unpack[_keywords.ObserveKeywords],
) -> None:
    """Runs the model on `data`, and calls `callback(name, array)` with each float value as it is computed.

    That includes the inputs, and the values inside If, Loop and Scan, once per iteration. Calls come in order, on
    your thread. The array is yours to keep. Return None, or a replacement of the same dtype and shape, which flows
    on. `on_outputs` gets the model's outputs, by name, after each batch.
    """
    # Imported late: a job on files alone need not wait for NumPy.
    from ._arrays import is_array, pack, unpack

    job = Job(options, of=observe)
    if not callable(callback):
        _arguments.refuse_type("callback", callback, "a function of (name, array)")
    if on_outputs is not None and not callable(on_outputs):
        _arguments.refuse_type("on_outputs", on_outputs, "a function of a dict of arrays")
    samples = SampleSource("data", data)

    def on_value(name: str, value: Packed) -> Packed | None:
        replacement = callback(name, unpack(value))
        if replacement is None:
            return None
        place = f"what the callback returned for '{name}'"
        if not is_array(replacement):
            _arguments.refuse_type(place, replacement, "None, or an array that replaces the value")
        return pack(place, replacement, copy=False)

    def on_batch(outputs: list[tuple[str, Packed]]) -> None:
        if on_outputs:
            on_outputs({name: unpack(value) for name, value in outputs})

    def work() -> None:
        context = job.context()
        source = native_model(model, job)
        after_batch = partial(job.on_caller, on_batch) if on_outputs else None
        _core.observe(source, samples.open(source, job), partial(job.on_caller, on_value), after_batch, context)

    job.run(work)


def insert_observers(
    model: ModelLike,
    prototype: Proto | None = None,
    *,
    name_attribute: str | None = "value_name",
    opset: int = 1,
    as_outputs: bool = False,
) -> Model:
    """Returns the model with a copy of `prototype` after each float value, in sub-graphs too. `.save` keeps it.

    Each copy reads the value, and its output `<value>.observed` takes the value's place. Inserting the same operator
    twice changes nothing.

    prototype: an `onnx.NodeProto`, whose inputs and outputs are ignored; by default an Identity.
    name_attribute: the attribute in which a custom operator gets the value's name; None for none.
    opset: the version at which to import its domain, if the model does not yet.
    as_outputs: also makes each value of the main graph an output, under its own name.
    """
    if prototype is not None and not is_proto(prototype, "NodeProto"):
        _arguments.refuse_type("prototype", prototype, "an onnx.NodeProto, as onnx.helper.make_node returns")
    arguments = (
        None if prototype is None else prototype.SerializeToString(),
        _arguments.optional_text("name_attribute", name_attribute) or "",
        _arguments.integer("opset", opset, 1, 2**31 - 1),
        _arguments.flag("as_outputs", as_outputs),
    )
    job = Job()
    return Model(job.run(lambda: _core.insert_observers(native_model(model, job), *arguments, job.monitor)))
