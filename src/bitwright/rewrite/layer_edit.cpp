#include "bitwright/rewrite/layer_edit.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "bitwright/core/convert.h"
#include "bitwright/plan/weights.h"

namespace bitwright {
namespace {

/// Whether each code has its mirror image about the zero point.
bool can_change_sign(const Tensor& weights, const Encoding& encoding) {
  if (encoding.type == ElemType::float8) return true;
  const auto [least, most] = std::ranges::minmax(to_vector<std::int32_t>(encode(weights, encoding)));
  return encoding.zero_points.empty() && 2 * encoding.zero_point - least <= encoding.codes.max &&
         2 * encoding.zero_point - most >= encoding.codes.min;
}

/// The quantizer that gives scaled weights their old codes, up to their signs.
std::optional<Quantizer> scaled_quantizer(Quantizer quantizer, const Layer& layer, const std::vector<double>& scales) {
  Encoding& encoding = quantizer.encoding;
  const auto differs = [&](double scale) { return std::abs(scale) != std::abs(scales[0]); };
  const bool per_channel = encoding.axis == layer.channel_axis && encoding.scales.size() == scales.size();
  if (!per_channel && std::ranges::any_of(scales, differs)) return std::nullopt;
  if (std::ranges::any_of(scales, [](double scale) { return scale < 0; }) && !can_change_sign(layer.weights, encoding))
    return std::nullopt;
  for (std::size_t i = 0; i < encoding.scales.size(); ++i) {
    encoding.scales[i] = static_cast<float>(encoding.scales[i] * std::abs(scales[per_channel ? i : 0]));
    if (!std::isnormal(encoding.scales[i])) return std::nullopt;
  }
  return quantizer;
}

std::optional<Decline> obstacle_to_folding(const Rewriter& rewriter, NodeId producer, const Layer& layer,
                                           NodeId follower, const ChannelMap& map) {
  const Model& model = rewriter.model();
  const Records& records = rewriter.records();
  const Node& node = model[producer];
  if (model.sole_consumer(node.output()) != follower) return Decline{"the layer's output has another reader"};
  if (!layer.plain) return Decline{irregular_bias_reason};
  if (!map.shifts.empty() && !can_have_bias(layer)) return Decline{cannot_have_bias_reason};
  if (records.written(node.output()) && !records.written(model[follower].output()))
    return Decline{"the layer writes codes, and the result has no encoding"};
  return std::nullopt;
}

/// The largest weight of the widest channel, over that of the narrowest.
double channel_spread(const Layer& layer, const Tensor& weights) {
  const std::vector<double> values = to_vector<double>(weights);
  const AxisSplit split(weights.shape(), layer.channel_axis);
  std::vector<double> peaks(split.channels);
  split.for_each([&](std::size_t index, std::size_t channel) {
    peaks[channel] = std::max(peaks[channel], std::abs(values[index]));
  });
  std::erase(peaks, 0.0);
  return peaks.empty() ? 1 : std::ranges::max(peaks) / std::ranges::min(peaks);
}

bool reaches_a_layer(const Model& model, NodeId start) {
  std::set<NodeId> seen;
  for (std::vector<NodeId> next{start}; !next.empty();) {
    const Node& node = model[next.back()];
    next.pop_back();
    if (as_layer(model, node)) return true;
    for (const ValueId output : node.outputs) {
      if (output == ValueId::none) continue;
      for (const Use& use : model[output].uses) {
        if (seen.insert(use.node).second) next.push_back(use.node);
      }
    }
  }
  return false;
}

/// After the last layers a factor runs in float. Folded, its channels would share the layer's one output quantizer.
bool spoils_output_range(const Model& model, const Layer& layer, const Tensor& weights, NodeId follower) {
  constexpr double most_widening = 16;
  return model[follower].op != "BatchNormalization" &&
         channel_spread(layer, weights) > most_widening * channel_spread(layer, layer.weights) &&
         !reaches_a_layer(model, follower);
}

/// Whether the weights of some channel become so small that even its largest is subnormal in float16.
bool sinks_a_channel(const std::vector<double>& before, const std::vector<double>& after, const AxisSplit& split) {
  static constexpr double least_normal = 0x1p-14;
  std::vector<std::pair<double, double>> peaks(split.channels);
  split.for_each([&](std::size_t index, std::size_t channel) {
    auto& [old_peak, peak] = peaks[channel];
    old_peak = std::max(old_peak, std::abs(before[index]));
    peak = std::max(peak, std::abs(after[index]));
  });
  return std::ranges::any_of(
      peaks, [](const auto& pair) { return pair.second > 0 && pair.second < std::min(least_normal, pair.first / 2); });
}

}  // namespace

std::optional<std::vector<double>> per_channel_values(const Tensor& constant, std::optional<int> rank, int axis,
                                                      std::int64_t channels) {
  if (!is_float(constant.type()) || constant.rank() > rank.value_or(axis < 0 ? -axis : 0)) return std::nullopt;
  if (constant.size() == 1) return std::vector(channels, to_vector<double>(constant)[0]);
  const int from_end = axis < 0 ? -axis : rank.value_or(0) - axis;
  const bool along_channels = constant.rank() >= from_end && constant.size() == channels &&
                              constant.shape()[constant.rank() - from_end] == channels;
  return along_channels ? std::optional(to_vector<double>(constant)) : std::nullopt;
}

std::optional<Tensor> finite_tensor(Shape shape, std::vector<double> values, ElemType type) {
  const auto tensor = try_convert(Tensor(std::move(shape), std::move(values)), type);
  return tensor && all_finite(*tensor) ? tensor : std::nullopt;
}

std::optional<Tensor> changed_weights(const Layer& layer, std::vector<double> values) {
  const ElemType type = layer.weights.type();
  if (type == ElemType::float16) {
    const std::vector<double> before = to_vector<double>(layer.weights);
    for (const int axis : {layer.channel_axis, layer.reduction_axis}) {
      if (sinks_a_channel(before, values, AxisSplit(layer.weights.shape(), axis))) return std::nullopt;
    }
  }
  return finite_tensor(layer.weights.shape(), std::move(values), type);
}

std::optional<Tensor> scaled_weights(const Layer& layer, const std::vector<double>& scales) {
  std::vector<double> values = to_vector<double>(layer.weights);
  const AxisSplit split(layer.weights.shape(), layer.channel_axis);
  // Where the axis holds one group's channels only, the groups follow one another along axis 0.
  const std::size_t group_size = values.size() / (scales.size() / split.channels);
  split.for_each([&](std::size_t index, std::size_t channel) {
    values[index] *= scales[index / group_size * split.channels + channel];
  });
  return changed_weights(layer, std::move(values));
}

std::vector<double> bias_of(const Model& model, NodeId id, const Layer& layer) {
  const Tensor* bias = model.constant(model[id].input(2));
  return bias ? to_vector<double>(*bias) : std::vector<double>(layer.channels);
}

ValueId add_changed_layer(Change& change, const Model& model, NodeId id, ValueId input,
                          const std::optional<Tensor>& weights, const std::optional<Tensor>& bias) {
  const Node& node = model[id];
  const std::string& weight_name = model[node.input(1)].name;
  std::vector<ValueId> inputs = node.inputs;
  inputs[0] = input;
  if (weights) inputs[1] = change.add_constant(weight_name, *weights);
  Attributes attributes = node.attributes;
  if (bias) {
    inputs.resize(3);
    inputs[2] =
        change.add_constant(node.input(2) == ValueId::none ? weight_name + "_bias" : model[node.input(2)].name, *bias);
    attributes.erase("beta");
  }
  return change.add(bias && node.is("MatMul") ? "Gemm" : node.op, inputs, attributes, id);
}

Rewrite fold_into_layer(const Rewriter& rewriter, NodeId producer, const Layer& layer, NodeId follower,
                        const ChannelMap& map) {
  if (auto obstacle = obstacle_to_folding(rewriter, producer, layer, follower, map)) return *std::move(obstacle);
  const Model& model = rewriter.model();
  const Records& records = rewriter.records();
  const Node& node = model[producer];
  const bool scales = !map.scales.empty();
  const auto old_quantizer = scales ? records.read(Layer::weight(producer)) : std::nullopt;
  const auto quantizer =
      old_quantizer ? scaled_quantizer(records.plan[*old_quantizer], layer, map.scales) : std::nullopt;
  if (old_quantizer && !quantizer) return Decline{"the layer's weights would be rounded a second time"};

  std::vector<double> values = bias_of(model, producer, layer);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = values[i] * (scales ? map.scales[i] : 1) + (map.shifts.empty() ? 0 : map.shifts[i]);
  const auto bias = finite_tensor({layer.channels}, std::move(values), layer.weights.type());
  const auto weights = scales ? scaled_weights(layer, map.scales) : std::nullopt;
  if (!bias || (scales && !weights)) return Decline{unfit_parameters_reason};
  const RewriteSettings& settings = rewriter.settings();
  if (scales && settings.for_quantizing && settings.revision >= 2 &&
      spoils_output_range(model, layer, *weights, follower))
    return Decline{"the layer's output would be harder to quantize"};

  Change change(model);
  change.float_bias = rewriter.target().float_bias_for(node.op);
  const bool has_bias = node.input(2) != ValueId::none || !map.shifts.empty();
  change.replace(model[follower].output(),
                 add_changed_layer(change, model, producer, node.input(0), weights, has_bias ? bias : std::nullopt));
  change.absorb(follower);
  if (quantizer) change.encode(1, *quantizer);
  if (const auto old = scales ? records.read(Layer::bias(producer)) : std::nullopt) {
    Quantizer derived = records.plan[*old];
    for (std::size_t i = 0; i < derived.corrections.size(); ++i)
      derived.corrections[i] *= static_cast<float>(map.scales[i]);
    change.encode(2, std::move(derived));
  }
  return change;
}

Rewrite fold_arithmetic_into_layer(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  const auto affine = Affine::of(model, model[id]);
  const NodeId producer = affine ? model[affine->operand].producer : NodeId::none;
  const auto layer = producer == NodeId::none ? std::nullopt : as_layer(model, model[producer]);
  if (!affine || !layer) return no_match;
  const auto numbers = per_output_channel(*model.constant(affine->constant), *layer);
  if (!numbers) return Decline{"the constant does not run along the layer's channels"};
  const ChannelMap map{affine->scales(model[id], *numbers), affine->shifts(model[id], *numbers)};
  if (!map.scales.empty() && model[model[producer].input(1)].uses.size() > 1) return Decline{shared_weights_reason};
  return fold_into_layer(rewriter, producer, *layer, id, map);
}

}  // namespace bitwright
