"""The jobs on a language model, which take its folder and text."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, TypeVar

from . import _core
from ._job import Job
from ._samples import SampleSource
from .comparisons import CompareResult
from .errors import InputError
from .page import Report
from .results import QuantizeResult

Result = TypeVar("Result", bound=QuantizeResult)


def text_for(
    job: Job, name: str, data: SampleSource | None, eval_data: SampleSource | None = None, **unfit: object
) -> _core.TextData | None:
    """Returns the samples if that model is to generate on them. It cannot have the `unfit` arguments then."""
    if name not in job.folders:
        return None
    paths = [source.path_for(job.folders[name].main(), job) if source else None for source in (data, eval_data)]
    if (data and not paths[0]) or (eval_data and not paths[1]):
        return None
    text = _core.TextData(paths[0], paths[1], job.settings)
    if not job.folders[name].takes(text):
        return None
    for keyword, value in unfit.items():
        if value:
            raise InputError(f"`{keyword}` does not serve a language model that generates; leave it out")
    job.reads(*(file for file in text.files() if file.name))
    return text


def completed(result: Result, folder: _core.Folder | None, explained: tuple[Any, str] | None) -> Result:
    """Adds the files that are saved, and the explanation."""
    result = replace(result, _folder=folder if folder and not folder.is_one_file else None)
    if not explained:
        return result
    return replace(result, explanation=CompareResult._of(explained[0]), report=Report(explained[1]))


def in_its_folder(job: Job, model: _core.Model) -> _core.Folder | None:
    return job.folders["model"].with_main(model) if "model" in job.folders else None
