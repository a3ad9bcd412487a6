"""Seeded single operators, with the attributes and optional inputs that their ONNX schemas list at a random opset."""

import numpy as np
import onnx
from onnx import defs, helper

WINDOWS = ["Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"]
REDUCTIONS = [
    f"Reduce{kind}" for kind in ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
]
OTHERS = """Resize Upsample Pad Slice Split Squeeze Unsqueeze Flatten Transpose Tile Gather Concat TopK Softmax
    LogSoftmax Hardmax ArgMax Clip LeakyRelu Elu HardSigmoid Sigmoid Relu DepthToSpace SpaceToDepth Dropout
    BatchNormalization LpNormalization GlobalAveragePool GlobalMaxPool CenterCropPad GridSample RoiAlign Add Mul
    Gemm DFT STFT MaxUnpool OneHot"""
OPERATORS = [*WINDOWS, *REDUCTIONS, *OTHERS.split()]
# Their attributes interact, so they are drawn more often.
INTRICATE = [*WINDOWS, "Resize", "Slice"]

CHOICES = {
    "auto_pad": ["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"],
    "coordinate_transformation_mode": [
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_crop_and_resize",
    ],
    "nearest_mode": ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"],
    "keep_aspect_ratio_policy": ["stretch", "not_larger", "not_smaller"],
    "padding_mode": ["zeros", "border", "reflection"],
    "Resize.mode": ["nearest", "nearest", "linear", "cubic"],
    "Upsample.mode": ["nearest", "linear"],
    "Pad.mode": ["constant", "reflect", "edge", "wrap"],
    "DepthToSpace.mode": ["DCR", "CRD"],
    "SpaceToDepth.mode": ["DCR", "CRD"],
    "GridSample.mode": ["nearest", "bilinear", "bicubic", "linear"],
    "RoiAlign.mode": ["avg", "max"],
    "RoiAlign.coordinate_transformation_mode": ["half_pixel", "output_half_pixel"],
    "p": [1, 2],
    "group": [1, 2, 4],
    "blocksize": [2],
    "k": [1, 2],
    "K": [[1], [2]],
    "axis": [0, 1, 2, 3, -1, -2],
    "DFT.axis": [1, 2],
    "output_height": [1, 3],
    "output_width": [2],
    "sampling_ratio": [0, 2],
    "seed": [1],
    "spatial": [1],
    "training_mode": [False],
    "min": [-0.5, 0.0, 0.25],
    "max": [0.5, 6.0],
    "depth": [3, 3.7],
    "values": [[0.0, 1.0]],
    "frame_step": [1, 3],
    "frame_length": [4],
    "dft_length": [4, 7],
    "window": [[0.5, 1.0, 1.0, 0.5]],
    "batch_indices": [[0, 0]],
    "rois": [[[0.0, 0, 3, 3], [1, 0.5, 2.5, 4]]],
}
FLAGS = [
    "ceil_mode",
    "count_include_pad",
    "storage_order",
    "antialias",
    "exclude_outside",
    "keepdims",
    "noop_with_empty_axes",
    "largest",
    "select_last_index",
    "align_corners",
    "transA",
    "transB",
    "inverse",
    "onesided",
]
FRACTIONS = [
    "alpha",
    "beta",
    "epsilon",
    "momentum",
    "ratio",
    "value",
    "constant_value",
    "extrapolation_value",
    "spatial_scale",
]


class RandomOperator:
    """One node that reads "x". `constants` hold its other inputs. The runtime may well refuse what is drawn."""

    def __init__(self, seed, op, opsets=range(7, 24)):
        self.rng = np.random.default_rng([seed, *op.encode()])
        self.op = op
        self.opset = int(self.pick(*[each for each in opsets if self.exists(each)] or [0]))
        self.shape = [self.pick(1, 2), 4, *(self.pick(1, 2, 5, 6, 8, 9, 10, 20) for _ in range(2))]
        self.shape = {"Gemm": [4, 4], "STFT": [1, 20, 1], "DFT": [*self.shape[:3], 1]}.get(op, self.shape)
        self.drawn = {}
        self.constants = []
        self.node = self.draw(defs.get_schema(op, self.opset)) if self.opset else None

    def exists(self, opset):
        return defs.has(self.op, opset) and not defs.get_schema(self.op, opset).deprecated

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def several(self, count, *options):
        return [self.pick(*options) for _ in range(count)]

    def draw(self, schema):
        optional = defs.OpSchema.FormalParameterOption.Optional
        wanted = {name: each.required for name, each in schema.attributes.items()}
        wanted |= {each.name: each.option != optional for each in schema.inputs[1:]}
        # Other values depend on these.
        for name in sorted(wanted, key=lambda name: (name not in ("axes", "axis", "auto_pad", "group"), name)):
            if wanted[name] or self.rng.random() < 0.6:
                self.drawn[name] = self.value_of(name)
        self.reconcile(wanted)
        attributes = {name: value for name, value in self.drawn.items() if name in schema.attributes}
        inputs = ["x", *(self.constant(each.name) for each in schema.inputs[1:])]
        inputs = ["x", "x"] if self.op == "Concat" else inputs
        while not inputs[-1]:
            inputs.pop()
        count = 2 if self.op in ("Split", "TopK") else self.pick(1, 2) if self.op in ("Dropout", "MaxPool") else 1
        node = helper.make_node(self.op, inputs, [f"y{index}" for index in range(count)])
        for name, value in attributes.items():
            kind = int(schema.attributes[name].type)
            node.attribute.append(helper.make_attribute(name, int(value) if kind == 2 else value, attr_type=kind))
        return node

    def reconcile(self, wanted):
        """Of two parameters that exclude each other, one goes; of two that need each other, both come."""
        drawn = self.drawn
        if drawn.get("auto_pad", "NOTSET") != "NOTSET":
            drawn.pop("pads", None)
        for first, second in (("scales", "sizes"), ("split", "num_outputs")):
            if second in wanted:
                keep = self.pick(first, second)
                drawn[keep] = self.value_of(keep)
                drawn.pop(second if keep == first else first, None)
        if self.op == "Resize" and self.opset in (11, 12):
            drawn.setdefault("scales", np.zeros(0))
        if drawn.get("coordinate_transformation_mode") == "tf_crop_and_resize":
            drawn["roi"] = self.value_of("roi")
        if self.op == "STFT":
            drawn["frame_length"] = 4

    def constant(self, name):
        if name not in self.drawn:
            return ""
        array = np.asarray(self.drawn[name])
        self.constants.append(onnx.numpy_helper.from_array(array.astype("f4") if array.dtype == "f8" else array, name))
        return name

    def value_of(self, name):
        if options := CHOICES.get(f"{self.op}.{name}", CHOICES.get(name)):
            return self.pick(*options)
        if name in FLAGS or name in FRACTIONS:
            return self.pick(0, 1) if name in FLAGS else self.pick(0.25, 0.75)
        # A parameter that a new release of ONNX adds fails here, until it gets its values.
        return self.shaped_values()[name]()

    def shaped_values(self):
        rank, group = len(self.shape), self.drawn.get("group", 1)
        axes = self.drawn.get("axes", range(rank))
        extent = self.shape[self.drawn.get("axis", 0) % rank]
        kernel = self.drawn.setdefault("kernel", self.several(2, 1, 2, 3, 3))
        is_spatial = [axis % rank >= 2 for axis in axes]
        factors = (1.0, 1.5, 2.0, 2.3) if self.op == "Upsample" else (0.3, 0.5, 0.7, 0.9, 1.0, 1.3, 2.0)
        channels = self.noise(4)
        return {
            "axes": lambda: self.pick([2, 3], [3, 2], [-2, -1], [2], [0], [1, 3], np.zeros(0, "i8")),
            "kernel_shape": lambda: kernel,
            "strides": lambda: self.several(2, 1, 2, 3),
            "dilations": lambda: self.several(2, 1, 1, 2),
            "pads": lambda: self.several(2 * len(axes), 0, 0, 1, 2, -1) if self.op == "Pad" else self.several(4, 0, 1),
            "output_padding": lambda: self.several(2, 0, 1),
            "output_shape": lambda: (
                self.pick([], self.shape[:2]) + [2 * size + self.pick(0, 1) for size in self.shape[2:]]
            ),
            "W": lambda: self.noise(4, 4 // group, *kernel),
            "B": lambda: (
                self.noise(4, 4)
                if self.op == "Gemm"
                else self.noise(4, 1, 1)
                if self.op in ("Add", "Mul")
                else channels
            ),
            "scales": lambda: [self.pick(*factors) if spatial else 1.0 for spatial in is_spatial],
            "sizes": lambda: [
                self.pick(3, 7, 16) if spatial else self.shape[axis]
                for axis, spatial in zip(axes, is_spatial, strict=True)
            ],
            "roi": lambda: [0.25 * spatial for spatial in is_spatial] + [1 + 0.25 * spatial for spatial in is_spatial],
            "shape": lambda: self.several(len(axes), 3, 4, 7),
            "starts": lambda: self.several(len(axes), 0, 0, 1, -1, -3, 99, -99),
            "ends": lambda: self.several(len(axes), 0, 3, -1, 99, -99, 2**31 - 1, 2**63 - 1, -(2**63)),
            "steps": lambda: self.several(len(axes), 1, 1, 2, -1, -2),
            "split": lambda: [extent // 3, extent - extent // 3],
            "num_outputs": lambda: 2,
            "perm": lambda: self.rng.permutation(rank).tolist(),
            "repeats": lambda: self.several(rank, 1, 1, 2),
            "indices": lambda: self.pick([0, -1], 0, [[0], [0]]),
            "I": lambda: np.zeros(self.shape, "i8"),
            "grid": lambda: self.rng.uniform(-1.2, 1.2, (self.shape[0], 3, 2, 2)),
            "sorted": lambda: 1,
            "cubic_coeff_a": lambda: -0.5,
            **dict.fromkeys(["scale", "mean", "input_mean", "C"], lambda: channels),
            **dict.fromkeys(["var", "input_var"], lambda: abs(channels)),
        }

    def kernel_exceeds(self, shape):
        """Whether a window is larger than the padded input. ONNX does not define that, though the runtime runs it."""
        padded = np.add(shape[2:], np.reshape(self.drawn.get("pads", [0] * 4), (2, 2)).sum(0))
        return not self.drawn.get("auto_pad", "").startswith("SAME") and any(padded < self.drawn["kernel"])

    def noise(self, *shape):
        return self.rng.uniform(0.2, 0.6, shape) * self.rng.choice([-1, 1], shape)

    def model(self, before=(), after=(), outputs=None, shape=None, **constants):
        """With more nodes around it. The first node reads the input, and outputs declare no shape."""
        nodes = [*before, self.node, *after]
        inputs = [helper.make_tensor_value_info(nodes[0].input[0], onnx.TensorProto.FLOAT, shape or self.shape)]
        ports = [helper.make_empty_tensor_value_info(name) for name in outputs or self.node.output]
        stored = [*self.constants, *(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())]
        graph = helper.make_graph(nodes, "random", inputs, ports, stored)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset)])
