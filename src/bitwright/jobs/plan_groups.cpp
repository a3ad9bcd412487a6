#include "bitwright/plan_groups.h"

#include "bitwright/core/error.h"
#include "bitwright/quant/prepare.h"

namespace bitwright {

PlanGroups::PlanGroups(const Model& model, const PortablePlan& plan, Target target, const Context& context)
    : model_(prepare(model, plan.preparation, context.runtime).model),
      preparation_(plan.preparation),
      target_(std::move(target)) {
  for (PlacedGroup& placed : find_groups(model_, attached(plan))) groups_.push_back(std::move(placed.group));
}

Plan PlanGroups::attached(const PortablePlan& plan) const {
  if (serialize(Rescaling{"", plan.preparation}) != serialize(Rescaling{"", preparation_}))
    fail("the plan was made with other rewrites or factors than that of these groups; take the groups from it");
  return attach(plan, model_);
}

std::vector<std::string> PlanGroups::enabled(const QuantizerGroup& group, const PortablePlan& plan) const {
  return group.enabled(model_, attached(plan));
}

Widths PlanGroups::candidate(const QuantizerGroup& group, const PortablePlan& plan) const {
  return group.candidate(model_, attached(plan));
}

void PlanGroups::set_candidate(const QuantizerGroup& group, PortablePlan& plan, const Widths& widths) const {
  Plan edited = attached(plan);
  group.set_candidate(model_, edited, widths, target_);
  plan = make_portable(std::move(edited), model_, preparation_);
}

}  // namespace bitwright
