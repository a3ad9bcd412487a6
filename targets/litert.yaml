version: 1
name: litert
description: LiteRT, on a phone's or a computer's CPU
backend: litert
precisions: [w8a8, w8a16, w8-dynamic, w8, fp16, float]

activations: {type: int8, symmetric: false}
wide_activations: {type: int16, symmetric: true, scaling: full}
weights: {per_channel: true, codes: [-127, 127]}

subgraphs: false
unsupported: [If, Loop, Scan]

rewrites:
  opset: 20
  enable: [div-to-mul, expand-batch-norm, make-pools-global, shift-pad-fill, unroll-lstm]

operators:
  Conv: &convolving {precisions: &both [w8a8, w8a16], absorbs: [Relu, Clip]}
  ConvTranspose: *convolving
  Gemm: &linear {precisions: [w8a8, w8a16, w8-dynamic], any_operands: true, absorbs: [Relu, Clip]}
  MatMul: *linear
  Add: *convolving
  Mul: *convolving
  Sub: *convolving
  Sigmoid: &probability
    precisions: *both
    fixed_output: {w8a8: {scale: 0.00390625, zero_point: -128}, w8a16: {scale: 0.000030517578125, zero_point: 0}}
  Softmax: *probability
  Tanh:
    precisions: *both
    fixed_output: {w8a8: {scale: 0.0078125, zero_point: 0}, w8a16: {scale: 0.000030517578125, zero_point: 0}}
  LogSoftmax:
    precisions: [w8a8]
    fixed_output: {w8a8: {scale: 0.0625, zero_point: 127}}
  Clip: &plain {precisions: *both}
  GlobalAveragePool: *plain
  HardSigmoid: *plain
  LeakyRelu: *plain
  ReduceMean: *plain
  ReduceSum: *plain
  Relu: *plain
  Abs: *plain
  HardSwish: *plain
  LSTM: {precisions: [w8a8], anywhere: true}
  Elu: &narrow {precisions: [w8a8]}
  Gelu: *narrow
  PRelu: {precisions: [w8a8], any_operands: true}
  Concat: &joining {precisions: *both, same_scale: true, any_operands: true}
  Max: *joining
  Min: *joining
  Resize: {precisions: *both, same_scale: true, interpolates: true}
  Pad: {precisions: *both, same_scale: true, interpolates: true, lacks: [fill-outside-input]}
  AveragePool: &moving {precisions: *both, same_scale: true}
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
  DepthToSpace: &shuffling {precisions: [w8a8], same_scale: true}
  SpaceToDepth: *shuffling
