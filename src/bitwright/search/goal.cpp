#include "bitwright/search/goal.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <set>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/onnx/save.h"
#include "bitwright/search/deadline.h"

namespace bitwright {
namespace {

using enum Goal::Kind;

constexpr auto aim_names = std::to_array<std::string_view>({"latency", "size", "bitops"});
constexpr auto goal_names =
    std::to_array<std::string_view>({"min-sqnr", "min-cosine", "min-agreement", "max-drop", "min-score"});
constexpr double normal_quantile = 1.96;

/// Returns Student's quantile for a two-sided 95%, to within 2%.
double t_quantile(std::uint64_t batches) {
  const auto freedom = static_cast<double>(std::max<std::uint64_t>(batches, 2) - 1);
  return normal_quantile + 2.4 / freedom + 3 / std::pow(freedom, 2) + 5.3 / std::pow(freedom, 4);
}

double cosine_as_db(double cosine) { return std::min(-10 * std::log10(std::max(1 - cosine, 0.0)), exact_db); }

GoalResult judge_noise(const Goal& goal, const OutputQuality& output, const Quality& quality,
                       const SafetyMargin& margin) {
  const double db = goal.kind == min_sqnr ? output.sqnr_db : cosine_as_db(output.cosine);
  const auto figure = [&](double shift_db) {
    const double shifted = finite_db(db + shift_db);
    return goal.kind == min_sqnr ? shifted : std::max(1 - std::pow(10, -shifted / 10), -1.0);
  };
  const double error_db = db >= exact_db ? 0 : output.error_db;
  const double reach_db = t_quantile(quality.batch_count) * error_db;
  const double margin_db =
      std::clamp(margin.standard_errors * reach_db / normal_quantile, margin.least_db, margin.most_db);
  return {{goal.kind, goal.value, output.name},
          figure(0),
          std::pair{figure(-reach_db), figure(reach_db)},
          figure(db >= exact_db ? 0 : -margin_db)};
}

/// It uses Wilson's interval, for as many independent rows as would scatter so.
GoalResult judge_agreement(const Goal& goal, const Quality& quality) {
  if (!quality.agreement) fail("agreement needs a first output of numbers; choose another goal");
  const double share = *quality.agreement;
  const double error = quality.agreement_error;
  const auto rows = static_cast<double>(quality.rows);
  const double least_count = std::min(static_cast<double>(quality.samples), rows);
  const double count = error > 0 ? std::clamp(share * (1 - share) / (error * error), least_count, rows) : least_count;
  const double spread = std::pow(normal_quantile, 2) / count;
  const double centre = (share + spread / 2) / (1 + spread);
  const double reach = std::sqrt(spread * share * (1 - share) + spread * spread / 4) / (1 + spread);
  return {goal, share, std::pair{centre - reach, std::min(centre + reach, 1.0)},
          share - std::min(error, (1 - goal.value) / 2)};
}

GoalResult judge_drop(const Goal& goal, const Quality& quality) {
  if (!quality.accuracy || !quality.float_accuracy)
    fail("--max-drop needs 'labels' that hold one class for each row of the first output; add them, or give a metric");
  const double drop = *quality.float_accuracy - *quality.accuracy;
  // The error counts one more sample lost and one won, since seeing no difference does not prove that there is none.
  const double error = std::hypot(quality.drop_error, std::numbers::sqrt2 / static_cast<double>(quality.samples));
  const double reach = t_quantile(quality.batch_count) * error;
  return {goal, drop, std::pair{std::max(drop - reach, -1.0), std::min(drop + reach, 1.0)},
          drop + std::min(quality.drop_error, goal.value / 2)};
}

void check_value(const Goal& goal, bool has_metric) {
  const bool is_share = goal.kind == min_cosine || goal.kind == min_agreement || (goal.kind == max_drop && !has_metric);
  const std::string option = "--" + to_string(goal.kind);
  if (!std::isfinite(goal.value)) fail("{} is {}; give a finite number", option, goal.value);
  if (is_share && (goal.value < 0 || goal.value > 1))
    fail("{} is {}; give a fraction from 0 to 1, such as {}", option, goal.value, goal.kind == max_drop ? 0.005 : 0.99);
  if (goal.kind == max_drop && goal.value < 0) fail("{} is {}; give 0 or more", option, goal.value);
  if (goal.kind == min_score && !has_metric) fail("--min-score is of your own metric; give --metric-command too");
  if (goal.kind > min_cosine && !goal.output.empty()) fail("{} is of the whole model; name no output", option);
}

}  // namespace

std::string to_string(Aim aim) { return std::string(aim_names.at(static_cast<std::size_t>(aim))); }

Aim parse_aim(std::string_view name) { return static_cast<Aim>(position_of(name, aim_names, "cost")); }

std::string to_string(Goal::Kind kind) { return std::string(goal_names.at(static_cast<std::size_t>(kind))); }

std::optional<double> GoalResult::slack_db() const {
  if (goal.kind == min_cosine) return cosine_as_db(with_margin) - cosine_as_db(goal.value);
  return goal.kind == min_sqnr ? std::optional(slack(with_margin)) : std::nullopt;
}

std::string to_string(const GoalResult& result) {
  constexpr auto measures = std::to_array<std::string_view>({"SQNR", "cosine", "agreement", "drop", "score"});
  const Goal& goal = result.goal;
  const auto figure = [&](double value) {
    const auto nines = static_cast<int>(std::min(cosine_as_db(result.value) / 10, 13.0));
    return fmt::format("{:.{}f}", value,
                       goal.kind == min_sqnr     ? 1
                       : goal.kind == min_cosine ? std::max(nines, 2) + 2
                                                 : 4);
  };
  const auto& interval = result.interval;
  const std::string output = goal.output.empty() ? "" : fmt::format(" of '{}'", goal.output);
  if (goal.kind == min_sqnr && result.value >= exact_db)
    return fmt::format("the SQNR{} is exact, for a goal of {}", output, goal.value);
  return fmt::format("the {}{} is {}{}{}, for a goal of {}", measures.at(static_cast<std::size_t>(goal.kind)), output,
                     figure(result.value), goal.kind == min_sqnr ? " dB" : "",
                     interval ? fmt::format(" ({} to {})", figure(interval->first), figure(interval->second)) : "",
                     goal.value);
}

const Goal* goal_for(const std::vector<Goal>& goals, Goal::Kind kind, const std::string& output) {
  const Goal* found = nullptr;
  for (const Goal& goal : goals) {
    if (goal.kind == kind && (goal.output == output || (goal.output.empty() && !found))) found = &goal;
  }
  return found;
}

std::vector<GoalResult> judge_goals(const std::vector<Goal>& goals, const Quality& quality,
                                    const std::optional<Scored>& scored, const SafetyMargin& margin) {
  std::vector<GoalResult> results;
  for (const Goal& goal : goals) {
    for (const OutputQuality& output : quality.outputs) {
      if (goal.kind <= min_cosine && goal_for(goals, goal.kind, output.name) == &goal)
        results.push_back(judge_noise(goal, output, quality, margin));
    }
    if (goal.kind == min_agreement) results.push_back(judge_agreement(goal, quality));
    if (goal.kind == max_drop && !scored) results.push_back(judge_drop(goal, quality));
    if (goal.kind < max_drop || !scored) continue;
    const double value = goal.kind == max_drop ? scored->float_score - scored->score : scored->score;
    results.push_back({goal, value, std::nullopt, value});
  }
  for (GoalResult& result : results) {
    if (quality.batch_count < 2) result.interval.reset();
  }
  return results;
}

void check_goals(const std::vector<Goal>& goals, const Model& model, bool has_metric) {
  std::vector<std::string> floats;
  for (const Port& port : model.outputs()) {
    if (is_float(port.type.elem)) floats.push_back(port.name);
  }
  std::set<std::pair<Goal::Kind, std::string>> seen;
  for (const Goal& goal : goals) {
    const std::string option = "--" + to_string(goal.kind);
    check_value(goal, has_metric);
    if (!seen.emplace(goal.kind, goal.output).second) fail("{} is given twice for the same outputs; keep one", option);
    if (goal.kind <= min_cosine && floats.empty())
      fail("{} needs a float output, and {} has none; use --min-agreement or a metric", option, model.source.name);
    if (!goal.output.empty() && std::ranges::count(floats, goal.output) == 0)
      fail("{}: the model has no float output '{}'; use one of {}", option, goal.output, quoted_list(floats));
  }
  if (has_metric && !goals.empty() &&
      std::ranges::none_of(goals, [](const Goal& goal) { return goal.kind >= max_drop; }))
    fail("no goal is about your metric; add --min-score or --max-drop");
}

double score_with(const ModelMetric& metric, const Model& model, Monitor& monitor) {
  const TemporaryFolder folder;
  const Path file = folder.path() / "model.onnx";
  StagedFiles files;
  try {
    stage_model(files, model, file);
    files.commit(false);
  } catch (const Error& error) {
    refuse_full_temporary_folder(fmt::format("the model for the metric ({})", error.what()));
  }
  try {
    const double score = metric.score(file, monitor);
    if (!std::isfinite(score)) fail("its score is {}, and must be a finite number", score);
    return score;
  } catch (const Cancelled&) {
    throw;
  } catch (const OutOfTime&) {
    throw;
  } catch (const std::exception& error) {
    fail("the metric '{}' failed: {}; mend it, and run again", metric.name, error.what());
  }
}

}  // namespace bitwright
