#include "bitwright/tune.h"

#include <algorithm>
#include <cmath>

#include "bitwright/conclusion.h"
#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/search/quick/quick.h"
#include "bitwright/tune_request.h"

namespace bitwright {
namespace {

/// With fewer, none can be spared for the final check.
constexpr std::size_t least_batches_to_check = 8;
constexpr double final_share = 0.2;
/// Of the rest. They judge both the steps and the mixes.
constexpr double judging_share = 0.3;

class SomeBatches : public Dataset {
 public:
  explicit SomeBatches(Samples samples) : samples_(std::move(samples)) {}

  std::size_t size() const override { return samples_.indices.size(); }
  Batch read(std::size_t index) override { return samples_.dataset->read(samples_.indices.at(index)); }

 private:
  Samples samples_;
};

struct Division {
  Samples search;
  /// Empty if there are too few.
  Samples check;
};

/// What takes time after the search is left out of the deadline, and samples that there is no time for are left out.
void fit_into_time(Division& division, double limit, const Model& model, Checkpoint& checkpoint, Deadline& deadline,
                   const Context& context) {
  const auto [opening, run] = checkpoint.remember("seconds to open and to run" + machine_key(context.runtime), [&] {
    const double start = deadline.elapsed();
    const Session session = context.open(model);
    const double opened = deadline.elapsed();
    const Batch batch = division.search.dataset->read(division.search.indices.at(0));
    within(batch.source, [&] { run_on_samples(session, batch.inputs); });
    return std::pair{opened - start, deadline.elapsed() - opened};
  });
  const double per_batch = run / context.workers();
  const auto thinned = [&](const Samples& samples, double share) {
    return samples.spread(static_cast<std::size_t>(std::clamp(share * limit / per_batch, 8.0, 1e9)));
  };
  const std::size_t all = division.search.indices.size() + division.check.indices.size();
  division = {thinned(division.search, 0.07), thinned(division.check, 0.04)};
  if (const std::size_t used = division.search.indices.size() + division.check.indices.size(); used < all)
    context.monitor().note(fmt::format("the time limit leaves room for {} of the {} batches of samples", used, all));
  const double timing = 0.45 + 7 * std::min(4 * run, run + 0.1);
  deadline.set(0.97 * limit - 3 * opening - timing -
               2.2 * per_batch * static_cast<double>(division.check.indices.size()));
}

Division divide(Dataset& data, Dataset* eval_data) {
  const Samples all = Samples::all_of(data);
  const bool is_same = eval_data == &data || (eval_data && !data.files().empty() && data.files() == eval_data->files());
  if (eval_data && !is_same) return {all, Samples::all_of(*eval_data)};
  if (data.size() < least_batches_to_check) return {all, {}};
  auto [search, check] = all.split(final_share);
  return {std::move(search), std::move(check)};
}

bool counts_classes(const TuneOptions& options) {
  return std::ranges::any_of(options.goals, [&](const Goal& goal) {
    return goal.kind == Goal::Kind::min_agreement || (goal.kind == Goal::Kind::max_drop && !options.metric);
  });
}

void require_labels(const TuneOptions& options, Dataset* samples) {
  if (!samples || options.metric || std::ranges::count(options.goals, Goal::Kind::max_drop, &Goal::kind) == 0) return;
  if (const Batch batch = samples->read(0); !batch.labels)
    fail("{}: --max-drop needs labels, and there are none; add a 'labels' array, or use --min-agreement", batch.source);
}

Target with_all_kernels(Target target, const std::vector<Widths>& candidates) {
  for (auto& [op, support] : target.operators) {
    for (const Widths& widths : candidates)
      support.precisions.insert(precision_of(widths).value_or(Precision::float32));
  }
  return target;
}

class Tuner {
 public:
  Tuner(const TuneOptions& options, const TuneRequest& request, Workbench& workbench, Checkpoint& checkpoint,
        Deadline& deadline)
      : options_(options),
        request_(request),
        workbench_(workbench),
        deadline_(deadline),
        trials_(workbench, brief(), checkpoint, deadline) {}

  TuneResult run(const Samples& unseen) && {
    const Point* chosen = nullptr;
    try {
      chosen = search();
    } catch (const OutOfTime& stop) {
      result_.stopped_by = stop.what();
    }
    deadline_.lift();
    const bool can_do_better =
        options_.time_limit && !options_.metric && trials_.best() && !trials_.best()->is_accurate();
    if (!chosen && (!trials_.best() || can_do_better)) trials_.measure_plainly({request_.most_exact()}, false);
    if (!chosen) chosen = trials_.best();
    if (!chosen->figures.failure.empty()) throw std::logic_error(chosen->figures.failure);
    result_.frontier = trials_.frontier(*chosen);
    trials_.add_reports(reports_, *chosen);
    Choice choice{chosen->mix.mapping, trials_.take(*chosen), reports_};
    if (result_.stopped_by.empty() && !options_.time_limit && request_.is_timed && !options_.metric &&
        choice.mapping.global().value_or(Config{}).takes(Step::attention, options_.recipe.refining.effort))
      workbench_.try_fused_attention(choice.candidate);
    check(choice.candidate, *chosen, unseen);
    static_cast<QuantizeResult&>(result_) = conclude(workbench_, std::move(choice), request_.target, true);
    judge(*chosen, unseen);
    return std::move(result_);
  }

 private:
  Brief brief() const {
    const bool must_gain = request_.is_timed && request_.aim != Aim::size &&
                           as_it_runs(global_precision(request_.most_exact())) == Precision::float32;
    // Shares of rows need every sample. What was fitted on them flatters them far less than chance moves them.
    const Samples& judged = workbench_.evaluation();
    return {.goals = options_.goals,
            .metric = options_.metric,
            .aim = request_.aim,
            .min_speedup = options_.min_speedup,
            .max_bytes = options_.max_bytes,
            .least_gain = must_gain ? std::optional(request_.aim == Aim::latency ? 1.02 : 1) : std::nullopt,
            .samples = counts_classes(options_) ? Samples::all_of(*judged.dataset) : judged,
            .most_trials = options_.max_trials.value_or(Brief{}.most_trials),
            .keeps_plans = options_.keep_plans};
  }

  /// Null for the best of the trials.
  const Point* search() {
    // What needs no calibration is there soon, in case nothing else is.
    for (const Mapping& slot : request_.slots) {
      if (options_.time_limit && as_it_runs(global_precision(slot)) == Precision::float32 &&
          trials_.measure_plainly({slot}).is_accurate())
        break;
    }
    const Space space(workbench_, request_.slots, {});
    if (options_.search == Search::quick) {
      const Effort effort = options_.recipe.refining.effort;
      Thoroughness thoroughness = effort == Effort::high ? Thoroughness{1.2e12, 10} : Thoroughness{};
      thoroughness.points = options_.points;
      search_quickly(space, trials_, thoroughness, reports_);
      return nullptr;
    }
    const Point& found = search_by_group(space, trials_, request_.by_group, result_.by_group.emplace());
    if (!trials_.is_too_slow(found)) return &found;
    workbench_.context().monitor().note(
        "the mix that the groups lead to is no faster than float here, so it is not written");
    trials_.measure_plainly({request_.most_exact()});
    return nullptr;
  }

  void check(Candidate& candidate, const Point& chosen, const Samples& unseen) {
    Verdict& verdict = candidate.verdict;
    verdict.quality = workbench_.measure(candidate, unseen.dataset ? unseen : trials_.brief().samples, "checking");
    verdict.held_out = unseen.dataset != nullptr;
    if (!verdict.speed && request_.is_timed) workbench_.measure_speed(candidate);
    std::optional<Scored> scored = chosen.scored;
    // The metric may have changed under its name since the checkpoint was made.
    if (scored && (options_.final_metric || (chosen.is_resumed && result_.stopped_by.empty()))) {
      const ModelMetric& metric = options_.final_metric ? options_.final_metric : options_.metric;
      scored->score = score_with(metric, candidate.lowered.model, deadline_);
      if (std::ranges::count(options_.goals, Goal::Kind::max_drop, &Goal::kind) > 0)
        scored->float_score = score_with(metric, workbench_.original(), deadline_);
    }
    if (options_.metric && !scored) {
      result_.shortfalls.emplace_back("it has no score, as the metric did not end within the time limit");
      return;
    }
    result_.goals = read_goals(options_.goals, *verdict.quality, scored);
  }

  void judge_accuracy(const Point& chosen) {
    for (const Reading& reading : result_.goals) {
      const bool is_of_metric = options_.metric && reading.goal.kind >= Goal::Kind::max_drop;
      if (reading.slack(reading.value) < 0 && (reading.is_ruled_out() || !chosen.is_accurate())) {
        const char* remark = !chosen.is_accurate() ? ""
                             : is_of_metric && !options_.final_metric
                                 ? ", although the checkpoint says that it is met; give --clean-start"
                                 : ", although the samples of the search met it";
        result_.shortfalls.push_back(to_string(reading) + remark);
      } else if (is_of_metric && !options_.final_metric) {
        result_.warnings.emplace_back(
            "the metric that chose the model also checked it, so it may flatter; give --final-command");
      } else if (!is_of_metric && !reading.is_sure()) {
        result_.warnings.push_back(
            fmt::format("there are too few samples to be sure: on {}, {}; give more as --eval-data",
                        counted(result_.verdict.quality.value_or(Quality{}).samples, "sample"), to_string(reading)));
      }
    }
  }

  void judge(const Point& chosen, const Samples& unseen) {
    // The user's goal stands in for ours.
    std::erase_if(result_.warnings, [&](const std::string& warning) {
      return warning.starts_with("the result is inaccurate") || warning.starts_with("the verdict is on samples");
    });
    if (!unseen.dataset) {
      result_.warnings.push_back(
          fmt::format("with under {} batches none is kept for the final check, so it may flatter; give --eval-data, or "
                      "a smaller --batch-size",
                      least_batches_to_check));
    }
    judge_accuracy(chosen);
    if (result_.shortfalls.empty() && !chosen.is_accurate())
      result_.warnings.emplace_back(
          "the final check meets the goal, but on the samples of the search no model did so safely");
    const Verdict& verdict = result_.verdict;
    // Two timings of one model differ by this much.
    const double tolerance = trials_.is_within_limits(chosen) ? 0.95 : 1;
    if (verdict.speed && verdict.speed->speedup() < tolerance * options_.min_speedup.value_or(0)) {
      result_.shortfalls.push_back(fmt::format("it is {:.2f} times as fast as float, for a limit of {}",
                                               verdict.speed->speedup(), options_.min_speedup.value_or(0)));
    }
    if (verdict.bytes > options_.max_bytes.value_or(verdict.bytes))
      result_.shortfalls.push_back(
          fmt::format("it takes {} bytes, for a limit of {}", verdict.bytes, options_.max_bytes.value_or(0)));
    result_.goal_met = result_.shortfalls.empty();
    result_.aim = request_.aim;
    result_.search = options_.search;
    result_.resumed = trials_.checkpoint().resumed();
    if (!result_.stopped_by.empty())
      result_.warnings.push_back(fmt::format("{} ended the search, so a better model may exist", result_.stopped_by));
    if (result_.goal_met && !options_.goals.empty() && result_.stopped_by.empty() && !verdict.simulated &&
        std::ranges::all_of(result_.layers,
                            [](const NodeReport& layer) { return layer.precision == Precision::float32; }))
      result_.warnings.emplace_back("nothing that was tried is both accurate and of use, so the result is in float");
    for (const std::string& shortfall : result_.shortfalls)
      result_.warnings.push_back("the goal is missed: " + shortfall);
  }

  const TuneOptions& options_;
  const TuneRequest& request_;
  Workbench& workbench_;
  Deadline& deadline_;
  Trials trials_;
  std::vector<Trial> reports_;
  TuneResult result_;
};

}  // namespace

TuneResult tune(const Model& model, Dataset& data, Dataset* eval_data, const TuneOptions& options,
                const Context& context) {
  Deadline deadline(context.monitor());
  Context timed = context;
  timed.listener = deadline;
  const TuneRequest request(model, options, timed);
  require_labels(options, &data);
  require_labels(options, eval_data);
  Checkpoint checkpoint = open_checkpoint(model, data, options, timed);
  if (checkpoint.size() > 0)
    context.monitor().note(fmt::format("resuming from '{}', which has {}", options.checkpoint.string(),
                                       counted(checkpoint.size(), "measurement")));
  Division division = divide(data, eval_data);
  const Target target =
      options.all_candidates ? with_all_kernels(request.target, request.by_group.candidates) : request.target;
  if (options.time_limit) fit_into_time(division, *options.time_limit, model, checkpoint, deadline, timed);
  checkpoint.enter(fmt::format("{} batches for {}: ", division.search.indices.size(), target_key(target, model)));
  SomeBatches seen(division.search);
  Workbench workbench(model, target, request.rewrites, {.data = &seen}, Workbench::Measures::several, timed,
                      refining_for(request.slots, options.recipe.refining, true), judging_share);
  try {
    TuneResult result = Tuner(options, request, workbench, checkpoint, deadline).run(division.check);
    for (const std::string& warning : result.warnings) context.monitor().warn(warning);
    return result;
  } catch (const Error& error) {
    if (checkpoint.saved_file().empty()) throw;
    fail("{} (the search so far is kept in '{}')", error.what(), checkpoint.saved_file().string());
  }
}

}  // namespace bitwright
