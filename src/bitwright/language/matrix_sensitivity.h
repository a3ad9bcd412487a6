/// What each format of each matrix costs in KL.
#pragma once

#include "bitwright/language/fitting.h"

namespace bitwright {

/// Each matrix alone is fitted in 4 bits, and the KL that this causes is measured on the `probes`. Its other formats
/// scale that by the noise that they add to its output. The result has a KL for each of the `options`.
std::vector<std::vector<double>> measure_sensitivity(const FittingJob& job, const std::vector<Formats>& options,
                                                     const TiedHessians& observed, std::span<const Sequence> fitting,
                                                     std::span<const Sequence> probes);

/// Returns figures that rank the options as those would for matrices that matter alike.
std::vector<std::vector<double>> guess_sensitivity(const std::vector<Formats>& options);

}  // namespace bitwright
