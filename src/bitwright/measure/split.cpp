#include "bitwright/measure/split.h"

#include <tuple>

#include "bitwright/core/error.h"
#include "bitwright/data/memory.h"

namespace bitwright {
namespace {

bool are_same_samples(const Dataset* a, const Dataset* b) {
  return a && b && (a == b || (!a->files().empty() && a->files() == b->files()));
}

/// Takes the test samples out of `rest`, unless the user has given others.
Samples take_test_samples(Samples& rest, Dataset* eval_data, const SplitOptions& options, Monitor& monitor) {
  constexpr double test_share = 0.2;
  Samples test;
  if (eval_data && !are_same_samples(rest.dataset, eval_data)) {
    test = Samples::all_of(*eval_data);
  } else if (rest.indices.size() >= least_batches_to_test) {
    std::tie(rest, test) = rest.split(test_share);
  }
  const std::size_t all = rest.indices.size() + test.indices.size();
  rest = rest.spread(options.most_batches);
  test = test.spread(options.most_test_batches);
  if (const std::size_t used = rest.indices.size() + test.indices.size(); used < all)
    monitor.note(fmt::format("the time limit leaves room for {} of the {} batches of samples", used, all));
  return test;
}

}  // namespace

Split split_samples(const CalibrationData& given, const SplitOptions& options, Monitor& monitor) {
  // With fewer, calibration needs them all.
  constexpr std::size_t least_batches_to_split = 4;
  if ((given.data || given.stream) && given.statistics)
    fail("both samples and statistics are given to calibrate on; give one, and samples to judge on as --eval-data");
  if (given.data && given.stream) fail("both a dataset and a stream are given to calibrate on; give one");

  Split split{given.statistics, given.stream};
  if (given.stream && (options.refines || (options.measures && !given.eval_data)))
    split.spooled = spool(*std::exchange(split.stream, nullptr), monitor);
  Dataset* data = split.spooled ? split.spooled.get() : given.data;
  if (data) split.calibration = Samples::all_of(*data);
  if (options.tests) split.test = take_test_samples(split.calibration, given.eval_data, options, monitor);

  const bool can_split = split.calibration.indices.size() >= least_batches_to_split;
  const auto [fitting, validation] = split.calibration.split(options.validation_share);
  if (options.refines && can_split) std::tie(split.fitting, split.validation) = std::pair(fitting, validation);
  if (options.refines && !can_split && data)
    monitor.note(fmt::format("winning accuracy back takes {} batches of samples or more", least_batches_to_split));
  if (!options.measures) return split;

  const bool has_own = given.eval_data && !options.tests;
  split.evaluation = split.widest = has_own ? Samples::all_of(*given.eval_data) : split.calibration;
  split.overlaps = has_own ? are_same_samples(data, given.eval_data) : !can_split;
  if (!has_own && can_split) std::tie(split.calibration, split.evaluation) = std::pair(fitting, validation);
  return split;
}

}  // namespace bitwright
