/// The greedy search by quantizer group, which is AIMET's automatic mixed precision (AMP).
#pragma once

#include "bitwright/search/search.h"

namespace bitwright {

struct GroupSettings {
  Search search = Search::binary;
  std::vector<Widths> candidates;
  /// Every group may take each, whatever the target's kernels.
  bool all_candidates = false;
  /// Phase 1 scores with this. Without it, the score is the SQNR on a few samples.
  ModelMetric sensitivity;
  /// Runs phase 3, and takes its answer for this share of the converts' cost.
  std::optional<double> converts;
  /// A convert then costs 1, and not the size of its tensor.
  bool counts_converts = false;
};

/// The objective's candidates must have the precisions of these settings'.
Strategy greedy_strategy(GroupSettings settings);

}  // namespace bitwright
