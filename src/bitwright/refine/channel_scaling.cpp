#include "bitwright/refine/channel_scaling.h"

#include <algorithm>
#include <cmath>

namespace bitwright {

std::optional<ObservedLayer> observed_layer(const Model& model, NodeId id, const InputStatisticsByLayer& statistics,
                                            const InputGains& gains) {
  const auto layer = statistics.contains(id) ? as_layer(model, model[id]) : std::nullopt;
  const auto matrix = layer ? LayerMatrix::of(*layer) : std::nullopt;
  if (!layer || !matrix) return std::nullopt;
  return ObservedLayer{*layer, *matrix, *statistics.at(id),
                       gains.contains(id) ? std::span(gains.at(id)) : std::span<const float>()};
}

const Quantizer* ScalingProblem::weights(NodeId id) const {
  const auto found = plan.uses.find(Layer::weight(id));
  return found == plan.uses.end() || !as_layer(model, model[id]) ? nullptr : &plan[found->second];
}

std::vector<std::vector<NodeId>> ScalingProblem::unfed_readers(const ChannelGroups& groups,
                                                               const std::function<bool(Precision)>& wanted) const {
  std::map<std::pair<ValueId, int>, std::vector<NodeId>> readers;
  for (const Kernel& kernel : plan.kernels) {
    const auto group_ids = groups.inputs.find(kernel.node);
    const Node& node = model[kernel.node];
    if (may_add_nodes && wanted(kernel.precision) && statistics.contains(kernel.node) &&
        group_ids != groups.inputs.end() && is_pinned(group_ids->second) && group_ids->second.size() > 1 &&
        !plan.values.contains(node.input(0)))
      readers[{node.input(0), model.constant(node.input(1))->rank()}].push_back(kernel.node);
  }
  return transformed(readers, [](const auto& entry) { return entry.second; });
}

std::int8_t exponent_for(double shrink, int most_octaves) {
  const double most = most_octaves * Factor::steps_per_octave;
  const double exponent = std::floor(-std::log2(shrink) * Factor::steps_per_octave + 1e-6);
  return static_cast<std::int8_t>(std::isnan(exponent) ? 0 : std::clamp(exponent, -most, most));
}

}  // namespace bitwright
