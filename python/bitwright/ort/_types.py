"""ONNX Runtime's enumerations and reader, with its names and numbers."""

import abc
import enum
from collections.abc import Iterator
from typing import Any, TypeVar

from .._arguments import refuse_type, suggestion
from ..errors import InputError, UnsupportedError

E = TypeVar("E", bound="_Choice")


class _Choice(enum.Enum):
    def __str__(self) -> str:
        return self.name

    @classmethod
    def from_string(cls: type[E], name: str) -> E:
        """The member of that name."""
        if name not in cls.__members__:
            raise InputError(f"'{name}' is no {cls.__name__}; {suggestion(str(name), cls.__members__)}")
        return cls[name]


class QuantType(_Choice):
    """The type of codes. Weights take 8-bit integers; activations take 8- and 16-bit ones."""

    QInt8 = 0
    QUInt8 = 1
    QFLOAT8E4M3FN = 2
    QInt16 = 3
    QUInt16 = 4
    QInt4 = 5
    QUInt4 = 6


class QuantFormat(_Choice):
    """Integer operators such as QLinearConv, or float ones between QuantizeLinear and DequantizeLinear."""

    QOperator = 0
    QDQ = 1


class QuantizationMode(_Choice):
    """What `ONNXQuantizer` writes: dynamic operators such as MatMulInteger, or static ones such as QLinearConv."""

    IntegerOps = 0
    QLinearOps = 1


class CalibrationMethod(_Choice):
    """How ranges are chosen. Distribution serves only 8-bit floats, and is not honoured."""

    MinMax = 0
    Entropy = 1
    Percentile = 2
    Distribution = 3


class CalibrationDataReader(abc.ABC):
    """A source of samples. Any object with a `get_next` method counts as one."""

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        return (cls is CalibrationDataReader and callable(getattr(other, "get_next", None))) or NotImplemented

    @abc.abstractmethod
    def get_next(self) -> dict[str, Any] | None:
        """The next batch, as arrays by input name; None at the end."""

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self

    def __next__(self) -> dict[str, Any]:
        batch = self.get_next()
        if batch is None:
            raise StopIteration
        return batch


def member(name: str, value: object, kind: type[E]) -> E:
    """Ours for one of ours or of ONNX Runtime's, which is known by its name so that it need not be imported."""
    if not isinstance(value, enum.Enum) or type(value).__name__ != kind.__name__:
        refuse_type(name, value, f"a {kind.__name__}, such as {kind.__name__}.{next(iter(kind)).name}")
    if value.name not in kind.__members__:
        raise UnsupportedError(f"{name}={value.name} is not honoured; {suggestion(value.name, kind.__members__)}")
    return kind[value.name]


WEIGHT_TYPES = {QuantType.QInt8: "int8", QuantType.QUInt8: "uint8"}
ACTIVATION_TYPES = WEIGHT_TYPES | {QuantType.QInt16: "int16", QuantType.QUInt16: "uint16"}


def translate(name: str, value: object, honoured: dict[E, str]) -> str:
    """Bitwright's word for an enumeration's member."""
    chosen = member(name, value, type(next(iter(honoured))))
    if chosen not in honoured:
        raise UnsupportedError(f"{name}={chosen} is not honoured; use one of {', '.join(map(str, honoured))}")
    return honoured[chosen]
