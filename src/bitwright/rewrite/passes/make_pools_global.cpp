#include "bitwright/rewrite/passes.h"
#include "bitwright/rewrite/pattern.h"

namespace bitwright {
namespace {

Rewrite match_make_pools_global(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  const Node& node = model[id];
  const Ints kernel = node.get("kernel_shape", Ints{});
  if (kernel.empty() || pads_input(model, node) || node.attributes.contains("dilations") ||
      node.get("auto_pad", std::string()).starts_with("SAME"))
    return no_match;
  for (std::int64_t axis = 0; axis < std::ssize(kernel); ++axis) {
    if (extent_of(model, node.input(0), axis + 2) != kernel[axis]) return no_match;
  }
  Change change(model);
  change.replace(node.output(), change.add("GlobalAveragePool", {node.input(0)}, {}, id));
  return change;
}

}  // namespace

Pass make_pools_global() {
  return {.name = "make-pools-global",
          .description = "Makes a GlobalAveragePool of an AveragePool whose one window is its whole input",
          .run = at_each({"AveragePool"}, match_make_pools_global),
          .groups = {}};
}

}  // namespace bitwright
