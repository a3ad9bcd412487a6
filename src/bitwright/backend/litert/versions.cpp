#include <algorithm>

#include "bitwright/backend/litert/builder.h"

namespace bitwright::litert {
namespace {

/// Each is the version that first had such inputs.
struct Versions {
  int int8 = 1;
  int int16 = 1;
  int five_axes = 1;
  int int64 = 1;
};

Versions versions_of(Op op) {
  using enum Op;
  static const std::map<Op, Versions> table = [] {
    std::map<Op, Versions> all{{CONV_2D, {3, 4}},      {DEPTHWISE_CONV_2D, {3, 5}}, {FULLY_CONNECTED, {4, 7}},
                               {ADD, {2, 3, 1, 4}},    {SUB, {2, 5, 3, 4}},         {MUL, {3, 4, 1, 5}},
                               {DIV, {1, 1, 2}},       {TRANSPOSE, {2, 5, 4}},      {STRIDED_SLICE, {2, 1, 4}},
                               {BROADCAST_TO, {3, 3}}, {LEAKY_RELU, {1, 2}},        {QUANTIZE, {1, 2}}};
    for (const Op own : {AVERAGE_POOL_2D, MAX_POOL_2D, CONCATENATION, SOFTMAX, MEAN, REDUCE_MAX, REDUCE_MIN, RELU,
                         RELU6, LOGISTIC, TANH, BATCH_MATMUL, ABS, MIRROR_PAD, DEQUANTIZE})
      all[own] = {2, 3};
    for (const Op own : {SUM, LOG_SOFTMAX, ARG_MAX, ARG_MIN, SPACE_TO_DEPTH, DEPTH_TO_SPACE, SPLIT_V, GELU, EXP, LOG})
      all[own] = {2, 2};
    for (const Op own : {GATHER, RESIZE_BILINEAR, RESIZE_NEAREST_NEIGHBOR}) all[own] = {2, 4};
    all[MAXIMUM] = all[MINIMUM] = {2, 4, 3};
    all[PAD] = all[PADV2] = {2, 3, 4};
    return all;
  }();
  return table.contains(op) ? table.at(op) : Versions{};
}

int version_of_layer(const Builder::Operator& op, const Builder::Entry& input, const Builder::Entry& weights) {
  const bool is_dynamic = !input.coding.has_codes() && weights.coding.has_codes();
  const bool is_per_channel = weights.coding.scales.size() > 1;
  if (const auto* options = op.options.AsFullyConnectedOptions())
    return !is_dynamic ? 1 : is_per_channel ? 12 : options->asymmetric_quantize_inputs ? 9 : 3;
  if (const auto* options = op.options.AsDepthwiseConv2DOptions()) {
    if (is_dynamic) return is_per_channel ? 6 : 4;
    return options->dilation_h_factor * options->dilation_w_factor > 1 ? 2 : 1;
  }
  if (weights.shape[3] != input.shape[3]) return 6;
  return !is_dynamic ? 1 : is_per_channel ? 5 : 2;
}

int version_of_conversion(const Coding& from, const Coding& to) {
  if (to.has_codes()) return to.type == ElemType::int16 ? 2 : 1;
  return from.scales.size() > 1 ? 5 : from.type == ElemType::float16 ? 3 : 1;
}

/// Returns what the operator needs for its options and weights.
int version_of_form(const Builder::Operator& op, const Builder& tensors) {
  const Builder::Entry& input = tensors[op.inputs[0]];
  if (op.code == Op::CONV_2D || op.code == Op::DEPTHWISE_CONV_2D || op.code == Op::FULLY_CONNECTED)
    return version_of_layer(op, input, tensors[op.inputs[1]]);
  if (const auto* options = op.options.AsTransposeConvOptions())
    return options->fused_activation_function == schema::Activation::NONE ? 3 : 4;
  if (const auto* options = op.options.AsResizeBilinearOptions()) return options->half_pixel_centers ? 3 : 1;
  if (const auto* options = op.options.AsResizeNearestNeighborOptions())
    return options->half_pixel_centers || options->align_corners ? 3 : 1;
  if (op.code == Op::QUANTIZE || op.code == Op::DEQUANTIZE)
    return version_of_conversion(input.coding, tensors[op.outputs[0]].coding);
  if (op.code == Op::TRANSPOSE) return input.shape.size() > 5 ? 6 : input.coding.type == ElemType::boolean ? 3 : 1;
  return op.code == Op::BROADCAST_TO ? 2 : 1;
}

}  // namespace

int version_of(const Builder::Operator& op, const Builder& tensors) {
  const Builder::Entry& input = tensors[op.inputs[0]];
  const Versions versions = versions_of(op.code);
  const ElemType type = input.coding.type;
  return std::max({type == ElemType::int8 ? versions.int8 : 1, type == ElemType::int16 ? versions.int16 : 1,
                   type == ElemType::int64 ? versions.int64 : 1, input.shape.size() > 4 ? versions.five_axes : 1,
                   version_of_form(op, tensors)});
}

}  // namespace bitwright::litert
