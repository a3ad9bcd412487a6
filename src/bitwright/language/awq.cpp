#include "bitwright/language/awq.h"

#include <algorithm>
#include <cmath>

#include "bitwright/core/convert.h"
#include "bitwright/graph/operators.h"
#include "bitwright/language/norms.h"

namespace bitwright {
namespace {

/// Each is a constant, and the axis along which it scales the channels of a value.
using Sources = std::vector<std::pair<Use, int>>;

/// Returns none if no constants scale the value's channels, and nothing else.
Sources sources_of(const Model& model, ValueId value) {
  const NodeId id = model[value].producer;
  if (id == NodeId::none || model[id].output() != value) return {};
  const Node& node = model[id];
  const auto before = [&](int slot) {
    return model.sole_consumer(node.input(slot)) == id ? sources_of(model, node.input(slot)) : Sources{};
  };
  const auto with_bias = [&](Sources sources, Use bias) {
    if (node.input(bias.slot) == ValueId::none) return sources;
    sources.emplace_back(bias, -1);
    return model.constant(node.input(bias.slot)) ? sources : Sources{};
  };
  if (const auto gain = gain_of(model, id))
    return node.is("Mul") || is_rms_norm(node) ? Sources{{*gain, -1}} : with_bias({{*gain, -1}}, {id, gain->slot + 1});
  if (const auto layer = as_layer(model, node); layer && !block_obstacle(model, node, 1))
    return with_bias({{Layer::weight(id), layer->channel_axis}}, Layer::bias(id));
  if (node.is("Relu") || node.is("Cast")) return before(0);
  if (!node.is("Mul")) return {};
  // In a gated feed-forward block, one factor is linear.
  return before(1).empty() ? before(0) : before(1);
}

/// Rounding a weight costs its input's energy, and enlarging it coarsens its block. A power of their ratio balances
/// that.
std::vector<float> factors_for(const Model& model, std::span<const NodeId> readers, std::vector<float> energies) {
  std::vector<float> sizes(energies.size(), 1e-30F);
  for (const NodeId id : readers) {
    const Layer layer = as_layer(model, model[id]).value_or(Layer{});
    const std::vector<float> weights = to_vector<float>(layer.weights);
    AxisSplit(layer.weights.shape(), layer.reduction_axis).for_each([&](std::size_t index, std::size_t input) {
      sizes[input] += weights[index] * weights[index];
    });
  }
  std::ranges::transform(energies, sizes, energies.begin(), std::divides());
  std::vector<float> sorted = energies;
  std::ranges::sort(sorted);
  const float usual = std::max(sorted[sorted.size() / 2], 1e-30F);
  const float power = std::getenv("P") ? std::atof(std::getenv("P")) : 0.2F;
  return transformed(energies, [&](float ratio) {
    return std::isfinite(ratio) ? std::pow(std::clamp(ratio / usual, 1e-3F, 1e4F), power) : 1;
  });
}

}  // namespace

std::size_t scale_salient_inputs(Model& model, const std::vector<Matrix>& matrices, const FloatInputs& observed) {
  std::map<NodeId, const std::vector<float>*> energies;
  for (const auto& [index, own] : observed.energies) {
    if (matrices[index].readers.size() == 1) energies[matrices[index].readers[0].use.node] = &own;
  }
  const auto scale = [&](Use use, int axis, const std::vector<float>& factors) {
    replace_constant(model, use, scaled_along(*model.constant(model[use.node].input(use.slot)), axis, factors));
  };
  std::size_t layers = 0;
  // Later layers go first, since they scale the columns of earlier ones.
  for (const std::vector<NodeId> nodes = model.nodes_of(GraphId::main); const NodeId id : nodes | std::views::reverse) {
    const ValueId value = model[id].output();
    const auto readers = value == ValueId::none ? std::nullopt : layers_reading(model, value);
    if (!readers || readers->empty() ||
        !std::ranges::all_of(*readers, [&](NodeId own) { return energies.contains(own); }))
      continue;
    const std::vector<float>& own = *energies.at(readers->front());
    const Sources sources = sources_of(model, value);
    const auto fits = [&](const std::pair<Use, int>& source) {
      const auto& [use, axis] = source;
      const Tensor& constant = *model.constant(model[use.node].input(use.slot));
      return constant.rank() > 0 && AxisSplit(constant.shape(), axis).channels == own.size();
    };
    if (sources.empty() || !std::ranges::all_of(sources, fits)) continue;
    const std::vector<float> factors = factors_for(model, *readers, own);
    for (const NodeId reader : *readers) {
      scale(Layer::weight(reader), as_layer(model, model[reader]).value_or(Layer{}).reduction_axis, factors);
      energies.erase(reader);
    }
    for (const auto& [use, axis] : sources)
      scale(use, axis, transformed(factors, [](float factor) { return 1 / factor; }));
    layers += readers->size();
  }
  return layers;
}

}  // namespace bitwright
