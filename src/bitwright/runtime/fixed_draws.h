/// Making random operators draw the same numbers in every run, so that two models can be compared.
#pragma once

#include "bitwright/graph/model.h"

namespace bitwright {

bool draws_random_numbers(const Model& model);

/// Each random node reads a table of draws instead, which its name decides. A seed would not do, since the runtime's
/// generator moves on with each run, and runs overlap.
Model with_fixed_draws(Model model);

}  // namespace bitwright
