/// What a search must reach, and how sure a measurement makes that.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bitwright/core/files.h"
#include "bitwright/core/monitor.h"
#include "bitwright/measure/evaluator.h"

namespace bitwright {

enum class Aim : std::uint8_t { latency, size, bit_ops, error };

std::string to_string(Aim aim);
/// Throws `Error` listing the choices.
Aim parse_aim(std::string_view name);

struct Goal {
  /// A drop is of the user's metric if there is one, and else of top-1 accuracy. A score is that metric's.
  enum class Kind : std::uint8_t { min_sqnr, min_cosine, min_agreement, of_metric, max_drop, min_score };

  Kind kind = Kind::min_sqnr;
  double value = 0;
  /// A goal that names no output holds for each that has its metric, and no goal of its own.
  std::string output;
  /// `Kind::of_metric` is about this metric of the verdict.
  std::string metric;
  /// It is one of the default's floors, and holds only where the samples can measure it.
  bool is_floor = false;

  /// Returns the verdict's metric that it is about, or null if it is about a drop or a score.
  const TaskMetric* task_metric() const;
  bool is_higher_better() const;
};

/// Reads "kl=0.01" or "boxes:recall=0.98", with the bound apart. Throws `Error` for an unknown metric.
Goal goal_of(std::string_view subject, double bound);
/// Returns the floors of the tasks.
std::vector<Goal> floors_of(const Tasks& tasks);

/// Spells it as its option does, as in "min-sqnr", or else names its metric.
std::string name_of(const Goal& goal);

/// This is the user's own measure of a model, for which higher is better.
struct ModelMetric {
  /// It is called on the job's thread, with a temporary file. It should tell the monitor of its progress if it is slow.
  std::function<double(const Path& model, Monitor& monitor)> score;
  /// Messages use the name, and a checkpoint tells by it that another metric made it.
  std::string name;

  explicit operator bool() const { return score != nullptr; }
};

/// Saves the model for the metric. Throws `Error` if that throws, or gives no finite number.
double score_with(const ModelMetric& metric, const Model& model, Monitor& monitor);

struct GoalResult {
  Goal goal;
  double value = 0;
  /// The confidence is 95%. A single batch and the user's metric have no interval.
  std::optional<std::pair<double, double>> interval;
  /// A search goes by this, which is `value` less what other samples may take off it.
  double with_margin = 0;
  /// Samples without a single detection cannot measure recall. Such a goal is missed.
  bool is_measured = true;

  /// Returns by how much a figure beats the goal.
  double slack(double figure) const {
    // Neither 0.9 - 0.89 nor 0.01 is exact.
    constexpr double rounding = 1e-12;
    return (goal.is_higher_better() ? figure - goal.value : goal.value - figure) + rounding;
  }
  /// Returns how much more noise the goal would bear, if it is about noise.
  std::optional<double> slack_db() const;
  bool is_sure() const { return interval && std::min(slack(interval->first), slack(interval->second)) >= 0; }
  bool is_ruled_out() const {
    return interval ? std::max(slack(interval->first), slack(interval->second)) < 0 : slack(value) < 0;
  }
};

/// Returns a clause such as "the SQNR of 'y' is 28.1 dB (27.3 to 28.9), for a goal of 30".
std::string to_string(const GoalResult& result);

/// A search stays this far from a goal about noise.
struct SafetyMargin {
  double least_db = 0.1;
  double standard_errors = 1;
  double most_db = 3;
};

/// The float model is scored only if a goal needs that.
struct Scored {
  double score = 0;
  double float_score = 0;
};

std::vector<GoalResult> judge_goals(const std::vector<Goal>& goals, const Quality& quality,
                                    const std::optional<Scored>& scored, const SafetyMargin& margin = {});

/// Returns the goal that holds for an output, if there is one.
const Goal* goal_for(const std::vector<Goal>& goals, std::string_view metric, const std::string& output);

/// Throws `Error` for a goal that is impossible or repeated.
void check_goals(const std::vector<Goal>& goals, bool has_metric);
/// Throws `Error` for a goal that the evaluator's tasks, or these samples, cannot measure.
void check_goals(const std::vector<Goal>& goals, bool has_metric, Evaluator& evaluator, const Samples& samples);

}  // namespace bitwright
