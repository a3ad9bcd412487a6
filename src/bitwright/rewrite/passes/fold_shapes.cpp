#include "bitwright/rewrite/passes.h"

namespace bitwright {
namespace {

Rewrite match_fold_shapes(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  const Node& node = model[id];
  const auto numbers = rewriter.shapes().numbers(node.output());
  if (!numbers || (node.is("Identity") && model[node.output()].output_count > 0)) return no_match;
  Change change(model);
  change.replace(node.output(), change.add_constant(model[node.output()].name, *numbers));
  return change;
}

}  // namespace

Pass fold_shapes() {
  return {"fold-shapes", "Computes shape arithmetic in advance where the dimensions are fixed",
          at_each({}, match_fold_shapes)};
}

}  // namespace bitwright
