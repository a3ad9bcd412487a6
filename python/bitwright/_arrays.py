"""Arrays on their way to and from native code."""

from typing import Any, TypeAlias

import numpy as np

from ._arguments import refuse_type
from .errors import InputTypeError

# An element type's name, a shape, and the bytes: of each string, or of all numbers.
Packed: TypeAlias = tuple[str, list[int], Any]

_NUMBERS = "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64"


def is_array(value: object) -> bool:
    return hasattr(value, "__dlpack__") or hasattr(value, "__array__")


def to_numpy(name: str, value: Any) -> np.ndarray[Any, Any]:
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if not is_array(value) and not isinstance(value, list | tuple | int | float | str | bytes):
        refuse_type(name, value, "a NumPy array or a CPU tensor")
    try:
        if hasattr(value, "__dlpack__"):
            # PyTorch exports no tensor that records gradients.
            return np.from_dlpack(value.detach() if hasattr(value, "detach") else value)
        return np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputTypeError(
            f"{name} cannot be read as an array ({error}); give a regular array on the CPU, of a type that NumPy has"
        ) from error


def pack(name: str, value: object, *, copy: bool) -> Packed:
    """Without `copy`, native code reads the caller's memory where that is laid out as it needs."""
    array = to_numpy(name, value)
    shape = list(array.shape)
    if array.dtype.kind in "USOT" and all(isinstance(item, str | bytes) for item in array.flat):
        return "string", shape, [item.encode() if isinstance(item, str) else bytes(item) for item in array.flat]
    if array.dtype.name not in _NUMBERS.split():
        raise InputTypeError(f"{name} has the dtype {array.dtype}; give real numbers, booleans or strings")
    array = array.astype(array.dtype.newbyteorder("="), order="C", copy=copy or not array.flags.aligned)
    return array.dtype.name, shape, array.reshape(-1).view(np.uint8)


def unpack(packed: Packed) -> np.ndarray[Any, Any]:
    element_type, shape, content = packed
    if element_type == "string":
        return np.array([item.decode(errors="replace") for item in content], object).reshape(shape)
    return np.frombuffer(content, element_type).reshape(shape)
