"""The library words its remedies for the command line. Python callers get them in their own terms."""

import logging
import re

from . import _core
from .errors import InputError, InternalError

logger = logging.getLogger("bitwright")

OPTIONS = _core.options()

_FLAG = re.compile(r"(?<![\w'/-])--[a-z][\w-]*")
_OTHER_WORDS = {
    "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225": "`mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)`",
    "'bitwright tune --clean-start'": "`clean_start=True`",
}
_STEP = re.compile(r"--(with|without) ([a-z-]+)")
_COMMAND = re.compile(r"'bitwright (\w+)'")


def is_negated(option: _core.Option) -> bool:
    """The flag --no-verify is `verify=False`."""
    return option.name.startswith("--no-")


def _keyword_for(flag: re.Match[str]) -> str:
    option = next((option for option in OPTIONS if option.name == flag[0] and option.keyword), None)
    return f"`{option.keyword}{'=False' if is_negated(option) else ''}`" if option else flag[0]


def in_python_terms(message: str) -> str:
    for words, own in _OTHER_WORDS.items():
        message = message.replace(words, own)
    message = _FLAG.sub(_keyword_for, message)
    message = _STEP.sub(lambda flag: f'`steps={{"{flag[2]}": {flag[1] == "with"}}}`', message)
    return _COMMAND.sub(r"bitwright.\1()", message)


def exception_for(bad_input: bool, message: str) -> Exception:
    """The native module raises what this returns."""
    if bad_input:
        return InputError(in_python_terms(message))
    return InternalError(f"a fault of Bitwright's: {message}")
