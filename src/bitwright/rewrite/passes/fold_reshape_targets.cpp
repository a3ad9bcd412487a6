#include <algorithm>

#include "bitwright/rewrite/passes.h"
#include "bitwright/rewrite/pattern.h"

namespace bitwright {
namespace {

Rewrite match_fold_reshape_targets(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  const Node& node = model[id];
  const auto terms = model.constant(node.input(1)) ? std::nullopt : rewriter.shapes().terms(node.input(1));
  if (!terms) return no_match;
  const std::size_t minus_one = std::ranges::find(*terms, -1, &Term::number) - terms->begin();
  const auto shape = reshape_target(model[node.input(0)].type, model[node.output()].type, minus_one);
  if (!shape) return Decline{"too many of its dimensions are symbolic; --fix-shape can fix them"};
  Change change(model);
  replace_by_reshape(change, model, node.output(), node.input(0), *shape, id);
  return change;
}

}  // namespace

Pass fold_reshape_targets() {
  return {"fold-reshape-targets",
          "Gives a Reshape a constant shape where 0 and -1 can stand for its symbolic dimensions",
          at_each({"Reshape"}, match_fold_reshape_targets)};
}

}  // namespace bitwright
