/// The quantizer groups of a plan that stands apart from its graph.
#pragma once

#include "bitwright/plan/portable.h"
#include "bitwright/runtime/context.h"
#include "bitwright/search/mixed_precision_greedy/groups.h"

namespace bitwright {

/// Holds the rewritten graph that the groups' own methods need. These take any plan that was made of the same model
/// with the same rewrites and factors, and throw `Error` for another.
class PlanGroups {
 public:
  PlanGroups(const Model& model, const PortablePlan& plan, Target target = load_target(), const Context& context = {});

  const std::vector<QuantizerGroup>& groups() const { return groups_; }
  std::vector<std::string> enabled(const QuantizerGroup& group, const PortablePlan& plan) const;
  Widths candidate(const QuantizerGroup& group, const PortablePlan& plan) const;
  void set_candidate(const QuantizerGroup& group, PortablePlan& plan, const Widths& widths) const;

 private:
  Plan attached(const PortablePlan& plan) const;

  Model model_;
  Preparation preparation_;
  Target target_;
  std::vector<QuantizerGroup> groups_;
};

}  // namespace bitwright
