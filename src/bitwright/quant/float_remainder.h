/// What stays in float in a quantized model.
#pragma once

#include <string>
#include <vector>

#include "bitwright/plan/plan.h"
#include "bitwright/plan/target.h"

namespace bitwright {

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
