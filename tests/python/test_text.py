"""Text as the samples of an encoder."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from language_models import END, VOCABULARY, draw_tokens, save, words, write_json, write_tokenizer
from support import refuses, report_of, run, save_samples

LINES = [draw_tokens(3 + seed % 5, seed) for seed in range(12)]


def encoder(length="s"):
    graph = f"""(int64[b,{length}] input_ids, int64[b,{length}] attention_mask, int64[b,{length}] token_type_ids)
        => (float[b,{length},32] hidden) {{
        tokens = Gather(table, input_ids)  sides = Gather(types, token_type_ids)  x = Add(tokens, sides)
        mask = Cast<to=1>(attention_mask)  column = Unsqueeze(mask, end)  shown = Mul(x, column)
        hidden = MatMul(shown, w) }}"""
    save("model/model.onnx", graph, {"table": (VOCABULARY, 64), "types": (2, 64), "w": (64, 32), "end": [2]})
    write_tokenizer("model", pairs=True)


def statistics(data, *options):
    run("calibrate", "model", "--data", data, "-o", "stats.json", *options)
    return Path("stats.json").read_bytes()


def as_arrays(samples, length=0):
    def arrays(texts):
        rows = {
            "input_ids": [token for text in texts for token in [*text, END]],
            "token_type_ids": [side for side, text in enumerate(texts) for _ in range(len(text) + 1)],
        }
        rows["attention_mask"] = [1] * len(rows["input_ids"])
        return {name: np.array([row + [0] * (length - len(row))]) for name, row in rows.items()}

    return save_samples(map(arrays, samples), "arrays")


@pytest.mark.parametrize(
    "save_as",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode("utf-16"),
    ],
    ids=["plain", "windows", "utf-16"],
)
def test_each_line_is_a_sample(save_as):
    encoder()
    Path("text.txt").write_bytes(save_as("\n".join(map(words, LINES))))
    assert statistics("text.txt") == statistics(as_arrays([[line] for line in LINES]))


@pytest.mark.parametrize(
    "form",
    [list, lambda pair: {"text": pair[0], "text_pair": pair[1]}, lambda pair: {"id": "x", "q": pair[0], "a": pair[1]}],
)
def test_json_lines_hold_pairs_and_a_fixed_length_is_filled(form):
    encoder(20)
    pairs = list(zip(LINES, LINES[::-1], strict=True))
    Path("text.jsonl").write_text("\n".join(json.dumps(form(list(map(words, pair)))) for pair in pairs))
    assert statistics("text.jsonl") == statistics(as_arrays(pairs, 20))


def test_a_long_line_is_cut_to_what_the_config_allows():
    encoder()
    write_json("model/config.json", {"max_position_embeddings": 12})
    Path("text.txt").write_text(words(draw_tokens(40)))
    assert statistics("text.txt") == statistics(as_arrays([[draw_tokens(40)[:11]]]))


def test_an_encoders_folder_comes_out_as_one():
    encoder()
    write_json("model/1_Pooling/config.json", {})
    Path("text.txt").write_text("\n".join(map(words, LINES)))
    report = report_of("quantize", "model", "--data", "text.txt", "-o", "out", "--precision", "w8")
    assert report["verdict"]["samples"] > 0 and Path("out/model.onnx").stat().st_size == report["verdict"]["bytes"]
    assert Path("out/1_Pooling/config.json").exists() and Path("out/tokenizer.json").exists()


def test_bad_text_is_refused(monkeypatch):
    encoder()
    job = "calibrate model -o stats.json --data "
    for name, content, message in [
        ("empty.txt", b"\n \n", "holds no text"),
        ("latin.txt", b"w2\ncaf\xe9", "line 2.*UTF-8"),
        ("broken.jsonl", b'"w2"\nw3', "line 2.*no JSON"),
        ("numbers.jsonl", b"[1, 2]", "line 1.*neither a text nor a pair"),
    ]:
        Path(name).write_bytes(content)
        refuses(job + name, name, message)
    Path("text.txt").write_text("w2")
    refuses(job + "text.txt --tokenizer empty.txt", "empty.txt.*tokenizer")
    Path("model/tokenizer.json").rename("words.json")
    refuses(job + "text.txt", "--tokenizer")
    assert statistics("text.txt", "--tokenizer", "words.json")
    Path("python").write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"')
    Path("python").chmod(0o700)
    monkeypatch.setenv("BITWRIGHT_PYTHON", "./python")
    refuses(job + "text.txt --tokenizer words.json", r"bitwright\[text\]")
