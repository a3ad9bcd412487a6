/// What `quantize` and `tune` share. Private to this folder.
#pragma once

#include "bitwright/report/results.h"
#include "bitwright/search/recipes.h"

namespace bitwright {

/// Empty if no rule of the mappings takes a step.
std::optional<RefineOptions> refining_for(const std::vector<Mapping>& mappings, RefineOptions options, bool searches);

bool all_layers_are_float(const QuantizeResult& result);

/// Loads the choice if it `verifies`, looks at what the runtime makes of it, and holds it against the target's rules.
QuantizeResult conclude(const Workbench& workbench, Choice choice, const Target& target, bool verifies);

}  // namespace bitwright
