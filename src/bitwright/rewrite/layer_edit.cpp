#include "bitwright/rewrite/layer_edit.h"

#include "bitwright/core/convert.h"

namespace bitwright {

std::optional<std::vector<double>> per_channel_values(const Tensor& constant, const Layer& layer) {
  if (!is_float(constant.type()) || !layer.output_rank || constant.rank() > *layer.output_rank) return std::nullopt;
  if (constant.size() == 1) return std::vector(layer.channels, to_vector<double>(constant)[0]);
  const int from_end = layer.output_axis < 0 ? -layer.output_axis : *layer.output_rank - layer.output_axis;
  const bool along_channels = constant.rank() >= from_end && constant.size() == layer.channels &&
                              constant.shape()[constant.rank() - from_end] == layer.channels;
  return along_channels ? std::optional(to_vector<double>(constant)) : std::nullopt;
}

std::optional<Tensor> scaled_weights(const Layer& layer, const std::vector<double>& scales) {
  std::vector<double> values = to_vector<double>(layer.weights);
  const AxisSplit split(layer.weights.shape(), layer.channel_axis);
  // Where the axis holds one group's channels only, the groups follow one another along axis 0.
  const std::size_t group_size = values.size() / (scales.size() / split.channels);
  split.for_each([&](std::size_t index, std::size_t channel) {
    values[index] *= scales[index / group_size * split.channels + channel];
  });
  auto weights = try_convert(Tensor(layer.weights.shape(), std::move(values)), layer.weights.type());
  return weights && all_finite(*weights) ? weights : std::nullopt;
}

Rewrite fold_into_layer(const Model& model, NodeId producer, const Layer& layer, NodeId follower,
                        const ChannelMap& map) {
  const Node& node = model[producer];
  if (model.sole_consumer(node.output()) != follower) return Decline{"the layer's output has another reader"};
  if (!layer.plain) return Decline{"the layer's bias is not one constant per channel"};
  if (!layer.takes_bias && (layer.output_rank != 2 || layer.weights.rank() != 2))
    return Decline{"only a MatMul of matrices can take a bias"};

  const Tensor* old_bias = model.constant(node.input(2));
  std::vector<double> values = old_bias ? to_vector<double>(*old_bias) : std::vector<double>(layer.channels);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = values[i] * (map.scales.empty() ? 1 : map.scales[i]) + map.shifts[i];
  const auto bias = try_convert(Tensor::list(std::move(values)), layer.weights.type());
  const auto weights = map.scales.empty() ? layer.weights : scaled_weights(layer, map.scales);
  if (!bias || !all_finite(*bias) || !weights) return Decline{"the folded parameters would not be finite"};

  Patch patch(model);
  const std::string& weight_name = model[node.input(1)].name;
  const ValueId new_weights = map.scales.empty() ? node.input(1) : patch.add_constant(weight_name, *weights);
  const ValueId new_bias = patch.add_constant(old_bias ? model[node.input(2)].name : weight_name + "_bias", *bias);
  Attributes attributes = node.attributes;
  attributes.erase("beta");
  const ValueId result =
      patch.add(layer.takes_bias ? node.op : "Gemm", {node.input(0), new_weights, new_bias}, attributes, producer);
  patch.absorb(follower);
  patch.replace(model[follower].output(), result);
  return patch;
}

}  // namespace bitwright
