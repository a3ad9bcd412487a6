/// Deciding which samples calibrate, which choose, and which are kept for the verdict.
#pragma once

#include <limits>
#include <memory>

#include "bitwright/measure/evaluator.h"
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
  /// The job ends with a verdict on samples that it has not seen: `eval_data`, or else a fifth of `data`.
  bool verifies = true;
  /// Candidates will be compared, on samples that calibration has not seen.
  bool searches = false;
  /// Steps will be fitted and judged.
  bool refines = false;
  /// A moving average is of the user's own batches, so they are not cut into rows.
  bool keeps_batches = false;
  double validation_share = 0.2;
  /// These limit the batches of the search, and of the verdict.
  std::size_t most_batches = std::numeric_limits<std::size_t>::max();
  std::size_t most_test_batches = most_batches;
};

/// With fewer batches than this, a job that chooses anything keeps none for its verdict.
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
  /// Candidates are compared on these.
  Samples evaluation;
  /// These are `evaluation` and all others that may choose.
  Samples widest;
  /// These neither fit nor choose anything. Without them, the verdict is on `widest`.
  Samples test;
  /// These are `test` and the rest of the dataset that it was taken from.
  Samples all;
  /// Models are timed on these, which are in the user's own batches.
  Samples timing;
  /// Some of `test` are among the samples that calibrate.
  bool overlaps = false;
  /// The parts are stretches of streams.
  bool has_stretches = false;
  std::vector<std::shared_ptr<Dataset>> owned;
};

/// Each part takes from every file and class, and whole stretches of a stream. Where a model's rows are independent,
/// the parts do not depend on how the samples are batched. Throws `Error` if the ranges would have two sources.
Split split_samples(const CalibrationData& given, const SplitOptions& options, Evaluator& evaluator, Monitor& monitor);

/// Infers the evaluator's tasks on samples of the split, and checks their labels.
void infer_tasks(Evaluator& evaluator, const TaskChoices& choices, const Split& split);

}  // namespace bitwright
