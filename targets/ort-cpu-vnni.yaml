version: 1
name: ort-cpu-vnni
description: ONNX Runtime's CPU provider on an x86 with VNNI
hardware: x86-vnni
precisions: [w8a8, w8a16, w4a8, w8-dynamic, w8, w8-blocks, w4, w2, fp16, float]

# Signed activations with several readers stay in float on x86.
activations: {type: uint8, symmetric: false}
# VNNI sums products in 32 bits, so weights have all 8 bits. On an x86 without it, the result saturates.
weights: {per_channel: true}
# The runtime has no 16-bit kernels, so w8a16 is accurate, and slower than float.
wide_activations: {type: uint16, symmetric: false}

rewrites: {enable: [absorb-transposes]}

guard_float_layers: true
guard_matmul_bias: true
attention_kernel: true

# Softmax has an integer kernel too, but 256 levels are too few for probabilities.
operators:
  Conv: {precisions: [w8a8, w8a16], absorbs: [Relu, Clip]}
  Gemm: {precisions: [w8a8, w8a16, w8-dynamic], float_output: true, absorbs: [Relu, Clip]}
  MatMul: {precisions: [w8a8, w8a16, w8-dynamic], float_output: true, absorbs: [Relu, Clip]}
  LSTM: {precisions: [w8-dynamic]}
  Attention: {precisions: [w8-dynamic]}  # This is the runtime's own operator.
  Add: {precisions: [w8a8, w8a16], absorbs: [Relu, Clip]}
  Mul: {precisions: [w8a8, w8a16], absorbs: [Relu, Clip]}
  AveragePool: &integer {precisions: [w8a8, w8a16]}
  GlobalAveragePool: *integer
  LeakyRelu: *integer
  Sigmoid: *integer
  Concat: *integer
  DepthToSpace: &moving {precisions: [w8a8, w8a16], same_scale: true}
  Expand: *moving
  Flatten: *moving
  Gather: *moving
  MaxPool: *moving
  ReduceMax: *moving
  ReduceMin: *moving
  Reshape: *moving
  Resize: *moving
  Slice: *moving
  Split: *moving
  Squeeze: *moving
  Tile: *moving
  Transpose: *moving
  Unsqueeze: *moving
  Upsample: *moving
