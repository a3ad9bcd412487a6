#include "bitwright/rewrite/rules.h"

namespace bitwright {

Rewrite remove_identity(const Model& model, NodeId id) {
  const Node& node = model[id];
  if ((!node.is("Identity") && !node.is("Dropout")) || node.input(0) == ValueId::none || node.output() == ValueId::none)
    return no_match;
  if (node.outputs.size() > 1 && node.outputs[1] != ValueId::none && model[node.outputs[1]].used())
    return Decline{"its mask is read"};
  if (node.input(2) != ValueId::none) {
    const Tensor* training = model.constant(node.input(2));
    if (!training || training->bytes() != std::string(1, '\0')) return Decline{"it may be in training mode"};
  }
  Patch patch(model);
  patch.replace(node.output(), node.input(0));
  return patch;
}

}  // namespace bitwright
