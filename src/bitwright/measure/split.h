/// Deciding which samples calibrate, which judge, and which are kept for the final check.
#pragma once

#include <limits>
#include <memory>

#include "bitwright/data/dataset.h"
#include "bitwright/observe/statistics.h"

namespace bitwright {

/// Any of these may be null. Only one of `data`, `statistics` and `stream` may be set.
struct CalibrationData {
  Dataset* data = nullptr;
  Dataset* eval_data = nullptr;
  const Statistics* statistics = nullptr;
  /// This is like `data`, but is read only once. It is spooled to disk if a job needs it again.
  const BatchStream* stream = nullptr;
};

struct SplitOptions {
  /// Candidates will be measured, so some samples must be kept from calibration.
  bool measures = true;
  /// Steps will be fitted and judged.
  bool refines = false;
  double validation_share = 0.2;
  /// The job ends with a check on samples that its search never sees: `eval_data`, or else a fifth of `data`.
  bool tests = false;
  /// These limit the batches of the search, and of that check.
  std::size_t most_batches = std::numeric_limits<std::size_t>::max();
  std::size_t most_test_batches = most_batches;
};

/// With fewer batches than this, none is kept for the final check.
constexpr std::size_t least_batches_to_test = 8;

/// A part that the job does not have is empty.
struct Split {
  /// Ranges come from the first of these three that is there.
  const Statistics* statistics = nullptr;
  const BatchStream* stream = nullptr;
  Samples calibration;
  /// Steps are fitted on the first, and kept if they gain on the second.
  Samples fitting;
  Samples validation;
  /// Candidates are measured on these.
  Samples evaluation;
  /// These are `evaluation` and the rest of `data` with it, unless `evaluation` is the user's own `eval_data`.
  Samples widest;
  Samples test;
  /// Calibration may have seen the samples of `evaluation`.
  bool overlaps = false;
  std::shared_ptr<Dataset> spooled;
};

/// Throws `Error` if the ranges would have two sources.
Split split_samples(const CalibrationData& given, const SplitOptions& options, Monitor& monitor);

}  // namespace bitwright
