version: 1
name: ethos-u
description: Arm's Ethos-U55, with TensorFlow Lite Micro for what it leaves to the CPU
backend: tflite-micro
npu: ethos-u55-128
hardware: accelerator
precisions: [w8a8, w8a16, float]

activations: {type: int8, symmetric: false}
wide_activations: {type: int16, symmetric: true, scaling: full}
weights: {per_channel: true, codes: [-127, 127]}

quantize_outputs: true
subgraphs: false
float_operators: false
unsupported: [If, Loop, Scan, Gelu, Pow, ReduceProd]

rewrites:
  opset: 20
  enable: [div-to-mul, expand-batch-norm, make-pools-global, shift-pad-fill, unroll-lstm, make-ports-integer]

operators:
  Conv: {precisions: &both [w8a8, w8a16], absorbs: [Relu, Clip], falls_back: [long-strides]}
  ConvTranspose: {precisions: *both, absorbs: [Relu, Clip]}
  Gemm: &linear {precisions: *both, any_operands: true, absorbs: [Relu, Clip], falls_back: [wide-operands]}
  MatMul: *linear
  Add: &arithmetic {precisions: *both, anywhere: true, absorbs: [Relu, Clip]}
  Mul: *arithmetic
  Sub: *arithmetic
  Sigmoid: &probability
    precisions: *both
    anywhere: true
    fixed_output: {w8a8: {scale: 0.00390625, zero_point: -128}, w8a16: {scale: 0.000030517578125, zero_point: 0}}
  Softmax: *probability
  Tanh:
    precisions: *both
    anywhere: true
    fixed_output: {w8a8: {scale: 0.0078125, zero_point: 0}, w8a16: {scale: 0.000030517578125, zero_point: 0}}
  LogSoftmax:
    precisions: [w8a8]
    anywhere: true
    fixed_output: {w8a8: {scale: 0.0625, zero_point: 127}}
    falls_back: [all]
  Clip: &plain {precisions: *both, anywhere: true}
  GlobalAveragePool: *plain
  HardSigmoid: *plain
  LeakyRelu: *plain
  ReduceMean: *plain
  ReduceSum: *plain
  Relu: *plain
  Abs: *plain
  HardSwish: *plain
  LSTM: &narrow {precisions: [w8a8], anywhere: true}
  Elu: *narrow
  PRelu: {precisions: [w8a8], anywhere: true, any_operands: true}
  Concat: &joining {precisions: *both, anywhere: true, same_scale: true, any_operands: true}
  Max: *joining
  Min: *joining
  Resize: {precisions: [w8a8], anywhere: true, same_scale: true, interpolates: true, falls_back: [uneven-factors]}
  Pad: {precisions: *both, anywhere: true, same_scale: true, interpolates: true, lacks: [fill-outside-input], falls_back: [copied-pads]}
  AveragePool: {precisions: *both, anywhere: true, same_scale: true, falls_back: [long-strides, wide-padded-windows]}
  Expand: &repeating {precisions: *both, anywhere: true, same_scale: true, falls_back: [all]}
  Flatten: &moving {precisions: *both, anywhere: true, same_scale: true}
  Gather: {precisions: *both, anywhere: true, same_scale: true, falls_back: [scattered-indices]}
  GlobalMaxPool: *moving
  Identity: *moving
  MaxPool: {precisions: *both, anywhere: true, same_scale: true, falls_back: [long-strides]}
  # In 16 bits these, and a linear Resize, would run in float for Micro's sake.
  ReduceMax: &extreme {precisions: [w8a8], anywhere: true, same_scale: true}
  ReduceMin: *extreme
  Reshape: *moving
  Slice: {precisions: *both, anywhere: true, same_scale: true, falls_back: [strided-channels]}
  Split: *moving
  Squeeze: *moving
  Tile: *repeating
  Transpose: *moving
  Unsqueeze: *moving
  DepthToSpace: &shuffling {precisions: [w8a8], anywhere: true, same_scale: true, falls_back: [all]}
  SpaceToDepth: *shuffling
