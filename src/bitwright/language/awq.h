/// AWQ (Lin et al., 2023) and SmoothQuant, which for a language model are one step, "smoothing".
#pragma once

#include "bitwright/language/fitting.h"
#include "bitwright/plan/factors.h"

namespace bitwright {

struct Smoothing {
  /// Each file has its own. They leave its results as they are, and equal matrices equal.
  std::vector<std::vector<Factor>> factors;
  std::size_t layers = 0;
};

/// Shrinks the input channels that carry most energy and enlarges their weights, so that both are rounded more finely.
/// GPTQ does much of that already, so for a `format` of few bits the strength is searched for each input.
Smoothing smooth_matrices(const ModelFolder& folder, const FittingJob& job, const Config& format,
                          std::span<const Sequence> sequences);

}  // namespace bitwright
