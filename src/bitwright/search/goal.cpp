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

constexpr auto aim_names = std::to_array<std::string_view>({"latency", "size", "bitops", "error"});
constexpr auto goal_names =
    std::to_array<std::string_view>({"min-sqnr", "min-cosine", "min-agreement", "goal", "max-drop", "min-score"});

std::string option_of(const Goal& goal) {
  return fmt::format("--{}{}", goal_names.at(static_cast<std::size_t>(goal.kind)),
                     goal.kind == of_metric ? " " + goal.metric : "");
}

double as_db(double ratio) { return finite_db(10 * std::log10(ratio)); }

GoalResult judge_metric(Goal goal, const MetricValue& own, const SafetyMargin& margin) {
  const TaskMetric& metric = metric_named(own.metric);
  const double loss = metric.scale.loss(own.value);
  double safe = loss + std::min(margin.standard_errors * own.standard_error, metric.scale.loss(goal.value) / 2);
  if (metric.kind == TaskMetric::Loss::power) {
    const Interval interval = own.interval.value_or(Interval{own.value, own.value});
    const double reach_db =
        loss > 0 ? as_db(metric.scale.loss(metric.is_higher_better() ? interval.first : interval.second) / loss) : 0;
    safe = loss * std::pow(10, std::clamp(margin.standard_errors * reach_db / worse_side / normal_quantile,
                                          margin.least_db, margin.most_db) /
                                   10);
  }
  if (goal.kind != min_agreement) goal.output = own.output;
  const bool is_exact = own.metric == "sqnr_db" && own.value >= exact_db;
  return {goal, own.value, own.interval, is_exact ? own.value : metric.scale.value(safe)};
}

GoalResult judge_drop(const Goal& goal, const Quality& quality) {
  if (!quality.accuracy || !quality.float_accuracy) return {goal, 1, {}, 1, false};
  const double drop = *quality.float_accuracy - *quality.accuracy;
  // The error counts one more sample lost and one won, since seeing no difference does not prove that there is none.
  const double error =
      std::hypot(quality.drop.standard_error, std::numbers::sqrt2 / static_cast<double>(quality.samples));
  const double reach = quality.drop.quantile * error;
  return {goal, drop,
          quality.drop.parts < 2 ? std::nullopt
                                 : std::optional(Interval{std::max(drop - reach, -1.0), std::min(drop + reach, 1.0)}),
          drop + std::min(quality.drop.standard_error, goal.value / 2)};
}

/// Returns the figures that the goal is about, among those that no other goal names.
std::vector<const MetricValue*> figures_for(const Goal& goal, const std::vector<Goal>& goals, const Quality& quality) {
  std::vector<const MetricValue*> found;
  for (const MetricValue& own : quality.metrics) {
    if (own.metric != goal.task_metric()->name) continue;
    if (goal.kind == min_agreement && own.value == quality.agreement) return {&own};
    if (goal_for(goals, own.metric, own.output) == &goal && (own.suits_task() || !goal.output.empty()))
      found.push_back(&own);
  }
  return found;
}

bool is_measurable(const Goal& goal, const Quality& quality) {
  const std::vector alone{goal};
  return !figures_for(alone[0], alone, quality).empty();
}

void check_value(const Goal& goal, bool has_metric) {
  const TaskMetric* metric = goal.task_metric();
  const bool is_share =
      metric ? metric->is_higher_better() && metric->name != "sqnr_db" : goal.kind == max_drop && !has_metric;
  const std::string option = option_of(goal);
  if (!std::isfinite(goal.value)) fail("{} is {}; give a finite number", option, goal.value);
  if (is_share && (goal.value < 0 || goal.value > 1))
    fail("{} is {}; give a fraction from 0 to 1, such as {}", option, goal.value, goal.kind == max_drop ? 0.005 : 0.99);
  if (!goal.is_higher_better() && goal.value < (goal.metric == "perplexity" ? 1 : 0))
    fail("{} is {}; give {} or more", option, goal.value, goal.metric == "perplexity" ? 1 : 0);
  if (goal.kind == min_score && !has_metric) fail("--min-score is of your own metric; give --metric-command too");
  if ((!metric || goal.kind == min_agreement) && !goal.output.empty())
    fail("{} is of the whole model; name no output", option);
}

void require_signal(const Goal& goal, const Evaluator& evaluator) {
  std::vector<std::string> floats;
  for (const OutputTask& task : evaluator.tasks().outputs) {
    if (task.compares_values && std::ranges::count(floats, task.output) == 0) floats.push_back(task.output);
  }
  if (floats.empty())
    fail("{} needs a float output, and {} has none; use --min-agreement or a metric", option_of(goal),
         evaluator.original().source.name);
  if (!goal.output.empty() && std::ranges::count(floats, goal.output) == 0)
    fail("{}: the model has no float output '{}'; use one of {}", option_of(goal), goal.output, quoted_list(floats));
}

[[noreturn]] void refuse_goal(const Goal& goal, const Quality& quality) {
  if (goal.kind == max_drop)
    fail("--max-drop needs 'labels' that hold one class for each row of the first output; add them, or give a metric");
  std::vector<std::string> measured;
  for (const MetricValue& own : quality.metrics) {
    if (own.suits_task()) measured.push_back(own.output + ":" + own.metric);
  }
  fail("{} cannot be measured{} on these samples; use --goal with one of {}, or give another --task", option_of(goal),
       goal.output.empty() ? "" : fmt::format(" for '{}'", goal.output), quoted_list(measured, 12));
}

}  // namespace

std::string to_string(Aim aim) { return std::string(aim_names.at(static_cast<std::size_t>(aim))); }

Aim parse_aim(std::string_view name) { return static_cast<Aim>(position_of(name, aim_names, "cost")); }

const TaskMetric* Goal::task_metric() const {
  constexpr auto own_metrics = std::to_array({"sqnr_db", "cosine", "agreement"});
  if (kind > of_metric) return nullptr;
  return &metric_named(kind == of_metric ? metric.c_str() : own_metrics.at(static_cast<std::size_t>(kind)));
}

bool Goal::is_higher_better() const { return task_metric() ? task_metric()->is_higher_better() : kind == min_score; }

Goal goal_of(std::string_view subject, double bound) {
  const std::size_t colon = subject.rfind(':');
  const std::string output(colon == std::string_view::npos ? "" : subject.substr(0, colon));
  const std::string name = lower_case(std::string(subject.substr(colon + 1)));
  const std::string metric(metric_named(name == "sqnr" ? "sqnr_db" : name).name);
  return metric == "sqnr_db" ? Goal{min_sqnr, bound, output} : Goal{of_metric, bound, output, metric};
}

std::vector<Goal> floors_of(const Tasks& tasks) {
  std::vector<Goal> goals;
  if (tasks.compares_values()) goals.push_back({min_sqnr, least_sqnr_db, "", "", true});
  for (const OutputTask& task : tasks.outputs) {
    for (const TaskMetric& metric : task_metrics()) {
      const auto floor = metric.floor && metric.name != "sqnr_db" ? metric.floor(task, tasks) : std::nullopt;
      if (floor) goals.push_back({of_metric, *floor, task.output, std::string(metric.name), true});
    }
  }
  return goals;
}

std::string name_of(const Goal& goal) { return goal.kind == of_metric ? goal.metric : option_of(goal).substr(2); }

std::optional<double> GoalResult::slack_db() const {
  const TaskMetric* metric = goal.task_metric();
  if (!metric || metric->kind != TaskMetric::Loss::power) return std::nullopt;
  return as_db(std::max(metric->scale.loss(goal.value), 1e-30) / std::max(metric->scale.loss(with_margin), 1e-30));
}

std::string to_string(const GoalResult& result) {
  const Goal& goal = result.goal;
  const TaskMetric* metric = goal.task_metric();
  const std::string title = !metric ? (goal.kind == max_drop ? "drop" : "score") : std::string(metric->title);
  const auto figure = [&](double value) {
    if (title == "cosine")
      return fmt::format("{:.{}f}", value, std::clamp(static_cast<int>(-as_db(1 - result.value) / 10), 2, 13) + 2);
    return fmt::format(fmt::runtime(goal.kind == min_sqnr ? "{:.1f}" : title == "KL" ? "{:.3g}" : "{:.4f}"), value);
  };
  const auto& interval = result.interval;
  const std::string output = goal.output.empty() ? "" : fmt::format(" of '{}'", goal.output);
  if (!result.is_measured) return fmt::format("the {}{} cannot be measured on these samples", title, output);
  if (goal.kind == min_sqnr && result.value >= exact_db)
    return fmt::format("the SQNR{} is exact, for a goal of {}", output, goal.value);
  return fmt::format(
      "the {}{} is {}{}{}, for a goal of {}", title, output, figure(result.value), goal.kind == min_sqnr ? " dB" : "",
      interval ? fmt::format(" ({} to {})", figure(interval->first), figure(interval->second)) : "", goal.value);
}

const Goal* goal_for(const std::vector<Goal>& goals, std::string_view metric, const std::string& output) {
  const Goal* found = nullptr;
  for (const Goal& goal : goals) {
    const bool is_about_it = goal.task_metric() && goal.task_metric()->name == metric && goal.kind != min_agreement;
    if (is_about_it && (goal.output == output || (goal.output.empty() && !found))) found = &goal;
  }
  return found;
}

std::vector<GoalResult> judge_goals(const std::vector<Goal>& goals, const Quality& quality,
                                    const std::optional<Scored>& scored, const SafetyMargin& margin) {
  std::vector<GoalResult> results;
  for (const Goal& goal : goals) {
    if (const TaskMetric* metric = goal.task_metric()) {
      for (const MetricValue* own : figures_for(goal, goals, quality)) {
        // Near ties flip under any rounding. Where a floor on KL guards the same decisions, their count needs less
        // margin.
        SafetyMargin needed = margin;
        if (goal.is_floor && metric->kind == TaskMetric::Loss::share && goal_for(goals, "kl", own->output))
          needed.standard_errors = std::min(margin.standard_errors, 1.0);
        results.push_back(judge_metric(goal, *own, needed));
      }
      const double lost = metric->scale.value(1);
      if (!goal.is_floor && !is_measurable(goal, quality)) results.push_back({goal, lost, {}, lost, false});
    } else if (scored) {
      const double value = goal.kind == max_drop ? scored->float_score - scored->score : scored->score;
      results.push_back({goal, value, std::nullopt, value});
    } else if (goal.kind == max_drop) {
      results.push_back(judge_drop(goal, quality));
    }
  }
  return results;
}

void check_goals(const std::vector<Goal>& goals, bool has_metric) {
  std::set<std::tuple<const TaskMetric*, int, std::string>> seen;
  for (const Goal& goal : goals) {
    check_value(goal, has_metric);
    const bool is_by_output = goal.task_metric() && goal.kind != min_agreement;
    if (!seen.emplace(goal.task_metric(), is_by_output ? -1 : static_cast<int>(goal.kind), goal.output).second)
      fail("{} is given twice for the same outputs; keep one", option_of(goal));
  }
  if (has_metric && !goals.empty() &&
      std::ranges::none_of(goals, [](const Goal& goal) { return goal.kind >= max_drop; }))
    fail("no goal is about your metric; add --min-score or --max-drop");
}

void check_goals(const std::vector<Goal>& goals, bool has_metric, Evaluator& evaluator, const Samples& samples) {
  std::optional<Quality> quality;
  for (const Goal& goal : goals) {
    if (goal.kind <= min_cosine) require_signal(goal, evaluator);
    if (goal.kind <= min_cosine || (has_metric && goal.kind >= max_drop)) continue;
    if (!quality) quality = evaluator.score_original(samples);
    if (!(goal.kind == max_drop ? quality->accuracy.has_value() : is_measurable(goal, *quality)))
      refuse_goal(goal, *quality);
  }
}

double score_with(const ModelMetric& metric, const Model& model, Monitor& monitor) {
  const TemporaryFolder folder;
  const Path file = folder.path() / "model.onnx";
  StagedFiles files;
  try {
    stage_onnx(files, model, file);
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
