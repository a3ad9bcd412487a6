"""`python -m bitwright.ort.preprocess --input a.onnx --output b.onnx` calls `quant_pre_process`."""

import argparse
import inspect
import sys

from ..errors import Error
from .shape_inference import quant_pre_process

__all__ = ["quant_pre_process"]


def _flag(text: str) -> bool:
    if text.lower() not in ("true", "1", "false", "0"):
        raise argparse.ArgumentTypeError(f"{text!r} is no truth value; give True or False")
    return text.lower() in ("true", "1")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bitwright.ort.preprocess", description=quant_pre_process.__doc__)
    parser.add_argument("--input", dest="input_model", required=True)
    parser.add_argument("--output", dest="output_model_path", required=True)
    parser.add_argument("--external_data_location")
    for name, parameter in inspect.signature(quant_pre_process).parameters.items():
        if isinstance(parameter.default, bool):
            parser.add_argument(f"--{name}", type=_flag, nargs="?", const=True, default=parameter.default)
        elif isinstance(parameter.default, int):
            parser.add_argument(f"--{name}", type=int, default=parameter.default)
    try:
        quant_pre_process(**vars(parser.parse_args()))
    except Error as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
