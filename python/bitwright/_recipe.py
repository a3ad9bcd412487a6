"""Puts the parameters that are objects, and not words, into a job's settings."""

from collections.abc import Mapping

from . import _arguments
from ._job import Job
from .exchange import native_encodings
from .mapping import native_target
from .rewriting import add_rewrites


def set_recipe(job: Job, target: object, rewrites: object, steps: object = None, encodings: object = None) -> None:
    job.settings.set_target(native_target(target))
    add_rewrites(job, rewrites)
    if isinstance(steps, Mapping):
        for step, on in steps.items():
            job.settings.set_step(_arguments.text("steps", step), _arguments.flag(f"steps[{step!r}]", on))
    elif steps is not None:
        _arguments.refuse_type("steps", steps, "a dict, such as {'rounding': False}")
    if encodings is not None:
        job.settings.set_encodings(native_encodings(encodings))
