/// What `quantize` does when it is given no precision.
#pragma once

#include <vector>

#include "bitwright/search/outcome.h"
#include "bitwright/search/workbench.h"

namespace bitwright {

struct Choice {
  Mapping mapping;
  Candidate candidate;
  std::vector<Trial> trials;
};

/// A short form of the quick search, for the fastest mix that keeps `least_sqnr_db` with a margin and is smaller than
/// float. Without samples to measure on: the smallest storage, or an accelerator's narrowest integers. `mapping` gives
/// all but the global precision.
Choice choose_mix(Workbench& workbench, const Mapping& mapping);

/// `mapping`, with that global precision.
Mapping with_precision(Mapping mapping, Precision precision);

/// `mapping`, without the steps whose work a search does itself, at an effort that would take them.
Mapping for_searching(Mapping mapping, Effort effort);

/// For a model that came partly quantized: builds it with the weights of its float layers in the fewest bits that
/// measure accurate. They still compute in float, as whoever left them out may have had a reason.
Candidate with_float_layers_stored(Workbench& workbench, const Mapping& mapping);

}  // namespace bitwright
