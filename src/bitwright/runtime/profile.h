/// Where a model's time goes, by the runtime's own profiler.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "bitwright/runtime/context.h"

namespace bitwright {

struct KernelTime {
  /// In one run.
  int calls = 0;
  double seconds = 0;
};

struct KernelRun {
  std::string name;
  std::string op;
  double seconds = 0;
};

/// Ends the profile of a session that keeps one. For each of its runs, the kernels in the order in which they ended.
std::vector<std::vector<KernelRun>> profiled_runs(const Session& session);

/// By the type of the kernel that really ran, after the runtime's fusions: the quickest of a few runs on one thread.
std::map<std::string, KernelTime> profile_kernels(const Model& model, const Feeds& feeds, const Context& context);

}  // namespace bitwright
