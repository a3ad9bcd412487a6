#include "options/settings.h"

namespace bitwright {

TuneOptions Settings::for_tune(bool shows_frontier) const {
  constexpr std::size_t points_to_show = 6;
  TuneOptions options = tuning;
  options.recipe = quantizing;
  options.points = points.value_or(shows_frontier ? points_to_show : options.points);
  return options;
}

CompareOptions Settings::for_compare() const {
  CompareOptions options = comparing;
  options.target = quantizing.target;
  options.tasks = quantizing.tasks;
  return options;
}

OptimizeOptions Settings::for_optimize() const {
  OptimizeOptions options = optimizing;
  options.target = quantizing.target;
  options.rewrites = quantizing.rewrites;
  options.format = quantizing.format;
  options.tasks = quantizing.tasks;
  options.integer_io = quantizing.integer_io;
  return options;
}

ShadowOptions Settings::for_shadow() const {
  return {tuning.mapping, quantizing.target, quantizing.rewrites, comparing.logging.keep_tensors};
}

CollectOptions Settings::for_calibrate() const {
  return {.moving_average = quantizing.calibrator == Calibrator::moving_average};
}

}  // namespace bitwright
