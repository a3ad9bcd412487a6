"""What `compare` and `shadow` return. Fields are those of the command line's JSON."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from . import _arguments, _core
from ._arguments import PathLike
from ._messages import in_python_terms
from ._saving import remember_inputs
from .errors import InputError
from .mapping import Mapping
from .metrics import Records
from .page import Report
from .results import Verdict, _Document, _fields

if TYPE_CHECKING:
    from numpy.typing import NDArray


@dataclass(frozen=True)
class NodeName:
    """A node as its model names it; or an input of the model, which has no `op`."""

    name: str
    op: str | None
    path: str | None


@dataclass(frozen=True)
class Track:
    """One tensor of a layer in both models. `kind` is "weight", "node_input", "node_output" or "local_output"."""

    kind: str
    index_of_arg: int
    index_within_arg: int
    producer_a: NodeName
    producer_b: NodeName
    sqnr_db: float | None
    cosine: float | None
    normalized_l2: float | None
    metrics: dict[str, float | None]


@dataclass(frozen=True)
class ComparedLayer:
    """A layer of A and its counterpart `b`. Local error is its own, and the plain figures include all before it."""

    name: str
    op: str
    path: str | None
    b: NodeName
    precision: str | None
    weight_sqnr_db: float | None
    weight_cosine: float | None
    weight_normalized_l2: float | None
    sqnr_db: float | None
    cosine: float | None
    normalized_l2: float | None
    local_sqnr_db: float | None
    local_cosine: float | None
    local_normalized_l2: float | None
    notice: str | None
    tracks: list[Track] = field(repr=False)


@dataclass(frozen=True)
class Remedy:
    """A line for a config file, with the SQNR that it gives, its gain over the baseline and its speed over B's."""

    config: str | None
    sqnr_db: float
    gain_db: float
    speed: float | None


@dataclass(frozen=True)
class Finding:
    """A layer that hurts the output. `output_sqnr_db` is what its error alone would leave."""

    name: str
    op: str
    layer: int
    output_sqnr_db: float
    cause: str
    evidence: str
    remedies: list[Remedy]


@dataclass(frozen=True)
class WorstSample:
    """A batch, and its share of the noise at the output."""

    index: int
    source: str
    sqnr_db: float
    share: float


@dataclass(frozen=True)
class Diagnosis:
    """Causes and remedies. Each remedy was added to `config`, and `baseline` is what that gains over B alone.

    `cure` is the text of a whole config with the remedies that helped, or None.
    """

    findings: list[Finding]
    config: str | None
    baseline: Remedy | None
    cure: str | None
    cure_gain_db: float | None
    cure_speed: float | None
    cure_command: str | None
    remedy_samples: int
    worst_samples: list[WorstSample]
    noisy_batches: int | None

    @staticmethod
    def _of(fields: dict[str, Any]) -> Diagnosis:
        for finding in fields["findings"]:
            finding["remedies"] = [Remedy(**remedy) for remedy in finding["remedies"]]
        fields["findings"] = [Finding(**finding) for finding in fields["findings"]]
        fields["baseline"] = fields["baseline"] and Remedy(**fields["baseline"])
        fields["worst_samples"] = [WorstSample(**sample) for sample in fields["worst_samples"]]
        return Diagnosis(**fields)


@dataclass(frozen=True)
class KernelTime:
    """All kernels of one type, in one run."""

    kernel: str
    calls: int
    ms: float


@dataclass(frozen=True)
class _Numeric(_Document):
    _native: Any = field(repr=False, compare=False)

    @cached_property
    def report(self) -> Report:
        """The page."""
        page = Report(self._native.html())
        remember_inputs(page, self._inputs)
        return page

    @cached_property
    def tensors(self) -> dict[str, NDArray[Any]]:
        """Those that were kept, by their keys in `save_tensors`."""
        # Imported late: a job on files alone need not wait for NumPy.
        from ._arrays import unpack

        return {key: unpack(packed) for key, packed in self._native.tensors().items()}

    def save_tensors(self, path: PathLike) -> None:
        """Writes the tensors as an .npz file."""
        if not self.tensors:
            raise InputError("no tensors were kept; run it with keep_tensors=True")
        self._write(path, self._native.npz(), "npz")

    def _runs(self, key: str) -> list[NDArray[Any]]:
        runs: list[NDArray[Any]] = []
        while (array := self.tensors.get(f"{key}/{len(runs)}")) is not None:
            runs.append(array)
        return runs

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


@dataclass(frozen=True, repr=False)
class CompareResult(_Numeric):
    """How far each layer of B is from A's, and why."""

    a: str
    b: str
    verdict: Verdict
    layers: list[ComparedLayer]
    unmatched_a: list[NodeName]
    unmatched_b: list[NodeName]
    diagnosis: Diagnosis | None
    times_a: list[KernelTime]
    times_b: list[KernelTime]
    warnings: list[str]

    def rows(self) -> list[dict[str, Any]]:
        """One flat dict for each layer, as `pandas.DataFrame` takes them. Your metrics are named like the others."""
        prefixes = {"weight": "weight_", "node_output": "", "local_output": "local_"}
        rows = []
        for layer in self.layers:
            row = {key: value for key, value in asdict(layer).items() if key not in ("b", "tracks")}
            for track in layer.tracks:
                if track.kind in prefixes:
                    suffix = f"_{track.index_of_arg}" if track.index_of_arg else ""
                    row |= {prefixes[track.kind] + name + suffix: value for name, value in track.metrics.items()}
            rows.append(row | {"name_b": layer.b.name, "op_b": layer.b.op})
        return rows

    def records(self, by: str = "a") -> Records:
        """By layer, by kind of track and by model ("a" or "b"), a list of records.

        Each is a dict whose `values` has one array for each run, if the tensors were kept. B's also have the figures.
        by: the model whose node names are the keys. A repeated name gets its position after a "#".
        """
        if _arguments.text("by", by) not in ("a", "b"):
            raise InputError(f"by is '{by}'; use 'a' or 'b'")
        records: Records = {}
        for position, layer in enumerate(self.layers):
            name = layer.name if by == "a" else layer.b.name
            name += f"#{position}" if name in records else ""
            for track in layer.tracks:
                if track.sqnr_db is not None:
                    models = records.setdefault(name, {}).setdefault(track.kind, {"a": [], "b": []})
                    for side, each in models.items():
                        each.append(self._record(position, track, side))
        return records

    def _record(self, position: int, track: Track, side: str) -> dict[str, Any]:
        layer = self.layers[position]
        node, producer = (layer, track.producer_a) if side == "a" else (layer.b, track.producer_b)
        figures = {"sqnr_db": track.sqnr_db, "cosine": track.cosine, "normalized_l2": track.normalized_l2}
        return {
            "kind": track.kind,
            "values": self._runs(f"{position}/{track.kind}.{track.index_of_arg}.{track.index_within_arg}/{side}"),
            "ref_node_name": node.name,
            "ref_node_type": node.op,
            "prev_node_name": producer.name,
            "prev_node_type": producer.op,
            "path": node.path,
            "index_of_arg": track.index_of_arg,
            "index_within_arg": track.index_within_arg,
            **(figures | track.metrics if side == "b" else {}),
        }

    def __repr__(self) -> str:
        return f"<CompareResult\n{self}>"

    @staticmethod
    def _of(native: _core.CompareResult) -> CompareResult:
        report = native.report()
        fields = _fields(report)
        for layer in fields["layers"]:
            for track in layer["tracks"]:
                track |= {key: NodeName(**track[key]) for key in ("producer_a", "producer_b")}
            layer |= {"b": NodeName(**layer["b"]), "tracks": [Track(**track) for track in layer["tracks"]]}
        fields["layers"] = [ComparedLayer(**layer) for layer in fields["layers"]]
        fields |= {key: [NodeName(**node) for node in fields[key]] for key in ("unmatched_a", "unmatched_b")}
        fields |= {key: [KernelTime(**time) for time in fields[key]] for key in ("times_a", "times_b")}
        fields["verdict"] = Verdict._of(native.verdict())
        fields["diagnosis"] = fields["diagnosis"] and Diagnosis._of(fields["diagnosis"])
        fields["warnings"] = [in_python_terms(warning) for warning in fields["warnings"]]
        return CompareResult(report.text, report.json, native, **fields)


@dataclass(frozen=True)
class Candidate:
    """One config of one layer. `sqnr_db` is the mean of `scores`, which has one for each run."""

    config: str
    precision: str | None
    sqnr_db: float | None
    scores: list[float] = field(repr=False)


@dataclass(frozen=True)
class ShadowedLayer:
    """A layer's candidates, one for each slot and None for a gap. `best` counts them from 1."""

    name: str
    op: str
    path: str | None
    candidates: list[Candidate | None]
    best: int | None


@dataclass(frozen=True, repr=False)
class ShadowResult(_Numeric):
    """How each candidate of each layer did. `config` gives each layer its best, and `quantize` takes it."""

    target: str
    slots: int
    samples: int
    layers: list[ShadowedLayer]
    config: Mapping
    warnings: list[str]

    def rows(self) -> list[dict[str, Any]]:
        """One flat dict for each layer, with the mean SQNR of each slot under "1", "2" and so on."""
        return [
            {"name": layer.name, "op": layer.op, "path": layer.path, "best": layer.best}
            | {str(slot): each and each.sqnr_db for slot, each in enumerate(layer.candidates, 1)}
            for layer in self.layers
        ]

    def __repr__(self) -> str:
        return f"<ShadowResult\n{self}>"

    @staticmethod
    def _of(native: _core.ShadowResult) -> ShadowResult:
        report = native.report()
        fields = _fields(report)
        for position, layer in enumerate(fields["layers"]):
            layer["candidates"] = [
                each and Candidate(**each, scores=native.scores(position, slot))
                for slot, each in enumerate(layer["candidates"])
            ]
        fields["layers"] = [ShadowedLayer(**layer) for layer in fields["layers"]]
        fields["config"] = Mapping._holding(native.winners())
        return ShadowResult(report.text, report.json, native, **fields)
