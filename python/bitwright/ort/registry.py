"""The operators that ONNX Runtime quantizes by default. Scripts read the keys, to make `op_types_to_quantize`."""

_COMMON = "EmbedLayerNormalization Gather Transpose"
_STATIC = "AveragePool Clip Conv Flatten Gemm MatMul MaxPool Pad Relu Reshape Resize Split Squeeze Unsqueeze Where"


def _registry(op_types: str) -> dict[str, None]:
    return dict.fromkeys(sorted(op_types.split()))


IntegerOpsRegistry = _registry(f"{_COMMON} Attention Conv LSTM MatMul")
QLinearOpsRegistry = _registry(f"{_COMMON} {_STATIC} Add ArgMax Concat GlobalAveragePool LeakyRelu Mul Sigmoid Softmax")
QDQRegistry = _registry(
    f"{_STATIC} BatchNormalization ConvTranspose CumSum Gather GatherElements InstanceNormalization "
    "LayerNormalization Slice TopK Transpose"
)
