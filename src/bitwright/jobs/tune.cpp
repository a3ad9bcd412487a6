#include "bitwright/tune.h"

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/jobs/summarize.h"
#include "bitwright/jobs/tune_request.h"
#include "bitwright/search/default_choice.h"
#include "bitwright/stages/deployment.h"

namespace bitwright {
namespace {

/// Leaves out the samples that there is no time for, and sets the deadline early enough for what follows the search.
Split split_within_time(Evaluator& evaluator, const CalibrationData& data, const TuneOptions& options,
                        const TuneRequest& request, Checkpoint& checkpoint, Deadline& deadline,
                        const Context& context) {
  SplitOptions wanted{.searches = true,
                      .refines = asks_for_steps(request.objective.candidates, options.recipe.refining.effort),
                      .keeps_batches = averages_batches(request.objective.candidates),
                      .validation_share = 0.3};
  if (!options.time_limit) return split_samples(data, wanted, evaluator, context.monitor());
  const auto [opening, run] = checkpoint.remember("seconds to open and to run" + machine_key(evaluator.backend()), [&] {
    const double start = deadline.elapsed();
    const Executable& executable = evaluator.reference();
    const double opened = deadline.elapsed();
    const Batch batch = data.data->read(0);
    within(batch.source, [&] { executable.run(batch.inputs); });
    return std::pair{opened - start, deadline.elapsed() - opened};
  });
  const double limit = *options.time_limit;
  const double per_batch = run / context.workers();
  wanted.most_batches = static_cast<std::size_t>(std::clamp(0.07 * limit / per_batch, 8.0, 1e9));
  wanted.most_test_batches = static_cast<std::size_t>(std::clamp(0.04 * limit / per_batch, 8.0, 1e9));
  Split split = split_samples(data, wanted, evaluator, context.monitor());
  const double timing = 0.6 + 7 * std::min(4 * run, run + 0.1);
  const auto test_batches =
      static_cast<double>(std::min({split.test.indices.size(), wanted.most_test_batches, split.timing.indices.size()}));
  deadline.set(0.97 * limit - 5 * opening - timing - 2.2 * per_batch * test_batches);
  return split;
}

/// Measurements that were stored without tasks, or without the other metrics, hold only where those change nothing.
std::string checkpoint_scope(const Job& job, const TuneOptions& options) {
  const bool needs_all_metrics = options.minimize == Aim::error ||
                                 (job.evaluator.tasks().outputs[0].axis != -1 &&
                                  std::ranges::count(options.goals, Goal::Kind::min_agreement, &Goal::kind) > 0) ||
                                 std::ranges::count(options.goals, Goal::Kind::of_metric, &Goal::kind) > 0;
  // Other back ends and providers give other outputs too, and not only other times.
  const Machine machine = job.backend().machine();
  const bool is_host = machine.backend == default_backend && machine.provider == "cpu";
  return fmt::format("{} batches for {}{}: {}{}", job.split.widest.indices.size(),
                     target_key(job.target, job.original()), is_host ? "" : machine_key(job.backend()),
                     job.evaluator.tasks().key(), needs_all_metrics ? "all metrics, " : "");
}

}  // namespace

TuneResult tune(const Model& model, Dataset& data, Dataset* eval_data, const TuneOptions& options,
                const Context& context) {
  Deadline deadline(context.monitor());
  const Context timed{context.runtime, context.threads, deadline, context.stop, context.engine};
  const Model shaped = with_sample_shapes(model, options.recipe.target, &data, timed);
  Evaluator evaluator(shaped, options.recipe.target, timed, {.repeats = true});
  TuneRequest request(shaped, options, evaluator.can_time(data), timed);
  for (Dataset* samples : {&data, eval_data}) require_labels(options, samples);
  Checkpoint checkpoint = open_checkpoint(shaped, data, options, timed);

  const Target& target = request.searched_target;
  timed.monitor().phase(0.05, 4);
  // The very same samples cannot check the search, so a part of them is kept for that.
  const bool is_data =
      eval_data && (eval_data == &data || (!data.files().empty() && data.files() == eval_data->files()));
  const Split split = split_within_time(evaluator, {&data, is_data ? nullptr : eval_data}, options, request, checkpoint,
                                        deadline, timed);
  const Prepared prepared = prepare_model(shaped, target, request.rewrites, timed);
  require_writable(prepared.model, target, timed);
  Calibration calibration(prepared.model, target, split, options.recipe.refining, timed, true);
  const Job job{target, prepared, split, calibration, evaluator, timed};
  request.objective.samples = options.metric ? split.evaluation : samples_for(options.goals, split);
  deadline.ignoring([&] {
    infer_tasks(evaluator, options.recipe.tasks, split);
    check_goals(options.goals, static_cast<bool>(options.metric), evaluator, request.objective.samples);
  });
  if (options.search == Search::quick && options.candidates.empty() && options.mapping.slots().size() == 1)
    distrust_ranges_of_empty_samples(job, request.objective.candidates);
  checkpoint.enter(checkpoint_scope(job, options));

  try {
    timed.monitor().phase(0.9, 50);
    SearchResult found = search(job, request.objective, request.strategy, checkpoint, deadline);
    if (found.stopped_by.empty() && !options.time_limit && request.is_timed && !options.metric &&
        found.choice.mapping.global_config().takes(Step::attention, options.recipe.refining.effort))
      try_fused_attention(job, found.choice.candidate);
    timed.monitor().phase(1, 3);
    const auto goals = final_check(job, options, found);

    TuneResult result{summarize(
        job, std::exchange(found.choice, {}), request.target,
        {.chooser = options.goals.empty() && request.objective.minimizes_error ? Chooser::floors : Chooser::goals})};
    result.frontier_cost = request.objective.aim;
    result.aim = request.objective.minimizes_error ? Aim::error : request.objective.aim;
    result.resumed = checkpoint.resumed();
    judge_outcome(result, options, std::move(found), goals);
    for (const std::string& warning : result.warnings) context.monitor().warn(warning);
    return result;
  } catch (const Error& error) {
    if (checkpoint.saved_file().empty()) throw;
    fail("{} (the search so far is kept in '{}')", error.what(), checkpoint.saved_file().string());
  }
}

}  // namespace bitwright
