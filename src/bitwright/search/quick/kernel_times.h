/// What each kernel of some quantized forms of one model takes, by the runtime's profiler.
#pragma once

#include <vector>

#include "bitwright/search/space.h"

namespace bitwright {

/// All are shares of the time of the user's model.
struct KernelTimes {
  /// With the elementwise nodes after each, which the runtime may fuse into it.
  std::vector<double> sites;
  /// Q and DQ, with the changes of layout beside them.
  double conversions = 0;
  double whole = 0;
};

/// One for each of the lowered models, from interleaved runs on one thread. One that the runtime refuses has no sites.
std::vector<KernelTimes> time_kernels(const Space& space, const std::vector<Model>& lowered, Workbench& workbench);

}  // namespace bitwright
