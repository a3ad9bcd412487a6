"""The Python package's commands and stages, against the command line and ONNX Runtime."""

import copy
import json
import pickle
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import ROOT, draw, lay_out, operators, perceptron, quantize, report_of, residual_net, run, sqnr

import bitwright

STORED = ROOT / "tests" / "stored"


@pytest.fixture
def samples():
    return draw(lay_out(residual_net()), 24)


def written(path="out.onnx"):
    return Path(path).read_bytes()


@pytest.mark.parametrize(
    "form",
    [str, Path, written, onnx.load, bitwright.load],
    ids=["str", "Path", "bytes", "ModelProto", "Model"],
)
def test_each_form_of_model_gives_the_command_lines_file(samples, form):
    quantize()
    bitwright.quantize(form("model.onnx"), "samples", precision="w8a8").save("ours.onnx")
    assert written("ours.onnx") == written()


def test_options_mean_what_the_flags_do(samples):
    options = "--calibrator mse --format qoperator --batch-size 1 --no-verify --threads 1"
    quantize(*options.split(), config="names: {head: null}")
    result = bitwright.quantize(
        "model.onnx",
        "samples",
        precision="w8a8",
        calibrator="mse",
        format="qoperator",
        batch_size=1,
        verify=False,
        threads=1,
        config={"names": {"head": None}},
    )
    assert result.model.to_bytes() == written()
    assert operators()["QLinearConv"] == 3
    assert result.verdict.sqnr_db is None


def test_the_result_has_the_fields_of_the_json(samples):
    expected = quantize("--eval-data", "samples")
    result = bitwright.quantize("model.onnx", "samples", eval_data="samples", precision="w8a8")
    assert result.verdict.sqnr_db == pytest.approx(sqnr(samples), abs=0.01)
    assert [vars(layer) for layer in result.layers] == expected["layers"]
    assert json.loads(result.to_json()).keys() == expected.keys()
    assert all(hasattr(result.verdict, field) for field in expected["verdict"])
    assert f"{result.verdict.sqnr_db:.1f} dB" in str(result)


def test_inspect_and_demo_match_the_commands(samples):
    inspection = bitwright.inspect("model.onnx")
    assert json.loads(inspection.to_json()) == report_of("inspect", "model.onnx")
    assert inspection.inputs == [bitwright.Port("image", "float32", ["batch", 3, 12, 12])]
    assert "body.conv1" in str(inspection)
    assert bitwright.demo().verdict.accuracy > 0.9


def test_statistics_match_numpy_and_merge_into_those_of_one_pass(samples):
    whole = bitwright.calibrate("model.onnx", samples)
    assert whole.samples == 48
    assert whole.tensors["image"].max == max(sample["image"].max() for sample in samples)
    bitwright.calibrate("model.onnx", samples[:7]).save("first.stats")
    rest = bitwright.calibrate("model.onnx", samples[7:])
    assert bitwright.merge(rest, "first.stats") == bitwright.merge([Path("first.stats"), rest]) == whole != rest
    run("calibrate", "model.onnx", "--data", "samples", "-o", "all.stats")
    assert bitwright.Statistics.load("all.stats") == whole


@pytest.mark.parametrize("precision", ["w8a8", "w8-dynamic", "w8", "fp16"])
def test_the_stages_give_the_model_of_quantize_through_a_stored_plan(samples, precision):
    quantize("--no-verify", "--effort", "low", precision=precision, config="names: {body.conv1: null}")
    model = bitwright.load("model.onnx")
    plan = bitwright.plan(model, "config.yaml", "ort-cpu", bitwright.calibrate(model, samples), precision=precision)
    plan.save("model.plan")
    assert bitwright.Plan.load("model.plan") == plan
    assert (
        bitwright.lower(model, plan).to_bytes() == bitwright.lower("model.onnx", "model.plan").to_bytes() == written()
    )
    assert {layer.name: layer.precision for layer in plan.layers}["/body/conv1/Conv"] == "float"
    assert "the name rule 'body.conv1' leaves it in float" in str(plan)


def test_verify_measures_any_pair_of_models(samples):
    quantize()
    verdict = bitwright.verify("model.onnx", "out.onnx", iter(samples))
    assert verdict.sqnr_db == pytest.approx(sqnr(samples), abs=0.01)
    assert (verdict.bytes, verdict.samples, verdict.held_out) == (len(written()), 48, None)
    verdict.save("verdict.json")
    assert json.loads(written("verdict.json"))["verdict"]["sqnr_db"] == verdict.sqnr_db
    with pytest.raises(bitwright.InputError, match="inputs 'image', and the quantized one has 'x'"):
        bitwright.verify("model.onnx", perceptron())


@pytest.mark.parametrize("name", ["plan-1.json", "accelerator-plan-1.json"])
def test_a_stored_plan_of_version_1_still_gives_its_model(name):
    bitwright.lower(STORED / "model.onnx", STORED / name).save("out.onnx")
    stored = [np.float32(each["scales"]).tolist() for each in json.loads(written(STORED / name))["quantizers"]]
    constants = [
        onnx.numpy_helper.to_array(tensor).ravel().tolist() for tensor in onnx.load("out.onnx").graph.initializer
    ]
    assert len(stored) >= 4
    assert all(scales in constants for scales in stored)
    assert bitwright.verify(STORED / "model.onnx", "out.onnx", [{"x": np.float32([[1, 2], [1, 3]])}]).sqnr_db > 25


@pytest.mark.parametrize(
    ("name", "kind"),
    [("accelerator-1.json", bitwright._core.Target), ("accelerator-plan-1.json", bitwright._core.Plan)],
)
def test_a_stored_file_of_version_1_opens_whole(name, kind):
    stored, again = json.loads(written(STORED / name)), json.loads(kind.load(STORED / name).serialize())
    for place in leaves(stored):
        if not isinstance(value := reduce(getitem, place, stored), dict | list):
            assert reduce(getitem, place, again) == value, place


def leaves(document, path=()):
    if not isinstance(document, dict | list):
        yield path
        return
    for key in document if isinstance(document, dict) else range(min(len(document), 40)):
        yield (*path, key)
        yield from leaves(document[key], (*path, key))


def test_an_edited_plan_is_carried_out_or_refused(samples):
    model = bitwright.load("model.onnx")
    bitwright.plan(model, stats=bitwright.calibrate(model, samples)).save("model.plan")
    sound = json.loads(written("model.plan"))
    places = [place for place in leaves(sound) if "scales" not in place[:-1] or place[-1] == 0]
    rng = np.random.default_rng(0)
    edits = [-1, 0, 1, 2, 9, 2**40, None, [], "", "r", "joined", "w8", "w8-dynamic", "int32", True]
    outcomes = set()
    for _ in range(400):
        edited = parent = copy.deepcopy(sound)
        *path, key = places[rng.integers(len(places))]
        for step in path:
            parent = parent[step]
        parent[key] = edits[rng.integers(len(edits))]
        Path("edited.plan").write_text(json.dumps(edited))
        try:
            bitwright.lower(model, "edited.plan").to_bytes()
            outcomes.add("lowered")
        except bitwright.InputError:
            outcomes.add("refused")
    assert outcomes == {"lowered", "refused"}


def test_what_was_made_for_one_model_is_refused_for_another(samples):
    statistics = bitwright.calibrate("model.onnx", samples)
    plan = bitwright.plan("model.onnx", stats=statistics)
    for other in (perceptron(), bitwright.lower("model.onnx", plan)):
        with pytest.raises(bitwright.InputError, match="another model"):
            bitwright.lower(other, plan)
        with pytest.raises(bitwright.InputError, match="another model"):
            bitwright.quantize(other, statistics, precision="w8a8")


def test_a_result_is_a_model_in_its_own_right(samples):
    result = bitwright.quantize("model.onnx", samples, precision="w8a8")
    result.save("out.onnx")
    assert bitwright.inspect(result.model).operators == operators()
    # A quantized reference is simulated, so it may differ a little from its own fused kernels.
    assert bitwright.verify(result.model, "out.onnx", samples).sqnr_db > 50
    with pytest.raises(bitwright.InputError, match="would replace the input"):
        result.save("model.onnx")


def test_a_loaded_model_does_not_change_with_its_file(samples):
    model = bitwright.load("model.onnx")
    other = residual_net()
    other.graph.initializer[0].raw_data = bytes(len(other.graph.initializer[0].raw_data))
    onnx.save(other, "model.onnx")
    assert bitwright.quantize(model, samples, precision="fp16").verdict.sqnr_db > 50


def test_external_data_is_written_on_request_and_watched_once_mapped(samples):
    bitwright.load("model.onnx").save("split.onnx", external_data=True)
    assert len(written("split.onnx")) < len(written("split.onnx.data")) / 10
    assert sqnr(samples, "split.onnx") > 100
    model = bitwright.load("split.onnx")
    Path("split.onnx.data").write_bytes(b"")
    for use in (model.to_bytes, lambda: model.save("out.onnx"), lambda: bitwright.inspect(model)):
        with pytest.raises(bitwright.InputError, match="split.onnx.data' have changed"):
            use()


def test_setters_chain_into_a_config_that_the_command_line_reads(samples):
    mapping = (
        bitwright.Mapping()
        .set_global({"precision": "w8a8", "percentile": np.float32(99.5)})
        .set_op_type("Gemm", "w8-dynamic")
        .set_regex(r"body\.", "w8")
        .set_name("body.conv2", "fp16")
        .set_order("stem", "Conv", 0, None)
        .set_tensor("w2", type="uint8")
    )
    mapping.save("rules.yaml")
    assert bitwright.Mapping.load("rules.yaml") == mapping
    result = bitwright.quantize("model.onnx", "samples", config=mapping)
    precisions = {layer.name: layer.precision for layer in result.layers if layer.op in ("Conv", "Gemm")}
    assert list(precisions.values()) == ["float", "w8", "fp16", "w8-dynamic"]
    quantize("--config", "rules.yaml", precision=None)
    assert result.model.to_bytes() == written()


def test_objects_survive_pickling(samples):
    statistics = bitwright.calibrate("model.onnx", samples)
    for made in (statistics, bitwright.plan("model.onnx", stats=statistics), bitwright.Mapping().set_global("w8")):
        assert pickle.loads(pickle.dumps(made)) == made
    result = bitwright.quantize("model.onnx", statistics, precision="w8a8", eval_data=samples)
    twin = pickle.loads(pickle.dumps(result))
    assert (twin.verdict, twin.model.to_bytes()) == (result.verdict, result.model.to_bytes())
