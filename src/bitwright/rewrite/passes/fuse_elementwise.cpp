
#include "bitwright/core/disjoint_sets.h"
#include "bitwright/rewrite/passes.h"
#include "bitwright/rewrite/pattern.h"

namespace bitwright {
namespace {

constexpr const char* elementwise_rule = "fuse-elementwise";

void run_fuse_elementwise(Rewriter& rewriter) {
  const Model& model = rewriter.model();
  DisjointSets<NodeId> connected;
  std::set<NodeId> seen;
  std::vector<NodeId> candidates = rewriter.nodes();
  std::erase_if(candidates, [&](NodeId id) {
    return !has(model[id], Trait::elementwise) || !is_float(model[model[id].output()].type.elem) ||
           rewriter.records().fusion_of(id);
  });
  for (const NodeId id : candidates) {
    seen.insert(id);
    for (const ValueId input : model[id].inputs) {
      const NodeId producer = input == ValueId::none ? NodeId::none : model[input].producer;
      if (seen.contains(producer) && model[producer].scope == model[id].scope) connected.join(id, producer);
    }
  }
  std::map<NodeId, std::vector<NodeId>> regions;
  for (const NodeId id : candidates) regions[connected.root(id)].push_back(id);
  for (const auto& [first, members] : regions) {
    if (members.size() > 1)
      rewriter.edit_records(members[0], [&](Records& records) { records.add_fusion({elementwise_rule, members}); });
  }
}

}  // namespace

Pass fuse_elementwise() {
  return {.name = elementwise_rule,
          .description = "Groups connected elementwise operators, for a code generator; their encodings stay",
          .run = run_fuse_elementwise,
          .groups = {"scaled", "power-of-two"},
          .after = {"fuse-operators", "fuse-linear-layers"},
          .records_only = true};
}

}  // namespace bitwright
