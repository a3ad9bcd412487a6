#include <algorithm>
#include <limits>

#include "bitwright/rewrite/passes.h"
#include "bitwright/rewrite/pattern.h"

namespace bitwright {
namespace {

bool is_whole(const Model& model, ValueId input, const Cut& cut) {
  const auto extent = extent_of(model, input, cut.axis);
  if (extent) return positions_of(cut, *extent).count == *extent && (cut.step == 1 || *extent <= 1);
  return cut.start == 0 && cut.step == 1 && cut.end >= std::numeric_limits<std::int32_t>::max();
}

/// The one index of an axis of extent 1 selects everything, in another rank.
Rewrite match_gather(const Model& model, NodeId id) {
  const Node& node = model[id];
  const Tensor* index = model.constant(node.input(1));
  if (!index || index->size() != 1 || extent_of(model, node.input(0), node.get_int("axis")) != 1) return no_match;
  if (index->rank() == 1) return bypass(model, id, node.input(0));
  const auto shape = reshape_target(model[node.input(0)].type, model[node.output()].type);
  if (!shape) return Decline{"too many of its dimensions are symbolic for a Reshape"};
  Change change(model);
  replace_by_reshape(change, model, node.output(), node.input(0), *shape, id);
  return change;
}

Rewrite match_remove_whole_slices(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  const Node& node = model[id];
  if (node.is("Gather")) return match_gather(model, id);
  const auto cuts = cuts_of(model, node);
  if (!cuts) return no_match;
  if (std::ranges::all_of(*cuts, [&](const Cut& cut) { return is_whole(model, node.input(0), cut); }))
    return bypass(model, id, node.input(0));
  return same_shape(model, node.input(0), node.output()) ? Rewrite(Decline{"it keeps the shape, but runs backwards"})
                                                         : no_match;
}

}  // namespace

Pass remove_whole_slices() {
  return {"remove-whole-slices", "Removes a Slice or Gather that takes all of its input, or makes it a Reshape",
          at_each({"Slice", "Gather"}, match_remove_whole_slices)};
}

}  // namespace bitwright
