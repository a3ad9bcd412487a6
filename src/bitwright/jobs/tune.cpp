#include "bitwright/tune.h"

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/jobs/summarize.h"
#include "bitwright/jobs/tune_request.h"

namespace bitwright {
namespace {

/// Leaves out the samples that there is no time for, and sets the deadline early enough for what follows the search.
Split split_within_time(const Model& model, const CalibrationData& data, const TuneOptions& options,
                        const TuneRequest& request, Checkpoint& checkpoint, Deadline& deadline,
                        const Context& context) {
  SplitOptions wanted{.refines = asks_for_steps(request.objective.candidates, options.recipe.refining.effort),
                      .validation_share = 0.3,
                      .tests = true};
  if (!options.time_limit) return split_samples(data, wanted, context.monitor());
  const auto backend = backend_for(request.target, context);
  const auto [opening, run] = checkpoint.remember("seconds to open and to run" + machine_key(*backend), [&] {
    const double start = deadline.elapsed();
    const auto executable = backend->load(model, {.is_input = true});
    const double opened = deadline.elapsed();
    const Batch batch = data.data->read(0);
    within(batch.source, [&] { executable->run(batch.inputs); });
    return std::pair{opened - start, deadline.elapsed() - opened};
  });
  const double limit = *options.time_limit;
  const double per_batch = run / context.workers();
  wanted.most_batches = static_cast<std::size_t>(std::clamp(0.07 * limit / per_batch, 8.0, 1e9));
  wanted.most_test_batches = static_cast<std::size_t>(std::clamp(0.04 * limit / per_batch, 8.0, 1e9));
  Split split = split_samples(data, wanted, context.monitor());
  const double timing = 0.45 + 7 * std::min(4 * run, run + 0.1);
  deadline.set(0.97 * limit - 3 * opening - timing - 2.2 * per_batch * static_cast<double>(split.test.indices.size()));
  return split;
}

/// Shares of rows need every sample. What was fitted on them flatters them far less than chance moves them.
const Samples& samples_for_goals(const TuneOptions& options, const Split& split) {
  const bool counts_rows = std::ranges::any_of(options.goals, [&](const Goal& goal) {
    return goal.kind == Goal::Kind::min_agreement || (goal.kind == Goal::Kind::max_drop && !options.metric);
  });
  return counts_rows ? split.widest : split.evaluation;
}

}  // namespace

TuneResult tune(const Model& model, Dataset& data, Dataset* eval_data, const TuneOptions& options,
                const Context& context) {
  Deadline deadline(context.monitor());
  const Context timed{context.runtime, context.threads, deadline, context.stop, context.engine};
  TuneRequest request(model, options, timed);
  for (Dataset* samples : {&data, eval_data}) require_labels(options, samples);
  Checkpoint checkpoint = open_checkpoint(model, data, options, timed);

  const Target& target = request.searched_target;
  const Split split = split_within_time(model, {&data, eval_data}, options, request, checkpoint, deadline, timed);
  const Prepared prepared = prepare_model(model, target, request.rewrites, timed);
  Calibration calibration(prepared.model, target, split, options.recipe.refining, timed, true);
  Evaluator evaluator(model, target, timed, true);
  const Job job{target, prepared, split, calibration, evaluator, timed};
  request.objective.samples = samples_for_goals(options, split);
  checkpoint.enter(fmt::format("{} batches for {}: ", split.widest.indices.size(), target_key(target, model)));

  try {
    SearchResult found = search(job, request.objective, request.strategy, checkpoint, deadline);
    if (found.stopped_by.empty() && !options.time_limit && request.is_timed && !options.metric &&
        found.choice.mapping.global_config().takes(Step::attention, options.recipe.refining.effort))
      try_fused_attention(job, found.choice.candidate);
    const auto goals = final_check(job, options, request, found);

    TuneResult result{summarize(job, std::exchange(found.choice, {}), request.target, {.has_goal = true})};
    result.aim = request.objective.aim;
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
