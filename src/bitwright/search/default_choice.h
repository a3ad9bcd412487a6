/// Which precisions a job gets when its user names none.
#pragma once

#include "bitwright/search/search.h"

namespace bitwright {

/// Lists the precisions that a search tries for a target's layers.
std::vector<Precision> usual_candidates(const Target& target, Aim aim, bool needs_size, bool can_calibrate);

/// Drops the candidates with calibrated ranges if the samples show none of what the model looks for, since those
/// ranges would clip it. An accelerator has no choice.
void distrust_ranges_of_empty_samples(const Job& job, std::vector<Mapping>& candidates);

/// Returns true if the model came with integers. One that only stores its weights in half precision counts as float.
bool came_quantized(const Prepared& prepared);

/// Returns the precision of most layers of a model that came quantized, or the one that suits the `encodings`.
std::optional<Precision> implied_precision(const Job& job, const std::optional<Encodings>& encodings);

/// Returns the target's static precision if there are ranges, and 8-bit storage if not.
Precision usual_precision(const Job& job);

/// Searches briefly for the fastest mix that keeps the floors of its tasks with a margin, and is smaller than float.
/// Without samples it takes the smallest storage, or an accelerator's narrowest integers. `mapping` gives all but the
/// global precision.
Choice choose_mix(const Job& job, const Mapping& mapping);

/// For a model that came partly quantized, finds the fewest bits for the weights of its float layers that measure
/// accurate. They still compute in float, as whoever left them out may have had a reason. With `measures` off, it
/// takes the fewest.
PlanOptions store_float_layers(const Job& job, const Mapping& mapping, bool measures = true);

}  // namespace bitwright
