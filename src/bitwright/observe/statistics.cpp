#include "bitwright/observe/statistics.h"

#include <algorithm>
#include <cmath>

#include "bitwright/core/convert.h"
#include "bitwright/core/error.h"

namespace bitwright {
namespace {

/// Wraps where it overflows, which keeps it free of order.
__int128_t wrapping_sum(__int128_t a, __int128_t b) {
  return static_cast<__int128_t>(static_cast<__uint128_t>(a) + static_cast<__uint128_t>(b));
}

__int128_t in_sum_units(double sum) {
  constexpr double largest_addend = 0x1p100;
  const double units = sum / Extent::sum_unit;
  // The processor converts these by itself, many times as fast.
  if (std::abs(units) < 0x1p62) return static_cast<std::int64_t>(units);
  return static_cast<__int128_t>(std::clamp(units, -largest_addend, largest_addend));
}

}  // namespace

void Extent::add(const Summary& summary, std::uint64_t elements, bool with_moving_average) {
  if (elements == summary.non_finite) return;
  const Range batch{summary.min, summary.max};
  range = range ? Range{std::min(range->min, batch.min), std::max(range->max, batch.max)} : batch;
  count += elements - summary.non_finite;
  sum = wrapping_sum(sum, in_sum_units(summary.sum));
  if (!with_moving_average) return;
  const Range before = moving_average.value_or(batch);
  moving_average = {std::lerp(before.min, batch.min, moving_average_rate),
                    std::lerp(before.max, batch.max, moving_average_rate)};
}

void Extent::merge(const Extent& other) {
  if (other.range) range = range.value_or(*other.range).united(*other.range);
  count += other.count;
  sum = wrapping_sum(sum, other.sum);
}

double Extent::mean() const {
  return count == 0 ? 0 : static_cast<double>(sum) * sum_unit / static_cast<double>(count);
}

void TensorStatistics::add(const Tensor& tensor, std::optional<int> channel_axis, bool with_moving_average) {
  if (tensor.size() == 0) return;
  const Tensor floats = convert(tensor, ElemType::float32);
  const auto values = floats.values<float>();
  Summary summary;
  if (channel_axis && *channel_axis < tensor.rank() && *channel_axis >= -tensor.rank()) {
    const std::vector<Summary> summaries = summarize(values, AxisSplit(tensor.shape(), *channel_axis));
    if (!seen()) channels.resize(summaries.size());
    if (channels.size() != summaries.size()) channels.clear();
    const std::size_t elements = values.size() / summaries.size();
    for (std::size_t i = 0; i < channels.size(); ++i) channels[i].add(summaries[i], elements, with_moving_average);
    for (const Summary& channel : summaries) summary.merge(channel);
  } else {
    channels.clear();
    summary = summarize(values);
  }
  whole.add(summary, values.size(), with_moving_average);
  non_finite += summary.non_finite;
  if (histogram) histogram->add(values, summary);
}

void TensorStatistics::merge(const TensorStatistics& other) {
  if (!seen()) channels.resize(other.channels.size());
  if (other.seen() && channels.size() != other.channels.size()) channels.clear();
  for (std::size_t i = 0; i < std::min(channels.size(), other.channels.size()); ++i)
    channels[i].merge(other.channels[i]);
  whole.merge(other.whole);
  non_finite += other.non_finite;
  if (histogram && other.histogram) {
    histogram->merge(*other.histogram);
  } else {
    histogram.reset();
  }
}

void Statistics::require_of(const Model& model) const {
  if (fingerprint != model.source.fingerprint) {
    fail("these statistics are of another model than {}; make them again with 'bitwright calibrate'",
         model.source.name);
  }
}

void Statistics::merge(const Statistics& other) {
  if (fingerprint != other.fingerprint)
    fail("these statistics are of another model; calibrate every shard on the same one");
  if (has_moving_average || other.has_moving_average) {
    fail("moving averages depend on the order of samples and cannot be merged; calibrate the shards without them");
  }
  if (!std::ranges::equal(tensors, other.tensors, [](const auto& a, const auto& b) { return a.first == b.first; })) {
    fail("these statistics cover other tensors; calibrate every shard with the same version of Bitwright");
  }
  rewrite_revision = std::min(rewrite_revision, other.rewrite_revision);
  batches += other.batches;
  samples += other.samples;
  for (auto& [name, tensor] : tensors) tensor.merge(other.tensors.at(name));
}

}  // namespace bitwright
