#include <algorithm>

#include "bitwright/rewrite/passes.h"
#include "bitwright/rewrite/pattern.h"

namespace bitwright {
namespace {

Rewrite match_dropout(const Model& model, NodeId id) {
  const Node& node = model[id];
  if (node.outputs.size() > 1 && node.outputs[1] != ValueId::none && model[node.outputs[1]].used())
    return Decline{"its mask is read"};
  if (node.input(2) != ValueId::none && integers_of(model, node.input(2)) != Ints{0})
    return Decline{"it may be in training mode"};
  return bypass(model, id, node.input(0));
}

bool is_no_op(const Model& model, const Node& node) {
  if (node.is("Identity")) return !is_marked_copy(node) && !needs_own_name(model, node.output(), node.input(0));
  if (!node.is("Transpose")) return same_shape(model, node.input(0), node.output());
  const auto order = permutation_of(model, node);
  return order && std::ranges::is_sorted(*order);
}

Rewrite match_remove_no_ops(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  const Node& node = model[id];
  if (node.output() == ValueId::none) return no_match;
  if (node.is("Dropout")) return match_dropout(model, id);
  return is_no_op(model, node) ? Rewrite(bypass(model, id, node.input(0))) : no_match;
}

}  // namespace

Pass remove_no_ops() {
  return {"remove-no-ops", "Removes Identity, Dropout, and a Transpose or Reshape that changes nothing",
          at_each({"Identity", "Dropout", "Transpose", "Reshape", "Flatten", "Squeeze"}, match_remove_no_ops)};
}

}  // namespace bitwright
