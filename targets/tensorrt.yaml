version: 1
name: tensorrt
description: NVIDIA TensorRT, with explicit quantization
hardware: accelerator
precisions: [w8a8, w8a8-fp8, fp16, float]

activations: {type: int8, symmetric: true}
weights: {per_channel: true}
float_bias: true
integer_operators: false

rewrites: {enable: [absorb-transposes]}

# Inputs are quantized, and outputs are not: the builder moves each Q up into the kernel before it, and through
# operators that only move values.
operators:
  Conv: &layer {precisions: [w8a8, w8a8-fp8], float_output: true}
  ConvTranspose: *layer
  Gemm: *layer
  MatMul: *layer
  # A residual Add runs in the kernel of the convolution that feeds it.
  Add: {precisions: [w8a8], float_output: true, anywhere: true, skip_input_only: true}
  AveragePool: &pool {precisions: [w8a8], float_output: true, anywhere: true}
  GlobalAveragePool: *pool
