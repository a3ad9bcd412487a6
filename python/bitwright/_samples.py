"""The forms that `data` may take."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Protocol, TypeAlias

from . import _arguments, _core
from ._job import Job
from .options import PathLike, SampleOptions

_FORMS = "a path, an iterable of samples, stacked arrays, or a CalibrationDataReader"
_MOST_ROWS = 2**31


class Reader(Protocol):
    def get_next(self) -> Any: ...


Data: TypeAlias = PathLike | Iterable[Any] | Reader


def _image_size(name: str, size: object) -> str | None:
    if size is None or isinstance(size, str):
        return _arguments.optional_text(name, size)
    sides = size if isinstance(size, tuple | list) else [size]
    return "x".join(str(_arguments.integer(name, side, 1, _MOST_ROWS)) for side in sides)


def _per_channel(name: str, values: Any) -> list[float]:
    values = values.tolist() if hasattr(values, "tolist") else values
    listed = values if isinstance(values, tuple | list) else [] if values is None else [values]
    return [_arguments.number(name, value) for value in listed]


def _data_options(options: SampleOptions) -> _core.DataOptions:
    batch_size, pixel_range, labels = options.get("batch_size"), options.get("pixel_range"), options.get("labels")
    sample_rate = options.get("sample_rate")
    return _core.DataOptions(
        batch_size=None if batch_size is None else _arguments.integer("batch_size", batch_size, 1, _MOST_ROWS),
        resize=_image_size("resize", options.get("resize")),
        crop=_image_size("crop", options.get("crop")),
        mean=_per_channel("mean", options.get("mean")),
        std=_per_channel("std", options.get("std")),
        pixel_range=None if pixel_range is None else _arguments.number("pixel_range", pixel_range),
        channel_order=_arguments.optional_text("channel_order", options.get("channel_order")),
        layout=_arguments.optional_text("layout", options.get("layout")),
        labels=None if labels is None else _arguments.path("labels", labels),
        sample_rate=None if sample_rate is None else _arguments.integer("sample_rate", sample_rate, 1, _MOST_ROWS - 1),
    )


def _read_all(reader: Reader) -> Iterator[Any]:
    # ONNX Runtime ends at any empty answer.
    while (item := reader.get_next()) is not None and not (isinstance(item, Mapping) and not item):
        yield item


class SampleSource:
    """Made on the caller's thread, where a DataLoader can safely fork; opened on the job's."""

    def __init__(self, name: str, data: Any, options: SampleOptions) -> None:
        self._name = name
        self._options = _data_options(options)
        self._stacked = isinstance(data, Mapping) or hasattr(data, "__dlpack__")
        if _arguments.is_path(data):
            self._data: Any = _arguments.path(name, data)
        elif self._stacked or isinstance(data, list | tuple):
            self._data = data
        elif hasattr(data, "get_next") and not isinstance(data, type):
            self._data = _read_all(data)
        elif isinstance(data, bytes | type) or not (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
            _arguments.refuse_type(name, data, f"what calling it returns: {_FORMS}" if callable(data) else _FORMS)
        else:
            self._data = iter(data)

    def open(self, model: _core.Model, job: Job) -> _core.Samples:
        fitting = (model, self._options, job.monitor)
        if _arguments.is_path(self._data):
            samples = _core.Samples.of_path(self._data, *fitting)
            job.reads(*samples.files())
            return samples
        # Imported late: a job on files alone need not wait for NumPy.
        from ._items import pack_item

        pack = partial(pack_item, inputs=[name for name, _, _ in model.inputs()])
        if self._stacked:
            return _core.Samples.of_stack(
                self._name, job.on_caller(partial(pack, self._name, self._data, copy=False)), *fitting
            )
        places = (f"sample {index} of {self._name}" for index in itertools.count())
        # A generator may fill one buffer again and again.
        items = map(partial(pack, copy=isinstance(self._data, Iterator)), places, self._data)
        if isinstance(self._data, Iterator):
            return _core.Samples.of_feed(self._name, partial(job.on_caller, next, items, None), *fitting)
        return _core.Samples.of_list(self._name, job.on_caller(list, items), *fitting)
