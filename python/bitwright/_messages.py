"""The library words its remedies for the command line. Python callers get them in their own terms."""

import logging
import re

from .errors import InputError, InternalError

logger = logging.getLogger("bitwright")

_KEYWORDS = (
    "approximate batch-size calibrator channel-order config crop custom-ops data disable enable eval-data fix-shape "
    "format integer-io labels layout mean opset pixel-range precision provider resize runtime stats std stop-after "
    "target threads related strict all-candidates candidates checkpoint clean-start converts count-converts max-drop "
    "sample-rate max-size max-trials min-agreement min-cosine min-score min-speedup min-sqnr minimize search "
    "time-limit"
)
_FLAG = re.compile(rf"(?<![\w'/-])--({_KEYWORDS.replace(' ', '|')})(?![\w-])")
_OTHER_WORDS = {
    "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225": "`mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)`",
    "--no-verify": "`verify=False`",
    "--metric-command": "`metric`",
    "--final-command": "`final_metric`",
    "--sensitivity-command": "`sensitivity_metric`",
    "'bitwright tune --clean-start'": "`clean_start=True`",
}
_STEP = re.compile(r"--(with|without) ([a-z-]+)")
_COMMAND = re.compile(r"'bitwright (\w+)'")


def in_python_terms(message: str) -> str:
    for words, own in _OTHER_WORDS.items():
        message = message.replace(words, own)
    message = _FLAG.sub(lambda flag: f"`{flag[1].replace('-', '_')}`", message)
    message = _STEP.sub(lambda flag: f'`steps={{"{flag[2]}": {flag[1] == "with"}}}`', message)
    return _COMMAND.sub(r"bitwright.\1()", message)


def exception_for(bad_input: bool, message: str) -> Exception:
    """The native module raises what this returns."""
    if bad_input:
        return InputError(in_python_terms(message))
    return InternalError(f"a fault of Bitwright's: {message}")
