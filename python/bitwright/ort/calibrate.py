"""Calibration as a step of its own, for scripts that drive the quantizer classes."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from .. import commands
from .._arguments import PathLike
from .._samples import Data
from ..errors import InputError
from ..model import ModelLike, load
from ..statistics import Statistics
from ._providers import Providers, first_available
from ._settings import Settings, calibration_options
from ._types import CalibrationDataReader, CalibrationMethod

__all__ = ["CalibraterBase", "CalibrationDataReader", "CalibrationMethod", "TensorsData", "create_calibrator"]


@dataclass(frozen=True)
class TensorsData:
    """What a calibrator has seen, and how ranges are to be chosen from it. The quantizer classes take it."""

    statistics: Statistics
    calibration_method: enum.Enum
    extra_options: Mapping[str, Any]


class CalibraterBase:
    """Observes a model. `create_calibrator` makes one."""

    def __init__(self, model: ModelLike, method: enum.Enum, extra_options: Mapping[str, Any]) -> None:
        settings = Settings.static(calibrate_method=method, extra_options=extra_options)
        self._calibrator = settings.config["calibrator"]
        self._choice = method, extra_options
        self._model = load(model)
        self._provider: dict[str, Any] = {}
        self._statistics: Statistics | None = None

    def set_execution_providers(self, execution_providers: Providers | None = None) -> None:
        """The first of these that the runtime has is used."""
        self._provider = first_available("execution_providers", execution_providers)

    def collect_data(self, data_reader: Data) -> None:
        """Adds all of the reader's samples to those seen so far."""
        seen = commands.calibrate(self._model, data_reader, calibrator=self._calibrator, **self._provider)
        self._statistics = seen if self._statistics is None else commands.merge(self._statistics, seen)

    def compute_data(self) -> TensorsData:
        """The `tensors_range` of a quantizer."""
        if self._statistics is None:
            raise InputError("the calibrator has seen no samples; call collect_data() first")
        return TensorsData(self._statistics, *self._choice)


def create_calibrator(
    model: ModelLike,
    op_types_to_calibrate: Iterable[str] | None = None,
    augmented_model_path: PathLike = "augmented_model.onnx",
    calibrate_method: enum.Enum = CalibrationMethod.MinMax,
    use_external_data_format: bool = False,
    providers: Providers | None = None,
    extra_options: Mapping[str, Any] | None = None,
) -> CalibraterBase:
    """A calibrator of all the model's tensors, which writes no augmented model."""
    calibrator = CalibraterBase(model, calibrate_method, calibration_options("extra_options", extra_options))
    calibrator.set_execution_providers(providers)
    return calibrator
