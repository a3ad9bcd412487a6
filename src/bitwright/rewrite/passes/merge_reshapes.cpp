#include <algorithm>

#include "bitwright/rewrite/passes.h"
#include "bitwright/rewrite/pattern.h"

namespace bitwright {
namespace {

/// A Transpose that moves only axes of extent 1 is a Reshape too.
bool keeps_order(const Model& model, NodeId id) {
  if (id == NodeId::none) return false;
  const Node& node = model[id];
  auto order = permutation_of(model, node);
  if (!order) return has(node, Trait::reshapes);
  std::erase_if(*order, [&](std::int64_t axis) { return extent_of(model, node.input(0), axis) == 1; });
  return std::ranges::is_sorted(*order);
}

/// The shape that gives the node's output from `source`. A 0 in the node's own would copy from the wrong tensor.
std::optional<Ints> merged_shape(const Model& model, const Node& node, ValueId source) {
  auto own = node.is("Reshape") ? integers_of(model, node.input(1)) : std::nullopt;
  if (own && std::ranges::count(*own, 0) == 0) return own;
  const auto minus_one = own ? std::optional<std::size_t>(std::ranges::find(*own, -1) - own->begin()) : std::nullopt;
  return reshape_target(model[source].type, model[node.output()].type, minus_one);
}

Rewrite match_merge_reshapes(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  const Node& node = model[id];
  if (!keeps_order(model, id)) return no_match;
  if (same_shape(model, node.input(0), node.output())) return bypass(model, id, node.input(0));
  const NodeId first = model[node.input(0)].producer;
  if (!keeps_order(model, first)) return no_match;
  const ValueId source = model[first].input(0);
  if (same_shape(model, source, node.output())) {
    Change change = bypass(model, id, source);
    change.absorb(first);
    return change;
  }
  if (!is_interior(model, node.input(0))) return Decline{has_other_readers};
  const auto shape = merged_shape(model, node, source);
  if (!shape) return Decline{"too many of its dimensions are symbolic for one Reshape"};
  Change change(model);
  replace_by_reshape(change, model, node.output(), source, *shape, first);
  change.absorb(id);
  return change;
}

}  // namespace

Pass merge_reshapes() {
  return {.name = "merge-reshapes",
          .description = "Makes one Reshape, or none, of a chain that keeps the order of the elements",
          .run = at_each({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}, match_merge_reshapes),
          .after = {"merge-transposes"}};
}

}  // namespace bitwright
