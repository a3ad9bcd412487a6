/// What quantizing a model cost and gained.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bitwright/measure/evaluator.h"

namespace bitwright {

/// It says what decided the precisions, and so what the remedy for a poor result is.
enum class Chooser : std::uint8_t { user, floors, goals };

/// Two language models wrote these from one prompt, or from one recording.
struct Generation {
  std::string prompt;
  std::string float_text;
  std::string text;
};

/// It names the machine that it was measured on.
struct Verdict : Machine {
  /// These four are empty without samples.
  Tasks tasks;
  std::optional<Memory> memory;
  std::optional<Quality> quality;
  std::optional<Speed> speed;
  RunReport run;
  /// These three are for a language model. `speed` is then of one "token" or one whole "text", and `prefill` of reading
  /// a prompt.
  std::string timed_unit;
  std::optional<Speed> prefill;
  std::vector<Generation> generations;
  /// It is true if the samples behind `quality` neither fitted nor chose anything, and empty if that is not known.
  std::optional<bool> held_out;
  /// If the samples that calibrated show clearly more error than those held out, this is the SQNR on both together.
  std::optional<double> sqnr_db_on_all;
  /// The checker passed the model, and the runtime loaded it.
  bool loaded = false;
  std::uint64_t float_bytes = 0;
  std::uint64_t bytes = 0;
  /// The model that it is measured against was quantized too.
  bool against_quantized = false;

  double size_ratio() const { return static_cast<double>(float_bytes) / static_cast<double>(bytes); }
  /// Says in plain words if the result is inaccurate, slower, larger or not measured. Goals take the place of the
  /// floors.
  std::vector<std::string> warnings(Chooser chooser = Chooser::user) const;
};

/// Returns one task for each of the model's outputs. An output that is judged only by a stand-in has that one's.
std::vector<OutputTask> shown_tasks(const Tasks& tasks);
/// Returns no interval if the samples are too few to trust one.
inline std::optional<Interval> shown_interval(const MetricValue& own, const Quality& quality) {
  return quality.samples < least_samples_to_tell ? std::nullopt : own.interval;
}
/// Returns the value as the text shows it, such as "28.1 dB", "97.5%" or "0.0031".
std::string figure_text(const std::string& metric, double value);

/// Returns the size of the model's file, or the size that it would be saved with if a job made it.
std::uint64_t size_of(const Model& model);

/// Fills in the sizes and the machine, and runs nothing.
Verdict unmeasured_verdict(const Model& original, const Model& result, const Backend& backend);
/// Loads `result`. With `data`, it also runs and times it against the evaluator's original.
Verdict measure_against(Evaluator& evaluator, const Model& result, Dataset* data, const TaskChoices& choices);

}  // namespace bitwright
