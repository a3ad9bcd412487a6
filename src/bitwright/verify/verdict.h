/// What quantizing a model cost and gained.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "bitwright/plan/plan.h"
#include "bitwright/verify/evaluator.h"

namespace bitwright {

/// Below this, a model is called inaccurate.
constexpr double least_sqnr_db = 20;
/// The same for a model with no float output.
constexpr double least_agreement = 0.99;

struct Verdict {
  /// Empty without samples.
  std::optional<Quality> quality;
  std::optional<Speed> speed;
  /// Whether calibration saw none of the samples behind `quality`. Empty if that is not known.
  std::optional<bool> held_out;
  /// Whether the checker passed it and the runtime loaded it.
  bool loaded = false;
  std::uint64_t float_bytes = 0;
  std::uint64_t bytes = 0;
  std::string runtime;
  std::string provider;
  std::string cpu;
  /// The target is not this machine, so the CPU only computed what it would, and speed was not measured.
  bool simulated = false;
  /// The model that it is measured against was quantized too.
  bool against_quantized = false;

  double size_ratio() const { return static_cast<double>(float_bytes) / static_cast<double>(bytes); }
  /// In plain words: inaccurate, slower, larger, or not measured.
  std::vector<std::string> warnings() const;
};

/// As it was read, or as it would be saved if a job made it.
std::uint64_t size_of(const Model& model);

/// The sizes and the machine, with nothing run yet.
Verdict unmeasured_verdict(const Model& original, const Model& result, const Context& context);

/// Loads `result`. With `data`, also runs and times it against `original`.
Verdict measure_against(const Model& original, const Model& result, Dataset* data, const Context& context);

}  // namespace bitwright
