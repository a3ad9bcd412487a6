/// The last stage of `quantize` and `tune`. This header is private to its folder.
#pragma once

#include "bitwright/report/results.h"
#include "bitwright/search/search.h"

namespace bitwright {

/// Returns true if some rule of the mappings takes a step.
bool asks_for_steps(std::span<const Mapping> mappings, Effort effort);

bool all_layers_are_float(const QuantizeResult& result);

struct SummaryOptions {
  /// The model is loaded, audited, and held against the target's rules.
  bool verifies = true;
  Chooser chooser = Chooser::user;
};

/// Reports the choice layer by layer, with warnings. `target` has the rules that it must keep.
QuantizeResult summarize(const Job& job, Choice choice, const Target& target, const SummaryOptions& options);

}  // namespace bitwright
