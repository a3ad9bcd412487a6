#include "bitwright/rewrite/passes.h"

namespace bitwright {
namespace {

Rewrite match_inline_constant_if(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  const Node& node = model[id];
  const auto condition = rewriter.shapes().terms(node.input(0));
  if (!condition || condition->size() != 1 || !condition->front().number) return no_match;
  const auto* branch = node.find<GraphId>(condition->front().number != 0 ? "then_branch" : "else_branch");
  if (!branch || model[*branch].outputs.size() != node.outputs.size()) return no_match;
  Change change(model);
  change.hoist(*branch);
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] != ValueId::none) change.replace(node.outputs[i], model[*branch].outputs[i].value);
  }
  return change;
}

}  // namespace

Pass inline_constant_if() {
  return {"inline-constant-if", "Replaces an If whose condition is known by that branch",
          at_each({"If"}, match_inline_constant_if)};
}

}  // namespace bitwright
