"""Runs Hugging Face's tokenizers for the native library: SCRIPT TOKENIZER REQUEST ANSWER, all in JSON."""

import json
import sys
from pathlib import Path
from typing import Any


def answer(file: Path, request: dict[str, Any]) -> dict[str, Any]:
    from tokenizers import Tokenizer

    settings = json.loads(file.read_bytes())
    # The file's own padding and truncation would cut a running text short.
    limit = {"direction": "Right", "max_length": request["most_tokens"], "strategy": "LongestFirst", "stride": 0}
    settings |= {"padding": None, "truncation": limit if request["most_tokens"] else None}
    tokenizer: Any = Tokenizer.from_str(json.dumps(settings))
    # Release 1.0 has this step, and transformers still installs older ones.
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    texts = [tuple(text) if len(text) > 1 else text[0] for text in request["encode"]]
    encoded = tokenizer.encode_batch(texts, add_special_tokens=request["special"])
    return {
        "encoded": [[list(map(int, each.ids)), list(map(int, each.type_ids))] for each in encoded],
        "decoded": [tokenizer.decode(ids) for ids in request["decode"]],
    }


def main() -> None:
    try:
        reply = answer(Path(sys.argv[1]), json.loads(Path(sys.argv[2]).read_bytes()))
    except ImportError:
        reply = {"missing": True}
    except Exception as error:  # The library raises plain exceptions.
        reply = {"error": str(error)}
    Path(sys.argv[3]).write_text(json.dumps(reply))


if __name__ == "__main__":
    main()
