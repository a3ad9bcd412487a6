#include "bitwright/core/convert.h"
#include "bitwright/graph/operators.h"
#include "bitwright/rewrite/passes.h"
#include "bitwright/rewrite/pattern.h"

namespace bitwright {
namespace {

Rewrite match_split_clip(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  const Node& node = model[id];
  const auto bounds = clamp_bounds(model, node);
  const ElemType type = model[node.output()].type.elem;
  if (!bounds || (bounds->low <= 0 && bounds->high >= 0) || bounds->low > bounds->high || !is_float(type))
    return no_match;
  const int slot = bounds->low > 0 ? 1 : 2;
  if (node.input(slot) == ValueId::none) return no_match;
  Change change(model);
  std::vector<ValueId> inputs = node.inputs;
  inputs[slot] = change.add_constant("zero", convert(Tensor::scalar(0.0F), type));
  const ValueId clipped = change.add("Clip", inputs, {}, id);
  change.replace(node.output(), change.add(slot == 1 ? "Max" : "Min", {clipped, node.input(slot)}, {}, id));
  return change;
}

}  // namespace

Pass split_clip() {
  return {.name = "split-clip",
          .description = "Widens a Clip's bounds to hold 0, and leaves the rest to a Max or a Min",
          .run = at_each({"Clip"}, match_split_clip),
          .groups = {}};
}

}  // namespace bitwright
