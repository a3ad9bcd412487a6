"""Quantizers that change precision together."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from . import _arguments, _core
from ._job import Job
from ._options import takes_options_of
from .errors import InputError
from .mapping import TargetLike, native_target
from .model import ModelLike, native_model
from .plans import Plan

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from . import _keywords


@dataclass(frozen=True)
class KernelOp:
    """A node that reads a group's activation."""

    name: str
    op: str


@dataclass(frozen=True)
class QuantizerGroup:
    """One activation, and the weights of the kernels that read it, by the names of their tensors.

    `inputs` are rounded as they are read, and `outputs` as they are written. The methods that take a plan need a group
    from `quantizer_groups`.
    """

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    weights: tuple[str, ...]
    kernel_ops: tuple[KernelOp, ...]
    _native: tuple[_core.Groups, _core.Group] | None = field(default=None, repr=False, compare=False)

    def members(self) -> list[tuple[str, str]]:
        """Each name, after "input", "output" or "weight"."""
        roles = {"input": self.inputs, "output": self.outputs, "weight": self.weights}
        return [(role, name) for role, names in roles.items() for name in names]

    def enabled(self, plan: Plan) -> list[str]:
        """The names that have a quantizer in the plan."""
        groups, group = self._against(plan)
        return groups.enabled(group, plan._native)

    def candidate(self, plan: Plan) -> str:
        """The widths of its first activation and its first weight, as in "A16W8"."""
        groups, group = self._against(plan)
        return groups.candidate(group, plan._native)

    def set_candidate(self, plan: Plan, widths: str) -> None:
        """Changes the plan. `widths` are "A8W8", "A16W8" or "A8W4"; "A8" and "A16" leave the weights alone."""
        groups, group = self._against(plan)
        plan._native = groups.with_candidate(group, plan._native, _arguments.text("widths", widths))

    def _against(self, plan: object) -> tuple[_core.Groups, _core.Group]:
        if not isinstance(plan, Plan):
            _arguments.refuse_type("plan", plan, "a bitwright.Plan")
        if self._native is None:
            raise InputError("this group only lists names; take one from quantizer_groups(model, plan)")
        return self._native

    @staticmethod
    def _of(fields: dict[str, Any]) -> QuantizerGroup:
        inputs, outputs, weights = (tuple(fields[role]) for role in ("inputs", "outputs", "weights"))
        return QuantizerGroup(inputs, outputs, weights, tuple(KernelOp(**op) for op in fields["kernel_ops"]))


@takes_options_of("quantizer_groups")
def quantizer_groups(
    model: ModelLike, plan: Plan, target: TargetLike | None = None, **options: Unpack[_keywords.QuantizerGroupsKeywords]
) -> list[QuantizerGroup]:
    """The groups of a plan that was made of the float `model`, for `target`: of inputs, the interior, and outputs."""
    if not isinstance(plan, Plan):
        _arguments.refuse_type("plan", plan, "a bitwright.Plan")
    job = Job(options, of=quantizer_groups)
    groups = job.run(lambda: _core.Groups(native_model(model, job), plan._native, native_target(target), job.context()))

    def described(group: _core.Group) -> QuantizerGroup:
        inputs, outputs, weights = (
            tuple(name for own, name in group.members() if own == role) for role in ("input", "output", "weight")
        )
        ops = tuple(KernelOp(*op) for op in group.kernel_ops())
        return QuantizerGroup(inputs, outputs, weights, ops, (groups, group))

    return [described(group) for group in groups.groups()]
