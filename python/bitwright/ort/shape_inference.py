"""Preparing a float model, with ONNX Runtime's signature."""

from __future__ import annotations

from .. import _arguments
from .._arguments import PathLike
from .._job import Job
from ..errors import InputError
from ..model import ModelLike, load
from ..stages import simplify

_MOST_BYTES = 2**62


def quant_pre_process(
    input_model: ModelLike | None = None,
    output_model_path: PathLike | None = None,
    skip_optimization: bool = False,
    skip_onnx_shape: bool = False,
    skip_symbolic_shape: bool = False,
    auto_merge: bool = False,
    int_max: int = 2**31 - 1,
    guess_output_rank: bool = False,
    verbose: int = 0,
    save_as_external_data: bool = False,
    all_tensors_to_one_file: bool = False,
    external_data_location: str | None = None,
    external_data_size_threshold: int = 1024,
    *,
    input_model_path: ModelLike | None = None,
) -> None:
    """Writes the model with its constants, BatchNormalization and bias Adds folded, and its shapes declared.

    Quantizing does all this anyway, so the call can be dropped. There is no symbolic inference, which never fails
    here and needs no help: `skip_symbolic_shape`, `auto_merge`, `int_max`, `guess_output_rank` and `verbose` change
    nothing. External data always goes to one file.
    """
    source = input_model_path if input_model is None else input_model
    if source is None:
        raise InputError("there is no model to prepare; give input_model")
    output = _arguments.path("output_model_path", output_model_path)
    layout = (
        _arguments.flag("save_as_external_data", save_as_external_data),
        _arguments.optional_text("external_data_location", external_data_location) or "",
        _arguments.integer("external_data_size_threshold", external_data_size_threshold, 0, _MOST_BYTES),
        not _arguments.flag("skip_onnx_shape", skip_onnx_shape),
    )
    model = load(source) if _arguments.flag("skip_optimization", skip_optimization) else simplify(source)
    job = Job()
    job.run(lambda: model._native.save(job.monitor, output, model._inputs, *layout))
