"""Folders of decoders and encoder-decoders, on text and recordings."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile
from language_models import (
    END,
    VOCABULARY,
    Driver,
    divergence,
    draw_tokens,
    encoder_decoder,
    genai_decoder,
    kl,
    log_softmax,
    optimum_decoder,
    words,
    write_json,
    write_text,
)
from support import kernels, metrics_of, needs_runtime, operators, precisions, refuses, report_of, run

import bitwright

pytestmark = needs_runtime(23)
DECODERS = pytest.mark.parametrize("lay_out", [optimum_decoder, genai_decoder])
JOB = ["model", "--data", "text.txt", "-o", "out"]
PAIR = ("decoder_model.onnx", "decoder_with_past_model.onnx")
MERGED = ("decoder_model_merged.onnx",)


@pytest.fixture(autouse=True)
def text(in_own_folder):
    write_text()


def names_in(folder):
    return {str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file()}


def bytes_of(folder="out"):
    return sum(path.stat().st_size for path in Path(folder).glob("model.onnx*"))


def tokens_of(text):
    return [int(word[1:]) for word in text.split()]


def quickly(*options):
    run("quantize", *JOB, "--no-verify", *options)
    return kl()


@DECODERS
def test_the_default_keeps_the_folder_and_its_verdict_is_true(lay_out):
    lay_out()
    write_text("held.txt", lines=64, seed=3)
    report = report_of("quantize", *JOB, "--eval-data", "held.txt")
    verdict, figures = report["verdict"], metrics_of(report)
    assert names_in("out") == names_in("model") and verdict["bytes"] == bytes_of() < 0.45 * bytes_of("model")
    assert "MatMulNBits" in kernels("out/model.onnx") and kl() < 0.02 and verdict["held_out"]

    windows = draw_tokens((64, 12), seed=3).reshape(-1, 32)
    want, got = (np.array([Driver(each).logits(window)[15:-1] for window in windows]) for each in ("model", "out"))
    surprise = -np.take_along_axis(log_softmax(got), windows[:, 16:, None], -1)
    assert figures["kl"] == pytest.approx(divergence(want, got), rel=0.1)
    assert figures["perplexity"] == pytest.approx(np.exp(surprise.mean()), rel=0.01)
    assert figures["agreement"] == pytest.approx(np.mean(want.argmax(-1) == got.argmax(-1)), abs=0.02)
    assert None not in (verdict["speedup"], verdict["prefill_speedup"], verdict["memory_mb"])
    for shown in verdict["generations"]:
        assert tokens_of(shown["float_text"]) == Driver("model").generate(tokens_of(shown["prompt"]), 20)
        assert tokens_of(shown["text"]) == Driver("out").generate(tokens_of(shown["prompt"]), 20)


@DECODERS
def test_one_tensor_serves_as_table_and_head(lay_out):
    lay_out()
    quickly("--precision", "w4")
    stored = [tensor for tensor in onnx.load("out/model.onnx").graph.initializer if VOCABULARY in tensor.dims[:1]]
    assert sorted(tensor.data_type for tensor in stored) == [onnx.TensorProto.UINT8, onnx.TensorProto.FLOAT16]
    assert operators("out/model.onnx")["GatherBlockQuantized"] == 1
    assert kl(optimize=False) == pytest.approx(kl(), rel=0.3)


@DECODERS
def test_rotation_and_smoothing_leave_the_float_results(lay_out):
    lay_out()
    Path("config.yaml").write_text("{global: w4, op_types: {MatMul: float, Gather: float}}")
    steps = report_of("quantize", *JOB, "--no-verify", "--config", "config.yaml")["steps"]
    # Only the matrix that the rotation puts before the head is quantized, to 8 bits.
    assert {"rotation", "smoothing"} <= {step["step"] for step in steps if step["kept"]} and kl() < 3e-4


@pytest.mark.parametrize("precision", ["w4", "w2"])
def test_propagation_and_gptq_gain(precision):
    optimum_decoder()
    left_out = ["rotation", "propagation", "clipping", "rounding", "smoothing"]
    losses = [quickly("--precision", precision, "--without", ",".join(left_out[:count])) for count in range(1, 6)]
    assert losses[0] < 0.9 * losses[1] and losses[2] < 0.9 * losses[3] and losses[0] < 0.4 * losses[4]


def test_neither_threads_nor_spilling_change_the_result():
    genai_decoder()
    quickly("--precision", "w4", "--threads", "1")
    first = Path("out/model.onnx.data").read_bytes()
    quickly("--precision", "w4", "--threads", "3", "--memory-budget", "1")
    assert Path("out/model.onnx.data").read_bytes() == first


def test_tune_spends_its_bytes_where_they_count():
    genai_decoder()
    uniform, limit = quickly("--precision", "w4"), bytes_of() + 12000
    report = report_of("tune", *JOB, "--minimize", "error", "--max-size", limit, "--save-config", "mix.yaml")
    tuned = kl()
    assert report["goal_met"] and 0.95 * limit < bytes_of() <= limit and tuned < 0.8 * uniform
    assert quickly("--config", "mix.yaml") == pytest.approx(tuned, rel=0.3) and bytes_of() == pytest.approx(
        limit, rel=0.1
    )
    missed = json.loads(run("tune", *JOB, "--minimize", "error", "--max-size", "1kB", "--json", "-", status=3).stdout)
    assert "for a limit of 1000" in missed["shortfalls"][0]


def test_tune_meets_a_goal_and_keeps_a_pinned_layer():
    optimum_decoder()
    Path("config.yaml").write_text("names: {b0.down: float}")
    goal = quickly("--precision", "w4") / 3
    report = report_of("tune", *JOB, "--goal", f"kl={goal}", "--minimize", "size", "--config", "config.yaml")
    assert goal / 6 < kl() < 1.5 * goal and precisions(report)["/b0/down/MatMul"] == "float"
    refuses(["tune", *JOB, "--goal", "recall=0.9"], "recall.*kl, perplexity")


@needs_runtime(32)
def test_a_cache_in_8_bits():
    genai_decoder()
    report = report_of("quantize", *JOB, "--precision", "w8-blocks", "--int8-cache")
    text, result = draw_tokens(24, seed=4), Driver("out")
    stepped = np.concatenate([result.logits([token]) for token in text])
    assert result.known["in.0.key"].dtype == np.int8 and divergence(Driver("model").logits(text), stepped) < 0.005
    assert 0 < metrics_of(report)["kl"] < 0.005
    optimum_decoder("plain")
    refuses("quantize plain --data text.txt -o out --int8-cache", "GroupQueryAttention")


def translations(folder, decoders, sources):
    feeds = [
        {"input_ids": np.array([[*ids, END]]), "attention_mask": np.ones((1, len(ids) + 1), "i8")} for ids in sources
    ]
    return [Driver(folder, decoders, source).generate([0], 12) for source in feeds]


@pytest.mark.parametrize("decoders", [MERGED, PAIR], ids=["merged", "pair"])
def test_an_encoder_decoder_is_judged_on_what_it_generates(decoders):
    encoder_decoder()
    write_text(lines=40)
    write_text("held.txt", lines=10, seed=2)
    if decoders == PAIR:
        Path("model", *MERGED).unlink()
    report = report_of("quantize", *JOB, "--precision", "w2", "--eval-data", "held.txt")
    want, got = (translations(folder, decoders, draw_tokens((10, 12), seed=2)) for folder in ("model", "out"))
    shown = report["verdict"]["generations"][0]
    assert (shown["float_text"], shown["text"]) == (words(want[0]), words(got[0]))
    changed = sum(a != b for own, other in zip(want, got, strict=True) for a, b in zip(own, other, strict=False))
    assert 0 < metrics_of(report)["error_rate"] * sum(map(len, want)) <= changed + 1e-6
    assert names_in("out") == names_in("model")


@pytest.mark.parametrize("precision", ["w4", "w8-blocks", "w8-dynamic", "w8a8"])
def test_both_branches_and_all_files_get_the_same_weights(precision):
    encoder_decoder()
    Path("pairs.jsonl").write_text("\n".join(json.dumps(list(map(words, pair))) for pair in draw_tokens((60, 2, 9), 1)))
    report = report_of(
        "quantize", "model", "--data", "pairs.jsonl", "-o", "out", "--precision", precision, "--no-verify"
    )
    assert [layer["precision"] for layer in report["layers"] if layer["name"].startswith("/own/up")] == [precision] * 2
    source = {"input_ids": draw_tokens((1, 9), seed=7), "attention_mask": np.ones((1, 9), "i8")}

    def logits(folder, decoders):
        driver = Driver(folder, decoders, source)
        return np.concatenate([driver.logits([token]) for token in [0, *draw_tokens(6)]])

    assert divergence(logits("out", MERGED), logits("out", PAIR)) < (0.01 if precision == "w8a8" else 1e-5)
    assert divergence(logits("model", MERGED), logits("out", MERGED)) < 0.05
    merged, first = (Path("out", name).stat().st_size for name in (*MERGED, PAIR[0]))
    assert merged < 1.3 * first or precision == "w8a8"


def whisper_features(sound):
    """By NumPy's FFT, with Slaney's filters."""
    padded = np.pad(np.pad(sound, (0, 32000 - len(sound))), 200, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, 400)[::160][:-1]
    power = np.abs(np.fft.rfft(frames * np.hanning(401)[:-1])) ** 2
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), 82)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    filters = [
        np.interp(np.arange(201) * 40, edges[i : i + 3], [0, 2 / (edges[i + 2] - edges[i]), 0]) for i in range(80)
    ]
    levels = np.log10(np.maximum(np.array(filters) @ power.T, 1e-10))
    return ((np.maximum(levels, levels.max() - 8) + 4) / 4).astype("f4")[None]


def test_a_model_that_hears_takes_recordings():
    encoder_decoder(hears=True)
    Path("sound").mkdir()
    for index in range(4):
        sound = (
            np.sin(np.arange(24000) ** 1.3 / (40 + 90 * index)) / 2
            + np.random.default_rng(index).normal(size=24000) / 200
        )
        soundfile.write(f"sound/{index}.wav", sound, 16000, "FLOAT")
    report = report_of("quantize", "model", "--data", "sound", "--eval-data", "sound/2.wav", "-o", "out")
    source = {"input_features": whisper_features(soundfile.read("sound/2.wav")[0])}
    tokens = Driver("model", MERGED, source).generate([0], 12)
    logs = log_softmax(Driver("model", MERGED, source).logits([0, *tokens[:-1]]))
    perplexity = next(each for each in report["verdict"]["metrics"] if each["metric"] == "perplexity")
    assert report["verdict"]["generations"][0]["float_text"] == words(tokens) and report["verdict"]["held_out"] is False
    assert perplexity["float_value"] == pytest.approx(np.exp(-logs[range(len(tokens)), tokens].mean()), rel=1e-3)
    refuses(["quantize", *JOB], "text.txt.*no recordings")
    Path("model/preprocessor_config.json").unlink()
    refuses("quantize model --data sound -o out", "preprocessor_config.json")


def test_a_hub_folder_keeps_its_layout_without_other_weights():
    optimum_decoder(name="onnx/model.onnx")
    shutil.copy("model/onnx/model.onnx", "model/onnx/model_q4.onnx")
    Path("model/model.safetensors").write_text("floats")
    configs = {"config.json", "tokenizer.json"}
    assert "model_q4.onnx" in run("quantize", *JOB, "--precision", "w4", "--effort", "low").stderr
    assert names_in("out") == {"onnx/model.onnx", *configs}
    run("quantize", "model/onnx/", "--data", "text.txt", "-o", "flat/", "--precision", "w4", "--effort", "low")
    assert names_in("flat") == {"model.onnx", *configs}
    run(
        "quantize",
        "model/onnx/model.onnx",
        "--data",
        "text.txt",
        "-o",
        "one.onnx",
        "--precision",
        "w4",
        "--effort",
        "low",
    )
    assert Path("one.onnx").read_bytes() == Path("flat/model.onnx").read_bytes()


def test_the_output_is_whole_or_absent_and_loses_no_file():
    genai_decoder()
    refuses(["quantize", *JOB, "--precision", "w4", "--effort", "low", "--json", "/dev/full"], "/dev/full")
    assert {path.name for path in Path().iterdir()} == {"model", "text.txt"}
    refuses("quantize model --data text.txt -o model/", "replace the input")
    refuses("quantize model --data text.txt -o text.txt", "is a file")
    Path("out").mkdir()
    Path("out/notes.txt").write_text("mine")
    assert (
        quickly("--precision", "w8-blocks") < quickly("--precision", "w2")
        and Path("out/notes.txt").read_text() == "mine"
    )
    assert names_in("out") == names_in("model") | {"notes.txt"}


@pytest.mark.parametrize(
    ("lay_out", "lost", "message"),
    [
        (optimum_decoder, "tokenizer.json", "no tokenizer.json.*--tokenizer"),
        (optimum_decoder, "model.onnx", "no ONNX model"),
        (genai_decoder, "model.onnx.data", "model.onnx.data"),
        (encoder_decoder, "encoder_model.onnx", "lacks encoder_model.onnx"),
        (encoder_decoder, "decoder*", "lacks decoder_model"),
        (encoder_decoder, "decoder_model*", "lacks decoder_model.onnx"),
        (encoder_decoder, "config.json", "decoder_start_token_id"),
    ],
)
def test_a_missing_file_is_named(lay_out, lost, message):
    lay_out()
    for path in Path("model").glob(lost):
        path.unlink()
    refuses(["quantize", *JOB], message)


def test_what_cannot_be_driven_is_named():
    optimum_decoder(extra_input=", float[b,3] pixel_values")
    refuses(["quantize", *JOB], "'pixel_values'.*cannot be filled")
    optimum_decoder()
    refuses(["quantize", *JOB, "--save-plan", "plan.json"], "--save-plan")
    write_text(lines=3)
    refuses(["quantize", *JOB], "too little text: 36 tokens")
    write_json("model/config.json", {"max_position_embeddings": "many"})
    refuses(["quantize", *JOB], "config.json.*max_position_embeddings")


def test_compare_and_the_report_take_folders():
    genai_decoder()
    quickly("--precision", "w4", "--without", "rotation", "--report", "report.html")
    assert "/b1/down/MatMul" in Path("report.html").read_text()
    write_text("held.txt", lines=64, seed=3)
    report = report_of("compare", "model", "out", "--data", "held.txt")
    windows = draw_tokens((64, 12), seed=3).reshape(-1, 32)
    want, got = (np.array([Driver(each).logits(window)[15:-1] for window in windows]) for each in ("model", "out"))
    assert metrics_of(report)["kl"] == pytest.approx(divergence(want, got), rel=0.1)
    layers = {layer["name"]: layer for layer in report["layers"]}
    assert layers["/b0/up/MatMul"]["precision"] == "w4" and 8 < layers["/b0/up/MatMul"]["weight_sqnr_db"] < 25
    assert "/MatMul" in run("compare", "model", "out", "--data", "text.txt").stdout.partition("by weight error")[2]


def test_python_takes_a_folder_and_a_list_of_texts():
    optimum_decoder()
    lines = Path("text.txt").read_text().splitlines()
    result = bitwright.quantize("model", lines, precision="w4")
    result.save("out")
    quickly_made = kl()
    assert quickly("--precision", "w4") == quickly_made and len(result.verdict.generations) == 3
    assert bitwright.compare("model", "out", "text.txt").verdict.bytes == result.verdict.bytes
    tuned = bitwright.tune("model", "text.txt", minimize="error", max_size=result.verdict.bytes)
    assert tuned.goal_met and tuned.frontier[0].config == tuned.config
    with pytest.raises(bitwright.InputError, match="replace the input"):
        result.save("model")
