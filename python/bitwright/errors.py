"""What Bitwright raises. An exception from a callback or a generator of yours comes through unchanged."""


class Error(Exception):
    """The base of all of Bitwright's exceptions."""


class InputError(Error, ValueError):
    """A bad model, sample, rule, path or option. The message names it, and the remedy."""


class InputTypeError(InputError, TypeError):
    """An argument or a sample of the wrong Python type."""


class UnsupportedError(InputError, NotImplementedError):
    """An option of ONNX Runtime's quantizer that `bitwright.ort` does not honour."""


class MissingRuntimeError(Error, RuntimeError):
    """ONNX Runtime's library is missing, cannot be loaded or is too old."""


class EngineError(Error, RuntimeError):
    """Ray is not installed, its cluster cannot be reached, or a task was lost too often."""


class InternalError(Error, RuntimeError):
    """A fault of Bitwright's."""
