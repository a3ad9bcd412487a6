#include "bitwright/rewrite/passes.h"

namespace bitwright {
namespace {

void run_copy_shared_constants(Rewriter& rewriter) {
  const Model& model = rewriter.model();
  for (const NodeId id : rewriter.nodes()) {
    for (int slot = 0; slot < std::ssize(model[id].inputs); ++slot) {
      const ValueId input = model[id].inputs[slot];
      if (!model.constant(input) || model[input].uses.size() < 2) continue;
      Change change(model);
      change.rewire({id, slot}, change.add_constant(model[input].name, *model.constant(input)));
      rewriter.offer(id, change);
    }
  }
}

}  // namespace

Pass copy_shared_constants() {
  return {.name = "copy-shared-constants",
          .description = "Gives each use of a constant a copy of its own",
          .run = run_copy_shared_constants,
          .groups = {},
          .after = {"*"},
          .excludes = {"merge-duplicate-constants"}};
}

}  // namespace bitwright
