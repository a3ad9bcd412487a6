version: 1
name: tflite-micro
description: TensorFlow Lite Micro, on a microcontroller
backend: tflite-micro
hardware: accelerator
precisions: [w8a8, w8a16, float]

activations: {type: int8, symmetric: false}
wide_activations: {type: int16, symmetric: true, scaling: full}
weights: {per_channel: true, codes: [-127, 127]}

quantize_outputs: true
subgraphs: false
unsupported: [If, Loop, Scan, Gelu, Pow, ReduceProd]

rewrites:
  opset: 20
  enable: [div-to-mul, expand-batch-norm, make-pools-global, shift-pad-fill, unroll-lstm, make-ports-integer]

operators:
  Conv: &convolving {precisions: &both [w8a8, w8a16], absorbs: [Relu, Clip]}
  ConvTranspose: *convolving
  Gemm: &linear {precisions: *both, any_operands: true, absorbs: [Relu, Clip]}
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
  Resize: {precisions: *both, anywhere: true, same_scale: true, interpolates: true}
  Pad: {precisions: *both, anywhere: true, same_scale: true, interpolates: true, lacks: [fill-outside-input]}
  AveragePool: &moving {precisions: *both, anywhere: true, same_scale: true}
  Expand: *moving
  Flatten: *moving
  Gather: *moving
  GlobalMaxPool: *moving
  Identity: *moving
  MaxPool: *moving
  ReduceMax: *moving
  ReduceMin: *moving
  Reshape: *moving
  Slice: *moving
  Split: *moving
  Squeeze: *moving
  Tile: *moving
  Transpose: *moving
  Unsqueeze: *moving
  DepthToSpace: &shuffling {precisions: [w8a8], anywhere: true, same_scale: true}
  SpaceToDepth: *shuffling
