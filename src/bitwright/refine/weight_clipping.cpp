// Weight clipping by the least squared error of the output, which is the step "clipping".
#include <algorithm>

#include "bitwright/plan/blocks.h"
#include "bitwright/refine/step.h"

namespace bitwright {
namespace {

/// Returns what rounding to the nearest costs each scale, with each weight's error counted by its input's energy.
std::vector<float> rounding_costs(const ObservedLayer& observed, const Tensor& weights, const Encoding& encoding,
                                  const std::vector<float>& energies) {
  const LayerMatrix& matrix = observed.matrix;
  std::vector<float> costs(encoding.scales.size());
  const float* weight = weights.values<float>().data();
  for (std::int64_t group = 0; group < matrix.groups; ++group) {
    const std::vector<std::size_t> scales = matrix.first_scales(encoding, group);
    for (std::int64_t row = 0; row < matrix.depth; ++row) {
      const float gain = observed.gain(group, row);
      const float energy = energies[group * matrix.depth + row] * gain * gain;
      const std::size_t block = LayerMatrix::block_of(encoding, row);
      for (const std::size_t first : scales) {
        const float scale = encoding.scales[first + block];
        const std::int32_t zero = encoding.zero(first + block);
        const float error =
            *weight - scale * nearest_whole(*weight / scale, static_cast<float>(encoding.codes.min - zero),
                                            static_cast<float>(encoding.codes.max - zero));
        costs[first + block] += energy * error * error;
        ++weight;
      }
    }
  }
  return costs;
}

}  // namespace

void clip_weights(const ObservedLayer& observed, Encoding& encoding, bool compensated) {
  // A whole channel has far rarer extremes than a block.
  const float stride = encoding.block == 0 ? 0.06F : 0.035F;
  constexpr int tries = 10;
  const Tensor weights = observed.arranged_weights();
  const std::vector<float>& energies = compensated ? observed.statistics.innovations : observed.statistics.energies;
  std::vector<float> least = rounding_costs(observed, weights, encoding, energies);
  const std::vector<float> widest = encoding.scales;
  Encoding narrowed = encoding;
  for (int step = 1; step <= (encoding.block == 0 ? tries : tries / 2 + 1); ++step) {
    std::ranges::transform(widest, narrowed.scales.begin(),
                           [&](float scale) { return scale * (1 - stride * static_cast<float>(step)); });
    if (encoding.block != 0) round_scales_to_half(narrowed);
    const std::vector<float> costs = rounding_costs(observed, weights, narrowed, energies);
    for (std::size_t i = 0; i < costs.size(); ++i) {
      if (costs[i] >= least[i]) continue;
      least[i] = costs[i];
      encoding.scales[i] = narrowed.scales[i];
    }
  }
}

}  // namespace bitwright
