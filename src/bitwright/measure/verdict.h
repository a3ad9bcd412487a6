/// What quantizing a model cost and gained.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bitwright/backend/timing.h"
#include "bitwright/measure/quality.h"

namespace bitwright {

class Evaluator;

/// Below this, a model is called inaccurate.
constexpr double least_sqnr_db = 20;
/// This takes its place for a model with no float output.
constexpr double least_agreement = 0.99;

/// It names the machine that it was measured on.
struct Verdict : Machine {
  /// These two are empty without samples.
  std::optional<Quality> quality;
  std::optional<Speed> speed;
  /// It is true if calibration saw none of the samples behind `quality`, and empty if that is not known.
  std::optional<bool> held_out;
  /// The checker passed the model, and the runtime loaded it.
  bool loaded = false;
  std::uint64_t float_bytes = 0;
  std::uint64_t bytes = 0;
  /// The model that it is measured against was quantized too.
  bool against_quantized = false;

  double size_ratio() const { return static_cast<double>(float_bytes) / static_cast<double>(bytes); }
  /// Says in plain words if the result is inaccurate, slower, larger or not measured. A job that `has_goal` judges
  /// accuracy by that instead.
  std::vector<std::string> warnings(bool has_goal = false) const;
};

/// Returns the size of the model's file, or the size that it would be saved with if a job made it.
std::uint64_t size_of(const Model& model);

/// Fills in the sizes and the machine, and runs nothing.
Verdict unmeasured_verdict(const Model& original, const Model& result, const Backend& backend);
/// Loads `result`. With `data`, it also runs and times it against the evaluator's original.
Verdict measure_against(Evaluator& evaluator, const Model& result, Dataset* data);

}  // namespace bitwright
