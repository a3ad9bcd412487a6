/// Comparing the speed of models.
#pragma once

#include <span>
#include <vector>

#include "bitwright/core/monitor.h"
#include "bitwright/runtime/session.h"

namespace bitwright {

/// Seconds per run of each session. Runs are interleaved, and each feed counts with its best of several rounds, so
/// that a busy neighbour matters little.
std::vector<double> best_times(std::span<const Session> sessions, std::span<const Feeds> feeds, Monitor& monitor);

}  // namespace bitwright
