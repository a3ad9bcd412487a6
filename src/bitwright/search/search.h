/// The search for a mix of precisions. A strategy decides which mixes to try, and the rest is the same for all.
#pragma once

#include <functional>

#include "bitwright/search/trials.h"

namespace bitwright {

/// It holds the rules that a job ends on, the model that they give, and what else was tried.
struct Choice {
  Mapping mapping;
  Candidate candidate;
  std::vector<Trial> trials;
};

struct SearchResult {
  Choice choice;
  /// This is what the search measured of the choice.
  Point point;
  bool is_within_limits = false;
  std::vector<FrontierPoint> frontier;
  /// It names what cut the search short, if anything did.
  std::string stopped_by;
  std::optional<GroupReport> by_group;
};

/// A strategy has mixes measured by `Trials`, and adds to the result what it learns on the way. It returns the point
/// that it ends on, or null for the best of all.
using Strategy = std::function<const Point*(const Space&, Trials&, SearchResult&)>;

/// If the deadline or the trials run out, the best model so far stands. The deadline is lifted afterwards.
SearchResult search(const Job& job, const SearchObjective& objective, const Strategy& strategy, Checkpoint& checkpoint,
                    Deadline& deadline);

/// Returns the samples on which a search judges these goals. Things that are counted need all that there are, up to
/// `most_batches`, as what was fitted on them flatters them far less than chance moves them. So do a few batches,
/// which cannot stand for the others.
Samples samples_for(const std::vector<Goal>& goals, const Split& split, std::size_t most_batches = SIZE_MAX);

/// Returns the mapping without the steps whose work a search does itself.
Mapping for_searching(Mapping mapping, Effort effort);

}  // namespace bitwright
