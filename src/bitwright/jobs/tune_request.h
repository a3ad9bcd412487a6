/// What `tune` does before its search, and after. This header is private to its folder.
#pragma once

#include "bitwright/search/search.h"
#include "bitwright/tune.h"

namespace bitwright {

struct TuneRequest {
  Target target;
  /// The search plans for this one, which has every candidate's kernels if the options ask for that.
  Target searched_target;
  RewriteOptions rewrites;
  /// This machine can time the target's models.
  bool is_timed = false;
  /// It lacks only its samples.
  SearchObjective objective;
  Strategy strategy;

  /// Throws `Error` for options that fit neither each other nor the model.
  TuneRequest(const Model& model, const TuneOptions& options, bool can_time, const Context& context);
};

/// Returns the goals, the limits and the cost. Throws `Error` for options that do not fit each other.
SearchObjective objective_for(const TuneOptions& options, bool is_timed);
/// Returns the candidates that the options name, or else the `usual` ones.
std::vector<Precision> candidate_precisions(const TuneOptions& options, const std::vector<Precision>& usual);

/// Throws `Error` if a goal needs labels that the samples lack.
void require_labels(const TuneOptions& options, Dataset* samples);

/// Opens the file that the options name, if they do. Throws `Error` if it is stale.
Checkpoint open_checkpoint(const Model& model, Dataset& data, const TuneOptions& options, const Context& context);

/// Measures the choice on the test samples, and by the final metric. Returns nothing if the metric gave no score.
std::optional<std::vector<GoalResult>> final_check(const Job& job, const TuneOptions& options, SearchResult& found);

/// Fills in what the search found, whether the goals and limits hold, and the warnings about that.
void judge_outcome(TuneResult& result, const TuneOptions& options, SearchResult found,
                   const std::optional<std::vector<GoalResult>>& goals);

}  // namespace bitwright
