/// The searches by quantizer group, on a real model.
#pragma once

#include "bitwright/search/trials.h"

namespace bitwright {

struct GroupSettings {
  Search search = Search::binary;
  /// In the user's order.
  std::vector<Widths> candidates;
  /// Every group may take each, whatever the target's kernels.
  bool all_candidates = false;
  /// The evaluator of phase 1. Without one, it is the SQNR on a few samples.
  ModelMetric sensitivity;
  /// Runs phase 3, and takes its answer for this share of the converts' cost.
  std::optional<double> converts;
  /// Whether a convert costs 1, and not the size of its tensor.
  bool counts_converts = false;
};

/// The space must offer the precisions of the candidates. Returns the point that the phases end on; `report` is filled
/// as they go.
const Point& search_by_group(const Space& space, Trials& trials, const GroupSettings& settings, GroupReport& report);

}  // namespace bitwright
