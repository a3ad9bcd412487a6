#include "bitwright/language/norms.h"

#include <algorithm>

#include "bitwright/graph/operators.h"
#include "bitwright/graph/parameters.h"
#include "bitwright/plan/blocks.h"

namespace bitwright {
namespace {

/// A head may read only the last positions, or read them as one matrix.
bool keeps_channels(const Model& model, const Node& node) {
  if (node.is("Slice")) return integer_parameter(model, node, "axes", 3) == Ints{1};
  if (node.is("Gather")) return node.get_int("axis") == 1;
  const auto shape = node.is("Reshape") ? integers_of(model, node.input(1)) : std::nullopt;
  if (shape) return shape->size() == 2 && shape->front() == -1 && shape->back() == extent_of(model, node.input(0), -1);
  return node.is("Cast") || node.is("Identity");
}

}  // namespace

bool is_rms_norm(const Node& node) {
  return (node.op.ends_with("SimplifiedLayerNormalization") || node.is("RMSNormalization")) &&
         node.get_int("axis", -1) == -1;
}

std::optional<Use> gain_of(const Model& model, NodeId id) {
  const Node& node = model[id];
  if (!node.is("Mul") && !node.op.ends_with("LayerNormalization") && !is_rms_norm(node)) return std::nullopt;
  const int slot = node.op.starts_with("Skip") ? 2 : node.is("Mul") && model.constant(node.input(0)) ? 0 : 1;
  const Tensor* gain = model.constant(node.input(slot));
  const bool is_by_channel = gain && gain->size() > 1 && gain->shape().back() == gain->size() && is_float(gain->type());
  return is_by_channel ? std::optional(Use{id, slot}) : std::nullopt;
}

std::optional<std::vector<NodeId>> layers_reading(const Model& model, ValueId value) {
  if (model[value].output_count > 0) return std::nullopt;
  std::vector<NodeId> layers;
  for (const Use use : model[value].uses) {
    const Node& node = model[use.node];
    if (has(node, Trait::reads_shape)) continue;
    if (use.slot != 0) return std::nullopt;
    const auto own = !block_obstacle(model, node, 1) ? std::vector{use.node}
                     : keeps_channels(model, node)   ? layers_reading(model, node.output())
                                                     : std::nullopt;
    if (!own) return std::nullopt;
    std::ranges::copy(*own, back_inserter(layers));
  }
  return layers;
}

}  // namespace bitwright
