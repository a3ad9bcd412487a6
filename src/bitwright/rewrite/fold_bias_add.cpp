#include "bitwright/rewrite/layer_edit.h"
#include "bitwright/rewrite/rules.h"

namespace bitwright {

Rewrite fold_bias_add(const Model& model, NodeId id) {
  const Node& node = model[id];
  if (!node.is("Add") || node.inputs.size() != 2) return no_match;
  const int constant_slot = model.constant(node.input(0)) ? 0 : 1;
  const Tensor* constant = model.constant(node.input(constant_slot));
  const NodeId producer = model[node.input(1 - constant_slot)].producer;
  const auto layer = constant && producer != NodeId::none ? as_layer(model, model[producer]) : std::nullopt;
  if (!layer) return no_match;

  const auto shifts = per_channel_values(*constant, *layer);
  if (!shifts) return Decline{"the constant does not run along the layer's channels"};
  return fold_into_layer(model, producer, *layer, id, {.shifts = *shifts});
}

}  // namespace bitwright
