#include <cmath>

#include "bitwright/core/convert.h"
#include "bitwright/rewrite/passes.h"
#include "bitwright/rewrite/pattern.h"

namespace bitwright {
namespace {

Rewrite match_shift_pad_fill(const Rewriter& rewriter, NodeId id) {
  constexpr double largest_fill = 256;
  const Model& model = rewriter.model();
  const Node& node = model[id];
  const auto fill = fill_of(model, node);
  if (node.get<std::string>("mode", "constant") != "constant" || fill.value_or(0) == 0 || node.inputs.size() < 3 ||
      !is_float(model[node.output()].type.elem))
    return no_match;
  if (!(std::abs(fill.value_or(0)) <= largest_fill)) return Decline{"its fill would drown the input"};
  Change change(model);
  std::vector<ValueId> inputs = node.inputs;
  inputs[0] = change.add("Sub", {node.input(0), node.input(2)}, {}, id);
  inputs[2] = change.add_constant("zero", convert(Tensor::scalar(0.0F), model[node.output()].type.elem));
  const ValueId padded = change.add("Pad", inputs, node.attributes, id);
  change.replace(node.output(), change.add("Add", {padded, node.input(2)}, {}, id));
  return change;
}

}  // namespace

Pass shift_pad_fill() {
  return {.name = "shift-pad-fill",
          .description = "Makes a Pad fill with zeros, between a Sub and an Add of its fill",
          .run = at_each({"Pad"}, match_shift_pad_fill),
          .groups = {}};
}

}  // namespace bitwright
