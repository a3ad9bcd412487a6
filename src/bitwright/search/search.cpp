#include "bitwright/search/search.h"

#include <algorithm>

namespace bitwright {

SearchResult search(const Job& job, const SearchObjective& objective, const Strategy& strategy, Checkpoint& checkpoint,
                    Deadline& deadline) {
  const bool is_pressed = deadline.is_set();
  Trials trials(job, objective, checkpoint, deadline);
  SearchResult result;
  const Point* chosen = nullptr;
  try {
    // What needs no calibration is there soon, in case nothing else is.
    for (const Mapping& slot : objective.candidates) {
      if (is_pressed && runs_as_float(global_precision(slot)) && trials.measure_plainly({slot}).is_accurate()) break;
    }
    chosen = strategy(Space(job, objective.candidates, objective.plan_options), trials, result);
  } catch (const OutOfTime& stop) {
    result.stopped_by = stop.what();
  }
  deadline.lift();
  if (!chosen && (!trials.best() || (is_pressed && !objective.metric && !trials.best()->is_accurate())))
    trials.measure_plainly({objective.most_exact()}, false);
  if (!chosen) chosen = trials.best();
  if (!chosen->figures.failure.empty()) throw Refused(chosen->figures.failure);

  result.point = *chosen;
  result.is_within_limits = trials.is_within_limits(*chosen);
  result.frontier = trials.frontier(*chosen);
  trials.add_reports(result.choice.trials, *chosen);
  result.choice.mapping = chosen->mix.mapping;
  result.choice.candidate = trials.take(*chosen);
  return result;
}

Samples samples_for(const std::vector<Goal>& goals, const Split& split, std::size_t most_batches) {
  const bool counts = std::ranges::any_of(goals, [](const Goal& goal) {
    return goal.task_metric() ? goal.task_metric()->kind == TaskMetric::Loss::share : goal.kind == Goal::Kind::max_drop;
  });
  constexpr std::size_t least_batches = 3;
  return (counts || split.evaluation.indices.size() < least_batches) && split.evaluation.indices.size() < most_batches
             ? split.widest.spread(most_batches)
             : split.evaluation;
}

Mapping for_searching(Mapping mapping, Effort effort) {
  if (mapping.has_global() && !mapping.global()) return mapping;
  for (const Step step : {Step::sparing, Step::narrowing}) {
    const Config global = mapping.global_config();
    if (!global.step(step) && global.takes(step, effort)) mapping.set_global(global.with(step, false));
  }
  return mapping;
}

}  // namespace bitwright
