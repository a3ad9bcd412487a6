/// What is odd about a planned model, although it does no harm by itself.
#pragma once

#include <string>
#include <vector>

#include "bitwright/plan/plan.h"

namespace bitwright {

/// To follow a layer's reason, as in "; 2 channels have weights that are all zeros". Mostly empty.
std::string remarks_on(const Model& model, const Plan& plan, const Kernel& kernel);

/// Of activations that were always zero, and of shared weights that are stored more than once.
std::vector<std::string> plan_warnings(const Model& model, const Plan& plan);

}  // namespace bitwright
