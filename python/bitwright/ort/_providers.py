"""Lists of execution providers, as ONNX Runtime takes them."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from .. import _arguments
from ..commands import backends

Providers: TypeAlias = Iterable[str | tuple[str, Mapping[str, Any]]]


def first_available(argument: str, providers: Providers | None) -> dict[str, Any]:
    """Returns the keywords that choose the first of them that the runtime has. The CPU comes last, named or not."""
    if providers is None:
        return {}
    if isinstance(providers, str) or not isinstance(providers, Iterable):
        _arguments.refuse_type(argument, providers, "a list of names, or of (name, options) pairs")
    available = backends()[0].providers
    for entry in providers:
        name, options = entry if isinstance(entry, tuple) and len(entry) == 2 else (entry, {})
        short = _arguments.text(f"an item of {argument}", name).lower().removesuffix("executionprovider")
        if not isinstance(options, Mapping):
            _arguments.refuse_type(f"the options of {name}", options, "a dict")
        if short == "cpu":
            break
        if short in available:
            return {"provider": short, "provider_option": {key: str(value) for key, value in options.items()}}
        warnings.warn(f"this ONNX Runtime has no {name}, so the next provider is used", stacklevel=3)
    return {}
