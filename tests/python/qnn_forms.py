"""Each operator of the qnn target in the forms that models have, and Qualcomm's emulator to run them on."""

import numpy as np
import onnx
import onnxruntime
from support import build

UNARY = "Abs Elu Exp Gelu HardSigmoid HardSwish LeakyRelu LogSoftmax Neg Relu Sigmoid Softmax Tanh Flatten"
POSITIVE = "b = Abs(a) c = Add(b, one)"
FORMS = {
    **{op: f"y = {op}(a)" for op in [*UNARY.split(), "GlobalAveragePool", "GlobalMaxPool"]},
    **{op: f"y = {op}(a, x)" for op in ("Add", "Sub", "Mul", "Max", "Min", "MatMul")},
    **{f"{op}-constant": f"s = Tanh(a) y = {op}(s, bias)" for op in ("Add", "Sub", "Mul", "Max", "Min", "PRelu")},
    **{f"{op}-constant-left": f"s = Tanh(a) y = {op}(square, s)" for op in ("Add", "Sub", "Mul")},
    **{op: f"y = {op}(a, one_axis)" for op in ("ReduceMax", "ReduceMin", "ReduceMean", "ReduceSum", "Unsqueeze")},
    **{f"{op}-channels": f"y = {op}<axis=1>(a)" for op in ("Softmax", "LogSoftmax")},
    **{op: f"y = {op}<blocksize=2>(a)" for op in ("DepthToSpace", "SpaceToDepth")},
    **{f"Pad-{mode}": f'y = Pad<mode="{mode}">(a, pads)' for mode in ("constant", "reflect", "edge")},
    **{
        f"Resize-{mode}-{grid}": f'y = Resize<mode="{mode}", coordinate_transformation_mode="{grid}">(a, , twice)'
        for mode in ("nearest", "linear")
        for grid in ("half_pixel", "asymmetric", "align_corners")
        if (mode, grid) != ("nearest", "asymmetric")
    },
    **{
        f"{op}-{name}": f"y = {op}<kernel_shape=[3,3], strides=[2,2], {attributes}>(a)"
        for op in ("AveragePool", "MaxPool")
        for name, attributes in {
            "padded": "pads=[1,1,1,1]",
            "same": 'auto_pad="SAME_UPPER"',
        }.items()
    },
    "AveragePool-counting": "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(a)",
    "Resize-floor": 'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(a, , twice)',
    "Pad-within": "y = Pad(a, pads, half)",
    "Clip-around-zero": "y = Clip(a, minus_one, half)",
    "Clip-alone-around-zero": "s = Neg(a) y = Clip(s, minus_one, half)",
    "Clip-alone-above-zero": "s = Neg(a) y = Clip(s, half, two)",
    "Relu-alone": "s = Neg(a) y = Relu(s)",
    "Concat": "s = Sigmoid(a) y = Concat<axis=1>(a, s)",
    "Conv-depthwise": "y = Conv<group=8, pads=[2,2,2,2], dilations=[2,2]>(a, depthwise)",
    "Conv-grouped": "y = Conv<group=2, strides=[2,2]>(a, grouped)",
    "ConvTranspose": "y = ConvTranspose<strides=[2,2]>(a, wide)",
    "Div": f"{POSITIVE} y = Div(a, c)",
    "Div-constant-left": f"{POSITIVE} y = Div(two, c)",
    "Expand": "m = GlobalAveragePool(a) y = Expand(m, whole)",
    "Gather": "y = Gather<axis=1>(a, picks)",
    "Gemm": "f = Flatten(a) y = Gemm<transB=1>(f, head, offsets)",
    "MatMul-constant": "y = MatMul(a, square)",
    "Reshape": "y = Reshape(a, rows)",
    "Slice": "y = Slice(a, one_axis, three, one_axis)",
    "Sqrt": f"{POSITIVE} y = Sqrt(c)",
    "MaxPool-ceil": "y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(a)",
    "Split": "l, r = Split<axis=1, num_outputs=2>(a) y = Sub(l, r)",
    "Squeeze": "m = ReduceMax(a, one_axis) y = Squeeze(m, one_axis)",
    "Tile": "y = Tile(a, repeats)",
    "Transpose": "y = Transpose<perm=[0,3,1,2]>(a)",
}
# Quantized as they stand, these are refused or computed wrongly, the first two only at 16 bits.
LACKED = {
    "Log": f"{POSITIVE} y = Log(c)",
    "MatMul-constant-left": "s = Tanh(a) y = MatMul(square, s)",
    "AveragePool-ceil": "y = AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(a)",
    "AveragePool-uneven": "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,2,2]>(a)",
    "Resize-rounded-asymmetric": 'y = Resize<coordinate_transformation_mode="asymmetric">(a, , twice)',
    "Resize-floor-half_pixel": 'y = Resize<nearest_mode="floor">(a, , twice)',
    "AveragePool-ceil-pads": "y = AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1, count_include_pad=1>(a)",
    "Pad-below": "s = Sigmoid(a) y = Pad(s, pads, minus_one)",
    "Pad-above": "s = Sigmoid(a) y = Pad(s, pads, two)",
    "Clip-above-zero": "y = Clip(a, half, two)",
    "Clip-below-zero": "y = Clip(a, , minus_one)",
}
CONSTANTS = {
    **{"w": (8, 8, 1, 1), "bias": (8, 1, 1), "square": (8, 8), "head": (16, 512), "offsets": (16,)},
    **{"depthwise": (8, 1, 3, 3), "grouped": (8, 4, 3, 3), "wide": (8, 8, 2, 2)},
    **{"one": 1.0, "two": 2.0, "half": 0.5, "minus_one": -1.0, "twice": [1.0, 1, 2, 2]},
    **{"one_axis": [1], "three": [3], "picks": [5, 0, 2], "whole": [1, 8, 8, 8], "rows": [16, 32]},
    **{"pads": [0, 0, 1, 1, 0, 0, 1, 1], "repeats": [1, 1, 2, 1]},
}


def model_with(form):
    body = f"a = Conv(x, w) {form}"
    used = set(body.replace("(", " ").replace(")", " ").replace(",", " ").split())
    constants = {name: value for name, value in CONSTANTS.items() if name in used}
    model = build(f"(float[1,8,8,8] x) => (float y) {{ {body} }}", opset=20, **constants)
    model.ir_version = 9
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return onnx.shape_inference.infer_shapes(model)


def on_emulator(path, samples):
    """It fails if a node would fall back to the CPU."""
    import onnxruntime_qnn as qnn

    def devices():
        return [device for device in onnxruntime.get_ep_devices() if device.ep_name == qnn.EP_NAME]

    if not devices():
        onnxruntime.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_free_dimension_override_by_name("batch", len(next(iter(samples[0].values()))))
    options.add_provider_for_devices(
        devices(), {"backend_path": qnn.get_qnn_htp_path(), "offload_graph_io_quantization": "0"}
    )
    session = onnxruntime.InferenceSession(path, options, enable_fallback=False)
    return np.array([session.run(None, sample)[0] for sample in samples])
