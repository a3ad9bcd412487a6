#include "bitwright/rewrite/driver.h"

#include <algorithm>
#include <stdexcept>

namespace bitwright {
namespace {

/// One pass over all nodes. Returns whether anything changed.
bool sweep(Model& model, std::span<const RewriteRule> rules, std::vector<RewriteEvent>& applied,
           std::vector<RewriteEvent>& declined) {
  bool changed = false;
  for (const NodeId id : model.nodes()) changed |= remove_if_dead(model, id);
  for (const NodeId id : model.nodes()) {
    for (const RewriteRule& rule : rules) {
      if (!model.contains(id)) break;
      const Rewrite rewrite = rule.match(model, id);
      if (const auto* decline = std::get_if<Decline>(&rewrite))
        declined.push_back({rule.name, model.label(id), decline->reason});
      if (const auto* patch = std::get_if<Patch>(&rewrite)) {
        applied.push_back({rule.name, model.label(id)});
        patch->apply(model, id);
        changed = true;
      }
    }
  }
  return changed;
}

}  // namespace

std::vector<RewriteEvent> rewrite_to_fixed_point(Model& model, std::span<const RewriteRule> rules) {
  const std::size_t most_sweeps = 100 + model.nodes().size();
  std::vector<RewriteEvent> events;
  std::vector<RewriteEvent> declined;
  for (std::size_t sweeps = 0; sweep(model, rules, events, declined); declined.clear()) {
    if (++sweeps > most_sweeps) throw std::logic_error("the rewrite '" + events.back().rule + "' never settles");
  }
  std::ranges::copy(declined, back_inserter(events));
  return events;
}

}  // namespace bitwright
