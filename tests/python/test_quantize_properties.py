"""For any graph, rules and target, the result is valid, keeps its interface, and computes what was planned."""

import os

import numpy as np
import onnx
import pytest
from random_graphs import RandomGraph
from support import RUNTIME_RELEASE, draw, outputs, session_settings

import bitwright

SEEDS = range(int(os.environ.get("BITWRIGHT_SEEDS", "150")))
ON_CPUS = [
    "w8a8",
    "w8a8",
    "w8a8",
    "w8a16",
    "w4a8" if RUNTIME_RELEASE >= 23 else "w8a8",
    "w8-dynamic",
    "w8",
    "w4",
    "fp16",
]
PRECISIONS = {
    "ort-cpu": ON_CPUS,
    "ort-cpu-vnni": ON_CPUS,
    "ort-cpu-arm": ON_CPUS,
    "tensorrt": ["w8a8"],
    "qnn": ["w8a8", "w8a16"],
    "embedded-scaled": ["w8a8", "w8a16"],
    "embedded-pow2": ["w8a8", "w8a16"],
}


def random_options(graph):
    target = graph.pick(*PRECISIONS)

    def config():
        settings = {"precision": graph.pick(*PRECISIONS[target])}
        settings["calibrator"] = graph.pick("minmax", "minmax", "percentile", "mse", "entropy", "moving-average")
        if target.startswith("ort-cpu"):
            settings |= {"per_channel": graph.pick(True, False), "symmetric": graph.pick(False, False, True)}
        return settings

    layers = [node.output[0] for node in graph.nodes if node.op_type in ("Conv", "Gemm", "MatMul")]
    names = {name: graph.pick(config(), config(), None) for name in layers if graph.rng.random() < 0.4}
    return {
        "target": target,
        "config": {"global": config(), "names": names},
        "effort": graph.pick("low", "normal", "high"),
    }


def interface(model):
    def sizes(port):
        return [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim]

    return [
        [(port.name, port.type.tensor_type.elem_type, sizes(port)) for port in ports]
        for ports in (model.graph.input, model.graph.output)
    ]


def distance(first, second):
    return np.linalg.norm(np.concatenate(first) - np.concatenate(second))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.thinned(3)
def test_a_random_job(seed):
    graph = RandomGraph(seed)
    model, options = graph.model(), random_options(graph)
    samples = draw(model, 12)
    result = bitwright.quantize(model, samples, verify=False, threads=1, **options)
    written = result.model.to_proto()
    onnx.checker.check_model(written, full_check=True)
    assert interface(written) == interface(model)

    simulation = bitwright.quantize(model, samples, verify=False, threads=1, format="fake-quant", **options)
    planned, exact = outputs(simulation.model.to_proto(), samples, optimize=False), outputs(model, samples)
    error, size = distance(planned, exact), np.linalg.norm(np.concatenate(exact))
    assert distance(outputs(written, samples, optimize=False), planned) <= 0.1 * error + 1e-5 * size
    # Fused kernels round a value near a tie the other way.
    optimized = outputs(written, samples, settings=session_settings(options["target"]))
    assert distance(optimized, planned) <= 0.7 * error + 1e-4 * size
