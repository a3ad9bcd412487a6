#include "bitwright/quant/support.h"

#include <fmt/format.h>

#include <algorithm>

#include "bitwright/core/convert.h"
#include "bitwright/core/kernels.h"
#include "bitwright/graph/lstm.h"
#include "bitwright/graph/operators.h"
#include "bitwright/graph/parameters.h"
#include "bitwright/onnx/check.h"
#include "bitwright/onnx/kept_state.h"
#include "bitwright/quant/converters.h"
#include "bitwright/quant/operator_forms.h"

namespace bitwright {
namespace {

bool reads_dequantized(const Model& model, const Node& node) {
  return std::ranges::any_of(node.inputs, [&](ValueId input) {
    return input != ValueId::none && model[input].producer != NodeId::none &&
           is_dequantize(model[model[input].producer]);
  });
}

/// Whether even the largest weight would be subnormal in float16.
bool underflows_half(const Tensor& tensor) {
  constexpr float least_normal = 0x1p-14F;
  const Tensor floats = convert(tensor, ElemType::float32);
  const Summary all = summarize(floats.values<float>());
  const float peak = std::max(-all.min, all.max);
  return peak > 0 && peak < least_normal;
}

bool can_be_activation(const Model& model, ValueId id) {
  return id != ValueId::none && (model[id].type.elem == ElemType::float32 || model[id].type.elem == ElemType::float16);
}

bool fits(const Tensor& tensor, ElemType type) {
  if (tensor.type() == ElemType::float32) {
    constexpr float largest_half = 65504;
    const Summary all = summarize(tensor.values<float>());
    return all.non_finite == 0 && (type == ElemType::float32 || std::max(-all.min, all.max) <= largest_half);
  }
  const auto narrowed = try_convert(tensor, type);
  return narrowed && all_finite(*narrowed);
}

std::optional<std::string> storage_obstacle(Precision precision, const Model& model, const Node& node) {
  const std::vector<Weight> weights = weights_of(model, node);
  if (weights.empty()) return "it has no constant weights";
  for (const Weight& weight : weights) {
    const Tensor& tensor = *model.constant(node.inputs[weight.slot]);
    if (!fits(tensor, ElemType::float32)) return "its weights are not all finite";
    if (has_integer_weights(precision)) continue;
    if (bit_width(tensor.type()) == 16) return "its weights already take 16 bits";
    if (!fits(tensor, ElemType::float16)) return "its weights are too large for " + to_string(precision);
    if (underflows_half(tensor)) return "its weights are too small for " + to_string(precision);
  }
  return std::nullopt;
}

std::optional<std::string> layer_obstacle(Precision precision, const Model& model, const Node& node) {
  const auto layer = as_layer(model, node);
  if (!layer)
    return weights_of(model, node).empty() ? "both of its operands are computed" : "its weights are on the left";
  if (!layer->plain) return "its bias is not one constant per channel";
  if (is_dynamic(precision) && (layer->convolves || layer->input_axis != -1))
    return "only a plain matrix product can be dynamic";
  if (layer->channels != layer->weights.shape()[layer->channel_axis]) return "its groups share weight scales";
  if (const Tensor* bias = model.constant(node.input(2)); bias && !all_finite(*bias))
    return "its bias is not all finite";
  return storage_obstacle(precision, model, node);
}

std::optional<std::string> recurrent_obstacle(Precision precision, const Model& model, const Node& node,
                                              bool is_imported) {
  if (is_static(precision)) {
    if ((is_imported || keeps_state(model, node)) && can_be_activation(model, node.output()))
      return is_imported ? std::nullopt : storage_obstacle(precision, model, node);
    return "only an LSTM that came quantized, or from a TFLite file, runs as integers without being unrolled";
  }
  if (node.attributes.contains(cell_clip_attribute)) return "the dynamic kernel cannot clip its cell";
  // Below this, quantizing each step's state takes longer than the integers save.
  constexpr std::int64_t least_hidden_size = 64;
  if (weights_of(model, node).size() != 2) return "its weights are not all constant";
  const Tensor& recurrence = *model.constant(node.input(2));
  if (recurrence.type() != ElemType::float32 || node.get_int("layout") != 0 || recurrence.rank() != 3)
    return "the dynamic kernel takes only float32, with the sequence first";
  if (recurrence.shape()[2] < least_hidden_size) return "it is too small to be faster in integers";
  return storage_obstacle(precision, model, node);
}

std::optional<std::string> attention_obstacle(Precision precision, const Model& model, const Node& node) {
  const Ints sizes = node.get("qkv_hidden_sizes", Ints{});
  const Tensor* weights = model.constant(node.input(1));
  if (!weights || weights->type() != ElemType::float32 || weights->rank() != 2 || node.input(2) == ValueId::none ||
      node.input(5) != ValueId::none || node.input(6) != ValueId::none || node.get_int("do_rotary") != 0 ||
      std::ranges::adjacent_find(sizes, std::not_equal_to()) != sizes.end())
    return "the dynamic kernel takes only float32 with a bias, heads of one size, and no positional terms";
  return storage_obstacle(precision, model, node);
}

std::optional<std::string> operator_obstacle(const Model& model, const Node& node, const OperatorSupport& support) {
  if (data_slots(node).empty()) return "Bitwright does not know which of its inputs are data";
  if (support.same_scale && !support.interpolates && has(node, Trait::expands) && !has(node, Trait::moves_values))
    return "it interpolates";
  if (!std::ranges::all_of(node.outputs, [&](ValueId output) { return can_be_activation(model, output); }))
    return "it also gives indices";
  for (const int slot : data_slots(node)) {
    const Tensor* constant = model.constant(node.inputs[slot]);
    if (constant && ((support.same_scale && !joins_codes(node, support)) ||
                     (!has(node, Trait::arithmetic) && !support.any_operands)))
      return "it reads a constant table, and has no integer kernel for that";
    if (constant && !all_finite(*constant)) return "it applies a mask";
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> obstacle_to(Precision precision, const Model& model, NodeId id, const Target& target,
                                       bool is_imported) {
  const Node& node = model[id];
  if (!is_quantized(precision)) return std::nullopt;
  if (has(node, Trait::quantized) || (has(node, Trait::product) && !is_imported && reads_dequantized(model, node)))
    return "it is already quantized";
  if (is_unknown(model, node)) return std::string(unknown_operator_reason);
  if (!target.subgraphs && node.scope != GraphId::main) return "it is in a sub-graph";
  if (!computes_in_integers(precision)) return storage_obstacle(precision, model, node);

  const OperatorSupport* support = target.kernel(node.op, precision);
  if (support && is_dynamic(precision) && is_fused_attention(node)) return attention_obstacle(precision, model, node);
  if (!support || !node.domain.empty())
    return fmt::format("{} has no {} kernel for {}", target.name, to_string(precision), node.op);
  if (node.is("LSTM")) return recurrent_obstacle(precision, model, node, is_imported);
  if (!can_be_activation(model, node.output())) return "it computes in neither float32 nor float16";
  const bool is_plain_product =
      support->any_operands && is_static(precision) && !as_layer(model, node) && node.inputs.size() == 2;
  if (has(node, Trait::product) && !is_plain_product) return layer_obstacle(precision, model, node);
  if (is_dynamic(precision)) return "only a plain matrix product can be dynamic";
  if (auto fault = target.guard_float_layers ? integer_kernel_fault(model, node) : std::nullopt) return fault;
  if (target.guard_float_layers && needs_channels_first(node)) return "the runtime cannot put its channels last";
  if (node.is("AveragePool") && node.attributes.contains("dilations")) return integer_kernel_fault(model, node);
  if (auto form = lacked_form(model, node, *support)) return form;
  return operator_obstacle(model, node, *support);
}

bool is_unknown(const Model& model, const Node& node) {
  if (!node.domain.empty()) return weights_of(model, node).empty();
  return !is_standard_operator(node.op, model.opset()) && data_slots(node).empty();
}

std::optional<std::string> integer_kernel_fault(const Model& model, const Node& node) {
  if (!node.is("AveragePool")) return std::nullopt;
  if (node.attributes.contains("dilations")) return "the integer kernel takes no dilations";
  const Ints kernel = node.get("kernel_shape", Ints{});
  bool may_overhang = node.get_int("ceil_mode") != 0;
  for (std::int64_t axis = 0; axis < std::ssize(kernel); ++axis)
    may_overhang |= extent_of(model, node.input(0), axis + 2).value_or(kernel[axis]) < kernel[axis];
  if (may_overhang && node.get_int("count_include_pad") != 0)
    return "the integer kernel counts the part of a window that lies past the padding";
  return std::nullopt;
}

bool needs_channels_first(const Node& node) {
  if (node.is("Pad")) return node.input(3) != ValueId::none;
  return node.is("Resize") && (node.attributes.contains("axes") || node.get("mode", std::string()) == "cubic");
}

bool counts_as_layer(const Model& model, NodeId id) {
  const Node& node = model[id];
  return has(node, Trait::product) || !weights_of(model, node).empty() ||
         (is_unknown(model, node) && !has(node, Trait::quantized));
}

}  // namespace bitwright
