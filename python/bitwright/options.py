"""Keywords that several functions share. Each means what the command line's option of that name does."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypedDict

if TYPE_CHECKING:
    from .rewriting import Rewrite

PathLike: TypeAlias = str | os.PathLike[str]


class RunOptions(TypedDict, total=False):
    """How a job runs.

    threads: batches that run at once; by default one per core, up to 8.
    runtime: ONNX Runtime's library, or its folder; by default that of the installed `onnxruntime`.
    provider: its execution provider; by default "cpu".
    custom_ops: libraries with the model's custom operators.
    progress: whether to draw a bar on standard error, which by default terminals and notebooks get; or a function
        of (stage, done, total), where a total of 0 is unknown.
    """

    threads: int | None
    runtime: PathLike | None
    provider: str | None
    custom_ops: PathLike | Sequence[PathLike] | None
    progress: bool | Callable[[str, int, int], object] | None


class SampleOptions(RunOptions, total=False):
    """How a job runs, and how it reads samples.

    batch_size: rows per batch, for a model that takes any number.
    resize, crop: for a folder of images, a side or (width, height).
    mean, std, pixel_range, channel_order, layout: how those images become numbers.
    sample_rate: for a folder of WAV or FLAC recordings, the rate at which the model takes sound, in hertz.
    labels: a CSV file of file names and classes, for images or recordings; by default, a folder per class gives them.
    """

    batch_size: int | None
    resize: int | str | tuple[int, int] | None
    crop: int | str | tuple[int, int] | None
    mean: float | Sequence[float] | None
    std: float | Sequence[float] | None
    pixel_range: float | None
    channel_order: str | None
    layout: str | None
    sample_rate: int | None
    labels: PathLike | None


class RewriteOptions(TypedDict, total=False):
    """Which rewrites run.

    enable, disable: names of rewrites. Disabling "all" leaves only those that are enabled.
    rewrites: your own.
    approximate: whether patterns match with constants that are up to 1/127 off.
    opset: raises an older model to this one first, from 13 to 21.
    integer_io: whether the result takes and returns codes, whose parameters go into its metadata.
    """

    enable: str | Sequence[str] | None
    disable: str | Sequence[str] | None
    rewrites: "Rewrite | Sequence[Rewrite] | None"
    approximate: bool
    opset: int | None
    integer_io: bool


class PlanOptions(RunOptions, RewriteOptions, total=False):
    """How a job runs, and which rewrites do."""


class JobOptions(SampleOptions, RewriteOptions, total=False):
    """How a job runs and reads samples, and which rewrites run."""


class ShadowOptions(SampleOptions, total=False):
    """How a job runs and reads samples, and the names of rewrites to turn on and off."""

    enable: str | Sequence[str] | None
    disable: str | Sequence[str] | None
