/// Comparing the speed of models, on one thread.
#pragma once

#include <map>
#include <span>

#include "bitwright/backend/backend.h"
#include "bitwright/data/dataset.h"

namespace bitwright {

struct Speed {
  /// It is NaN if a device cannot run the float model.
  double float_seconds = 0;
  double seconds = 0;
  double speedup() const { return float_seconds / seconds; }
};

/// One type of kernel takes this much of one run.
struct KernelTime {
  int calls = 0;
  double seconds = 0;
};

/// Returns the seconds per run of each model. Runs are interleaved, and each feed counts with its best of several
/// rounds, so that a busy neighbour matters little.
std::vector<double> best_times(std::span<const Executable* const> models, std::span<const Feeds> feeds,
                               Monitor& monitor);
/// Times the two on a few of the samples.
Speed time_against(const Executable& reference, const Executable& candidate, const Samples& samples, Monitor& monitor);
/// Profiles the quickest of a few runs, by the types of the kernels that are left after the runtime's fusions.
std::map<std::string, KernelTime> profile_kernels(const Model& model, const Feeds& feeds, const Backend& backend);

}  // namespace bitwright
