#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/jobs/summarize.h"
#include "bitwright/jobs/tune_request.h"

namespace bitwright {
namespace {

void judge_accuracy(TuneResult& result, const TuneOptions& options, const Point& chosen) {
  for (const GoalResult& own : result.goals) {
    const bool is_of_metric = options.metric && own.goal.kind >= Goal::Kind::max_drop;
    if (own.slack(own.value) < 0 && (own.is_ruled_out() || !chosen.is_accurate())) {
      const char* remark = !chosen.is_accurate() || !own.is_measured ? ""
                           : is_of_metric && !options.final_metric
                               ? ", although the checkpoint says that it is met; give --clean-start"
                               : ", although the samples of the search met it";
      result.shortfalls.push_back(to_string(own) + remark);
    } else if (is_of_metric && !options.final_metric) {
      result.warnings.emplace_back(
          "the metric that chose the model also checked it, so it may flatter; give --final-command");
    } else if (!is_of_metric && !own.is_sure()) {
      result.warnings.push_back(fmt::format("there are too few samples to be sure: on {}, {}; give more as --eval-data",
                                            counted(result.verdict.quality.value_or(Quality{}).samples, "sample"),
                                            to_string(own)));
    }
  }
}

void judge_limits(TuneResult& result, const TuneOptions& options, bool kept_them_before) {
  const Verdict& verdict = result.verdict;
  // Two timings of one model differ by this much.
  const double tolerance = kept_them_before ? 0.95 : 1;
  if (verdict.speed && verdict.speed->speedup() < tolerance * options.min_speedup.value_or(0)) {
    result.shortfalls.push_back(fmt::format("it is {:.2f} times as fast as float, for a limit of {}",
                                            verdict.speed->speedup(), options.min_speedup.value_or(0)));
  }
  if (verdict.memory && options.max_memory &&
      tolerance * static_cast<double>(verdict.memory->bytes) > static_cast<double>(*options.max_memory))
    result.shortfalls.push_back(fmt::format("it takes {} of memory, for a limit of {}",
                                            byte_size(verdict.memory->bytes), byte_size(*options.max_memory)));
  if (verdict.bytes > options.max_bytes.value_or(verdict.bytes))
    result.shortfalls.push_back(
        fmt::format("it takes {} bytes, for a limit of {}", verdict.bytes, options.max_bytes.value_or(0)));
}

}  // namespace

std::optional<std::vector<GoalResult>> final_check(const Job& job, const TuneOptions& options, SearchResult& found) {
  Candidate& candidate = found.choice.candidate;
  measure_quality(job, candidate, true);
  const Quality quality = candidate.verdict.quality.value_or(Quality{});
  measure_speed(job, candidate);
  measure_memory(job, candidate);
  std::optional<Scored> scored = found.point.scored;
  // The metric may have changed under its name since the checkpoint was made.
  if (scored && (options.final_metric || (found.point.is_resumed && found.stopped_by.empty()))) {
    const ModelMetric& metric = options.final_metric ? options.final_metric : options.metric;
    scored->score = score_with(metric, candidate.lowered.model, job.context.monitor());
    if (std::ranges::count(options.goals, Goal::Kind::max_drop, &Goal::kind) > 0)
      scored->float_score = score_with(metric, job.original(), job.context.monitor());
  }
  if (options.metric && !scored) return std::nullopt;
  return judge_goals(options.goals, quality, scored);
}

void judge_outcome(TuneResult& result, const TuneOptions& options, SearchResult found,
                   const std::optional<std::vector<GoalResult>>& goals) {
  result.search = options.search;
  result.frontier = std::move(found.frontier);
  result.by_group = std::move(found.by_group);
  result.stopped_by = found.stopped_by;
  result.goals = goals.value_or(std::vector<GoalResult>{});
  if (result.verdict.held_out == false) {
    result.warnings.push_back(fmt::format(
        "the samples of the final check are not held out, so it may flatter; give others as --eval-data, since "
        "of under {} batches none is kept for the final check",
        least_batches_to_test));
  }
  judge_accuracy(result, options, found.point);
  const std::size_t missed_goals = result.shortfalls.size();
  if (!goals) result.shortfalls.emplace_back("it has no score, as the metric did not end within the time limit");
  if (result.shortfalls.empty() && !found.point.is_accurate())
    result.warnings.emplace_back(
        "the final check meets the goal, but on the samples of the search no model did so safely");
  judge_limits(result, options, found.is_within_limits);
  result.other_shortfalls = result.shortfalls.size() - missed_goals;
  result.goal_met = result.shortfalls.empty();
  if (!result.stopped_by.empty())
    result.warnings.push_back(fmt::format("{} ended the search, so a better model may exist", result.stopped_by));
  if (result.goal_met && !options.goals.empty() && result.stopped_by.empty() && result.verdict.is_timed() &&
      all_layers_are_float(result))
    result.warnings.emplace_back("nothing that was tried is both accurate and of use, so the result is in float");
  for (const std::string& shortfall : result.shortfalls) result.warnings.push_back("the goal is missed: " + shortfall);
}

}  // namespace bitwright
