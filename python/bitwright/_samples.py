"""The forms that `data` may take."""

import itertools
import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from . import _arguments, _core
from ._arguments import PathLike
from ._job import Job

_FORMS = "a path, an iterable of samples, stacked arrays, or a CalibrationDataReader"


class Reader(Protocol):
    def get_next(self) -> Any: ...


Data: TypeAlias = PathLike | Iterable[Any] | Reader


def _read_all(reader: Reader) -> Iterator[Any]:
    # ONNX Runtime ends at any empty answer.
    while (item := reader.get_next()) is not None and not (isinstance(item, Mapping) and not item):
        yield item


def _is_text(item: object) -> bool:
    is_pair = isinstance(item, list | tuple) and len(item) == 2 and all(isinstance(each, str) for each in item)
    return is_pair or isinstance(item, str)


class SampleSource:
    """Made on the caller's thread, where a DataLoader can safely fork; opened on the job's."""

    def __init__(self, name: str, data: Any) -> None:
        self._name = name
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

    def path_for(self, model: _core.Model, job: Job) -> Path | None:
        """Texts go through a file that lasts as long as the job, if the model takes tokens."""
        takes_tokens = any(name.endswith("input_ids") for name, _, _ in model.inputs())
        is_texts = isinstance(self._data, list | tuple) and self._data and all(map(_is_text, self._data))
        if not (takes_tokens and is_texts):
            return self._data if isinstance(self._data, Path) else None
        job.kept.append(folder := tempfile.TemporaryDirectory())
        file = Path(folder.name, f"{self._name}.jsonl")
        file.write_text("".join(json.dumps(text) + "\n" for text in self._data))
        return file

    def open(self, model: _core.Model, job: Job) -> _core.Samples:
        fitting = (model, job.settings, job.monitor)
        if path := self.path_for(model, job):
            samples = _core.Samples.of_path(path, *fitting)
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
