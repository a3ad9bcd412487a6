/// What a model is, what rules can name in it, and what a target can make of it.
#pragma once

#include "bitwright/report/results.h"

namespace bitwright {

Inspection inspect(const Model& model, const Target& target = load_target(), const Context& context = {});

}  // namespace bitwright
