#include <algorithm>
#include <set>
#include <unordered_map>

#include "bitwright/rewrite/passes.h"

namespace bitwright {
namespace {

/// A reader in a sub-graph stands for the node that holds that.
std::vector<NodeId> readers_of(const Model& model, NodeId id) {
  std::vector<NodeId> readers;
  for (const ValueId output : model[id].outputs) {
    if (output == ValueId::none) continue;
    for (const Use use : model[output].uses) {
      NodeId reader = use.node;
      while (model[reader].scope != model[id].scope) reader = model[model[reader].scope].owner;
      readers.push_back(reader);
    }
  }
  return readers;
}

/// The members that a path re-enters, and their descendants among the members.
std::vector<NodeId> reentered(const Model& model, const std::unordered_map<NodeId, std::size_t>& position,
                              const std::vector<NodeId>& members) {
  const std::set<NodeId> inside(members.begin(), members.end());
  std::set<NodeId> visited;
  for (std::vector<NodeId> pending = members; !pending.empty();) {
    const NodeId id = pending.back();
    pending.pop_back();
    for (const NodeId reader : readers_of(model, id)) {
      const bool has_left = visited.contains(id) || !inside.contains(reader);
      if (has_left && position.at(reader) <= position.at(members.back()) && visited.insert(reader).second)
        pending.push_back(reader);
    }
  }
  std::vector<NodeId> found;
  std::ranges::copy_if(members, back_inserter(found), [&](NodeId id) { return visited.contains(id); });
  return found;
}

void run_split_cyclic_fusions(Rewriter& rewriter) {
  std::unordered_map<NodeId, std::size_t> position;
  for (const NodeId id : rewriter.nodes()) position.emplace(id, position.size());
  // What is split off joins the end of the list, and is looked at in its turn.
  for (std::size_t i = 0; i < rewriter.records().plan.fusions.size(); ++i) {
    const Fusion& fusion = rewriter.records().plan.fusions[i];
    const Fusion rest{fusion.rule, reentered(rewriter.model(), position, fusion.members)};
    if (!rest.members.empty())
      rewriter.edit_records(rest.members[0], [&](Records& records) { records.add_fusion(rest); });
  }
}

}  // namespace

Pass split_cyclic_fusions() {
  return {.name = "split-cyclic-fusions",
          .description = "Splits a fusion where a path leaves it and comes back",
          .run = run_split_cyclic_fusions,
          .groups = {"scaled", "power-of-two"},
          .after = {"fuse-elementwise"},
          .records_only = true};
}

}  // namespace bitwright
