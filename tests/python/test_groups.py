"""Quantizer groups, and the searches that go by them."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from searching import calls_of, matmul_chain, script, tune, with_samples
from support import (
    build,
    draw,
    input_quantizer,
    lay_out,
    perceptron,
    precisions,
    refuses,
    report_of,
    residual_net,
    run,
    sqnr,
)

import bitwright


def aimet_target(**op_type):
    config = {
        "defaults": {
            "ops": {"is_output_quantized": "True"},
            "params": {"is_quantized": "True", "is_symmetric": "True"},
        },
        "params": {},
        "op_type": op_type,
        "supergroups": [],
        "model_input": {"is_input_quantized": "True"},
        "model_output": {},
    }
    Path("aimet.json").write_text(json.dumps(config))
    return "aimet.json"


def kernels(*bits):
    return {"supported_kernels": [{"activation": {"bitwidth": each, "dtype": "int"}} for each in bits]}


def test_inspect_shows_the_groups_with_their_operations():
    lay_out(residual_net())
    groups = report_of("inspect", "model.onnx")["groups"]
    assert [(group["inputs"] + group["outputs"], [op["op"] for op in group["kernel_ops"]]) for group in groups] == [
        (["image"], ["Conv"]),
        (["r"], ["Conv", "Add"]),
        (["s"], ["Conv"]),
        (["c"], ["Add"]),
        (["joined", "p"], ["Gemm"]),
    ]
    assert "Conv, Add  {r; w2}" in run("inspect", "model.onnx").stdout


def test_a_group_is_a_value_that_reads_and_sets_a_plan():
    model = lay_out(perceptron())
    unseen = draw(model, 20, seed=4)
    plan = bitwright.plan(model, stats=bitwright.calibrate(model, "samples"))
    first, second = bitwright.quantizer_groups(model, plan)
    assert {first, second} == set(bitwright.inspect(model).groups)
    assert second.members() == [("output", "r"), ("weight", "w2")] and second.enabled(plan) == ["r", "w2"]
    assert second.kernel_ops == (bitwright.KernelOp("/fc2/MatMul", "MatMul"),)

    bitwright.lower(model, plan).save("out.onnx")
    before, (narrow_scale, _) = sqnr(unseen), input_quantizer("x")
    first.set_candidate(plan, "A16W8")
    assert [group.candidate(plan) for group in (first, second)] == ["A16W8", "A8W8"]
    bitwright.lower(model, plan).save("out.onnx")
    assert input_quantizer("x")[0] == pytest.approx(narrow_scale / 257) and sqnr(unseen) > before
    second.set_candidate(plan, "A8W4")
    bitwright.lower(model, plan).save("out.onnx")
    onnx.checker.check_model("out.onnx", full_check=True)
    assert [layer.precision for layer in plan.layers] == ["w8a16", "w4a8"] and 10 < sqnr(unseen) < before - 10
    with pytest.raises(bitwright.InputError, match="quantizer_groups"):
        bitwright.inspect(model).groups[0].candidate(plan)


@pytest.mark.parametrize("search", ["binary", "brute-force", "interpolation", "reverse"])
@pytest.mark.parametrize("target", ["qnn", "aimet"])
def test_each_search_widens_the_groups_with_outliers(search, target):
    unseen = with_samples(matmul_chain([32] * 6, outliers=(2,), loudness=51))
    report = tune("--min-sqnr", 26, "--search", search, "--target", aimet_target() if target == "aimet" else target)
    found = report["by_group"]
    wide = [group["outputs"] for group, widths in zip(found["groups"], found["chosen"], strict=True) if "A16" in widths]
    assert wide == [["up2"], ["h2"]] and found["baseline"] == "A16W8"
    assert {found["groups"][entry["group"]]["outputs"][0] for entry in found["sensitivity"][-2:]} == {"up2", "h2"}
    assert report["goal_met"] and report["violations"] == [] and sqnr(unseen, optimize=False) > 26


def test_bit_ops_are_relative_to_the_baseline_and_no_goal_gives_the_whole_list():
    graph = "(float[1,20] x) => (float[1,60] y) { [fc0] a = MatMul(x, w1)  [fc1] y = MatMul(a, w2) }"
    lay_out(build(graph, w1=(20, 50), w2=(50, 60)))
    scores = script("print([3, 2, 1][calls])")
    report = tune("--search", "binary", "--target", aimet_target(), "--sensitivity-command", scores)
    assert [(entry["group"], entry["bitops"]) for entry in report["by_group"]["pareto"]] == [
        (0, 0.875),
        (1, 0.5),
        (2, 0.5),
    ]
    assert calls_of() == 3 and set(precisions(report).values()) == {"w8a16"}


def test_phase_one_quantizes_one_group_alone():
    lay_out(perceptron())
    seen = []

    def sensitivity(path):
        graph = onnx.load(path).graph
        seen.append([node.op_type for node in graph.node if "Linear" in node.op_type].count("QuantizeLinear"))
        seen[-1] = (
            seen[-1],
            sum(tensor.data_type == onnx.TensorProto.INT8 and len(tensor.dims) == 2 for tensor in graph.initializer),
        )
        return -len(seen)

    result = bitwright.tune("model.onnx", "samples", search="brute-force", target="qnn", sensitivity_metric=sensitivity)
    assert seen == [(1, 1), (1, 1), (1, 0)]
    assert [entry.score for entry in result.by_group.sensitivity] == [-1, -2, -3]


def test_kernel_lists_and_rules_narrow_the_candidates():
    with_samples(matmul_chain([32] * 4, outliers=(1,)))
    job = ("--min-sqnr", 26, "--search", "binary", "--target", aimet_target(Mul=kernels(16)))
    found = tune(*job, config="names: {fc2: w8a16}")["by_group"]
    assert found["candidates"] == [["A16W8", "A8W8"], ["A16"], ["A16W8", "A8W8"], ["A16"], ["A16W8"], ["A16W8", "A8W8"]]
    assert all(len(own) == 2 for own in tune(*job, "--all-candidates")["by_group"]["candidates"])
    command = ["tune", "model.onnx", "--data", "samples", "-o", "other.onnx", *map(str, job), "--candidates", "A8W8"]
    refuses(command, "'A8W8'.*Mul up1.*--all-candidates")


def test_a_baseline_that_misses_is_written_and_flagged():
    with_samples(matmul_chain([32] * 4))
    report = tune("--min-sqnr", 70, "--search", "binary", "--target", "qnn", status=3)
    assert set(precisions(report).values()) == {"w8a16"} and report["by_group"]["sensitivity"] == []


def test_phase_three_trades_bit_ops_for_fewer_converts():
    unseen = with_samples(matmul_chain([32] * 7, outliers=(1, 4), loudness=51))
    job = ("--min-sqnr", 26, "--search", "binary", "--target", aimet_target())
    before = tune(*job)["by_group"]["chosen"]
    found = tune(*job, "--converts", 0)["by_group"]
    trials = found["converts"]
    assert [trial["share"] for trial in trials] == [1, 0.8, 0.6, 0.4, 0.2, 0]
    assert all(trial["convert_cost"] <= trial["share"] * trials[0]["convert_cost"] for trial in trials)
    assert trials[0]["convert_cost"] == 4 * 16 * 32 and np.all(np.diff([trial["bitops"] for trial in trials]) >= 0)
    assert "A8W8" in before and set(found["chosen"]) == {"A16W8", "A16"} and trials[-1]["score"] > trials[0]["score"]
    assert sqnr(unseen, optimize=False) == pytest.approx(trials[-1]["score"], abs=1)
    assert tune(*job, "--converts", 1, "--count-converts")["by_group"]["converts"][0]["convert_cost"] == 4
