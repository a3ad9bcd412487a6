version: 1
name: openvino
description: OpenVINO's CPU plugin, safe on any x86
backend: openvino
precisions: [w8a8, w8, fp16, float]

activations: {type: uint8, symmetric: false}
# Without VNNI, two products are summed in 16 bits. The pairs begin anew at each position of a kernel.
weights: {per_channel: true, pair_sum_limit: 128, pairs_per_position: true}
float_bias: true
integer_operators: false

rewrites: {enable: [absorb-transposes]}

# Inputs are quantized, and outputs are not: the plugin takes each Q into the kernel before it.
operators:
  Conv: &layer {precisions: [w8a8], float_output: true}
  ConvTranspose: *layer
  Gemm: *layer
  MatMul: *layer
