/// The calibrators: from statistics to the range that a quantizer covers.
#pragma once

#include <optional>

#include "bitwright/observe/statistics.h"
#include "bitwright/plan/config.h"

namespace bitwright {

constexpr double default_percentile = 99.999;

bool needs_histogram(Calibrator calibrator);

/// Empty if no finite value was seen. Throws `Error` if the statistics lack what the calibrator needs.
std::optional<Range> choose_range(const TensorStatistics& statistics, Calibrator calibrator,
                                  double percentile = default_percentile, int levels = 256);

}  // namespace bitwright
