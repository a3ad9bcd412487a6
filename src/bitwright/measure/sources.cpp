#include "bitwright/measure/sources.h"

#include <algorithm>
#include <cmath>

#include "bitwright/core/disjoint_sets.h"
#include "bitwright/core/metrics.h"

namespace bitwright {
namespace {

using Signature = std::vector<float>;

/// Returns the mean and the spread of each channel of the largest float input, which a shift of the window leaves
/// much as they are. A short row of features stands for itself.
Signature signature_of(const Batch& batch) {
  constexpr std::int64_t most_channels = 128;
  const auto largest = std::ranges::max_element(
      batch.inputs, {}, [](const auto& input) { return is_float(input.second.type()) ? input.second.size() : 0; });
  if (largest == batch.inputs.end() || !is_float(largest->second.type()) || largest->second.rank() < 2) return {};
  const Tensor input = single_precision(largest->second);
  const Shape& shape = input.shape();
  const int axis =
      shape.size() > 2 && shape[1] <= std::max<std::int64_t>(shape.back(), 64) && shape.back() > 4 ? 1 : -1;
  const AxisSplit split(shape, axis);
  const std::size_t channels = std::min<std::size_t>(split.channels, most_channels);
  const auto values = input.values<float>();
  const double count = static_cast<double>(values.size()) / static_cast<double>(channels);
  std::vector<double> sums(2 * channels);
  split.for_each([&](std::size_t index, std::size_t channel) {
    sums[2 * (channel % channels)] += values[index] / count;
    sums[2 * (channel % channels) + 1] += values[index] / count * values[index];
  });
  for (std::size_t i = 0; i < sums.size(); i += 2)
    sums[i + 1] = std::sqrt(std::max(sums[i + 1] - sums[i] * sums[i], 0.0));
  return {sums.begin(), sums.end()};
}

double distance_between(const Signature& a, const Signature& b) {
  ErrorSums sums;
  if (a.size() == b.size()) sums.add(a, b);
  return a.size() == b.size() && std::isfinite(sums.noise) ? std::sqrt(sums.noise) : 1e30;
}

}  // namespace

std::vector<std::size_t> sources_of(const Samples& samples) {
  constexpr std::size_t least_batches = 16;
  constexpr std::size_t most_batches = 48;
  constexpr double nearness = 0.2;
  const Samples some = samples.spread(most_batches);
  const std::size_t count = some.indices.size();
  if (count < least_batches) return {};
  const auto signatures =
      transformed(some.indices, [&](std::size_t index) { return signature_of(some.dataset->read(index)); });
  std::vector<double> distances;
  for (std::size_t i = 0; i < count * count; ++i)
    distances.push_back(distance_between(signatures[i / count], signatures[i % count]));
  std::vector<double> sorted = distances;
  std::ranges::sort(sorted);
  DisjointSets<std::size_t> clusters;
  for (std::size_t i = 0; i < count * count; ++i) {
    if (distances[i] < nearness * sorted[sorted.size() / 2]) clusters.join(i / count, i % count);
  }
  std::map<std::size_t, std::size_t> sizes;
  for (std::size_t i = 0; i < count; ++i) ++sizes[clusters.root(i)];
  // Varied samples give many clusters of one, or chain up into one that holds most of them.
  const auto is_large = [&](const auto& entry) { return 5 * entry.second > 2 * count; };
  if (3 * sizes.size() > count || std::ranges::any_of(sizes, is_large)) return {};
  return transformed(samples.indices, [&](std::size_t index) {
    const Signature own = signature_of(samples.dataset->read(index));
    const auto nearest =
        std::ranges::min_element(signatures, {}, std::bind_front(distance_between, own)) - signatures.begin();
    return static_cast<std::size_t>(std::distance(sizes.begin(), sizes.find(clusters.root(nearest))));
  });
}

}  // namespace bitwright
