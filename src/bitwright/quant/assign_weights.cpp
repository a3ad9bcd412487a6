#include "bitwright/core/convert.h"
#include "bitwright/core/error.h"
#include "bitwright/core/kernels.h"
#include "bitwright/onnx/upgrade.h"
#include "bitwright/plan/blocks.h"
#include "bitwright/plan/weights.h"
#include "bitwright/quant/bias_correction.h"
#include "bitwright/quant/draft.h"
#include "bitwright/quant/operator_forms.h"

namespace bitwright {
namespace {

/// Throws `Error` if the rule asks for what no kernel takes.
void check_rule(const TensorRule& rule, const Tensor& tensor, std::optional<int> channel_axis) {
  if (rule.type && bit_width(*rule.type) != 8) fail("a weight cannot be {}; give int8 or uint8", to_string(*rule.type));
  if (!rule.axis) return;
  if (!channel_axis) fail("this weight's kernel takes one scale; remove the axis");
  if (*rule.axis != *channel_axis && *rule.axis != *channel_axis - tensor.rank())
    fail("the axis is {}; give that of the output channels, {}", *rule.axis, *channel_axis);
  if (rule.scales.size() > 1 && std::ssize(rule.scales) != tensor.shape()[*channel_axis])
    fail("there are {} scales; give one for each of the {} channels", rule.scales.size(),
         tensor.shape()[*channel_axis]);
}

/// Empty if the rule leaves the scales to the weight's values.
std::optional<Encoding> ruled_encoding(const TensorRule& rule, const Tensor& tensor, std::optional<int> channel_axis,
                                       const Scheme& scheme) {
  check_rule(rule, tensor, channel_axis);
  if (rule.min || rule.max) {
    const Summary own = summarize(to_vector<float>(tensor));
    return weight_encoding({rule.over(Range{own.min, own.max})}, std::nullopt, scheme);
  }
  if (rule.scales.empty()) return std::nullopt;
  Encoding encoding = rule.fixed(scheme);
  if (rule.axis && channel_axis) {
    encoding.axis = channel_axis;
    encoding.scales.resize(tensor.shape()[*channel_axis], rule.scales[0]);
  }
  return encoding;
}

/// The known encoding, with its codes moved to the scheme's type, if the kernel takes it as it is.
std::optional<Encoding> kept_encoding(Encoding encoding, const Scheme& scheme, std::optional<int> axis,
                                      const std::optional<Layer>& layer, std::optional<int> pair_sum_limit) {
  if (bit_width(encoding.type) != 8 || (encoding.type == ElemType::float8) != (scheme.type == ElemType::float8) ||
      (encoding.axis && encoding.axis != axis) ||
      encoding.has_four_bits() != (scheme.custom_codes == four_bit_weights.custom_codes))
    return std::nullopt;
  encoding = with_signedness_of(std::move(encoding), scheme.type);
  encoding.block = 0;
  if (scheme.custom_codes && !encoding.has_four_bits()) encoding.codes = *scheme.custom_codes;
  const bool sums_pairs = layer && pair_sum_limit && !layer->depthwise() && scheme.type == ElemType::int8;
  if (scheme.reduce_range || nonconformity(encoding, scheme) ||
      (sums_pairs && largest_pair_sum(*layer, encode(layer->weights, encoding)) > pair_sum_limit))
    return std::nullopt;
  return encoding;
}

/// `layer` is empty for a weight that is only stored.
Quantizer choose_quantizer(Draft& draft, NodeId id, const Weight& weight, const std::optional<Layer>& layer) {
  const ValueId value = draft.model[id].inputs[weight.slot];
  const Tensor& tensor = *draft.model.constant(value);
  const std::string& op = draft.model[id].op;
  bool per_channel = draft.rules.at(id).config.per_channel.value_or(draft.target.per_channel_for(op));
  if (const auto* settled = draft.options.weights; settled && settled->contains({id, weight.slot})) {
    // The rule was applied when the quantizer was first chosen.
    if (const TensorRule* rule = draft.tensor_rule(value)) draft.applied.insert(rule);
    return settled->at({id, weight.slot});
  }
  const PrecisionInfo& precision = info(draft.kernels.at(id).precision);
  if (precision.has_blocks)
    return block_quantizer(tensor, weight.channel_axis,
                           BlockFormat::of(Config{precision.precision}.over(draft.rules.at(id).config)));
  Scheme scheme = precision.weights.bits == 4      ? four_bit_weights
                  : is_float8(precision.precision) ? float8_scheme
                                                   : draft.target.weights_of(op);
  if (layer && precision.weights.bits == 8 && is_narrow(precision.precision) && has_other_pairs(*layer, draft.target))
    scheme.reduce_range = true;
  const auto axis = !layer || takes_channel_scales(*layer) ? std::optional(weight.channel_axis) : std::nullopt;
  // Only 8-bit activations are summed in 16 bits.
  const auto pair_sum_limit = precision.activations.bits == 16 ? std::nullopt : draft.target.pair_sum_limit;
  if (const TensorRule* rule = draft.tensor_rule(value)) {
    draft.applied.insert(rule);
    scheme = rule->over(scheme);
    per_channel |= rule->axis.has_value();
    const auto encoding = within(fmt::format("the rule for the tensor '{}'", draft.model[value].name),
                                 [&] { return ruled_encoding(*rule, tensor, axis, scheme); });
    if (encoding) return {Quantizer::Kind::fixed, *encoding};
  } else if (const Encoding* known = draft.known_weights({id, weight.slot})) {
    if (auto kept = kept_encoding(*known, scheme, per_channel ? axis : std::nullopt, layer, pair_sum_limit))
      return {Quantizer::Kind::weight, *std::move(kept)};
    draft.plan.encoded_anew.push_back(draft.model[value].name);
  }
  if (op == "LSTM" && is_static(precision.precision)) return gate_quantizer(tensor, scheme);
  if (layer) return kernel_weight_quantizer(*layer, per_channel, pair_sum_limit, scheme);
  return weight_quantizer(tensor, per_channel ? std::optional(weight.channel_axis) : std::nullopt, scheme);
}

void narrow_weights(Draft& draft, Kernel& kernel, const Layer& layer) {
  if (layer.depthwise() && draft.rules.at(kernel.node).kind <= RuleKind::global) {
    kernel.reason = {"a depthwise layer has too few weights to gain from 4 bits"};
  } else if (const auto obstacle = upgrade_obstacle(draft.model, first_opset_with_4_bits)) {
    kernel.reason = {*obstacle};
  } else {
    kernel.precision = draft.kernels.at(kernel.node).precision = draft.narrowed.at(kernel.node);
  }
}

/// Empty unless calibration split the value along the axis that this layer sums over.
std::span<const Extent> input_channels(const Draft& draft, ValueId input, const Layer& layer) {
  const auto axis = draft.channel_axes.find(input);
  if (!draft.observed.contains(input) || axis == draft.channel_axes.end() || axis->second != layer.input_axis)
    return {};
  return draft.observed.at(input)->channels;
}

}  // namespace

void assign_weights(Draft& draft, Kernel& kernel) {
  const Model& model = draft.model;
  const NodeId id = kernel.node;
  const Node& node = model[id];
  Plan& plan = draft.plan;
  const bool is_fused = is_dynamic(kernel.precision) && !as_layer(model, node);
  if ((has_integer_weights(kernel.precision) && (!computes_in_integers(kernel.precision) || node.is("LSTM"))) ||
      is_fused) {
    for (const Weight& weight : weights_of(model, node)) {
      const auto layer =
          is_fused ? std::optional(fused_layer(*model.constant(node.inputs[weight.slot]))) : std::nullopt;
      plan.uses[{id, weight.slot}] = plan.add(choose_quantizer(draft, id, weight, layer));
    }
  }
  const auto layer = computes_in_integers(kernel.precision) ? as_layer(model, node) : std::nullopt;
  if (!layer) return;
  if (draft.narrowed.contains(id)) narrow_weights(draft, kernel, *layer);
  Quantizer weights = choose_quantizer(draft, id, {Layer::weight(id).slot, layer->channel_axis}, layer);
  const Tensor* bias = model.constant(node.input(2));
  if (bias && plan.uses.contains(Layer::input(id)) && !draft.target.float_bias_for(node.op) &&
      !is_float8(kernel.precision)) {
    const float input_scale = plan[plan.uses.at(Layer::input(id))].encoding.scales[0];
    const std::vector<float> scales = weights.encoding.scales;
    Quantizer derived = bias_quantizer(*bias, input_scale, weights.encoding);
    if (weights.encoding.scales != scales) weights.codes.reset();
    if (draft.options.corrects_biases && draft.rules.at(id).config.step(Step::bias_correction).value_or(false))
      derived.corrections = lost_output_means(
          *layer, weights, input_means(model, node, *layer, input_channels(draft, node.input(0), *layer)));
    plan.uses[Layer::bias(id)] = plan.add(std::move(derived));
  }
  plan.uses[Layer::weight(id)] = plan.add(std::move(weights));
}

}  // namespace bitwright
