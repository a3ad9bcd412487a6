/// What a report says of a finished plan, beyond the reasons that the planner gave.
#pragma once

#include <string>
#include <vector>

#include "bitwright/plan/plan.h"
#include "bitwright/plan/target.h"

namespace bitwright {

/// To follow a layer's reason, as in "; 2 channels have weights that are all zeros". Mostly empty.
std::string remarks_on(const Model& model, const Plan& plan, const Kernel& kernel);

/// Of activations that were always zero, and of shared weights that are stored more than once.
std::vector<std::string> plan_warnings(const Model& model, const Plan& plan);

/// Nodes of one operator that keep floats for one reason.
struct FloatRemainder {
  /// It names the nodes, their share of the model and the reason.
  std::string message;
  /// Whether their weights could be stored smaller, so that a rule or a search has chosen float.
  bool is_chosen = false;
};

/// Those that hold over 5% of the `bytes` of the written model, the largest first.
std::vector<FloatRemainder> float_remainders(const Model& model, const Plan& plan, const Target& target,
                                             std::uint64_t bytes);

}  // namespace bitwright
