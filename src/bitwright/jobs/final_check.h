/// Holding the model that a search ends on to the goals. This header is private to its folder.
#pragma once

#include "bitwright/jobs/tune_request.h"

namespace bitwright {

/// Measures the choice on the test samples, and by the final metric. Returns nothing if the metric gave no score.
std::optional<std::vector<GoalResult>> final_check(const Job& job, const TuneOptions& options,
                                                   const TuneRequest& request, SearchResult& found);

/// Fills in what the search found, whether the goals and limits hold, and the warnings about that.
void judge_outcome(TuneResult& result, const TuneOptions& options, SearchResult found,
                   const std::optional<std::vector<GoalResult>>& goals);

}  // namespace bitwright
