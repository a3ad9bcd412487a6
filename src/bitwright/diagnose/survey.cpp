#include "bitwright/diagnose/survey.h"

#include <algorithm>
#include <mutex>
#include <numeric>
#include <ranges>

#include "bitwright/observe/statistics.h"

namespace bitwright {
namespace {

struct Seen {
  TensorStatistics statistics;
  std::vector<ErrorSums> channels;
  std::mutex mutex;

  void add(const Tensor& ideal, const Tensor& actual, int axis) {
    if (ideal.size() == 0 || ideal.rank() == 0) return;
    const AxisSplit split(ideal.shape(), axis);
    const auto x = ideal.values<float>();
    const auto y = actual.values<float>();
    const std::scoped_lock lock(mutex);
    if (!statistics.histogram) statistics.histogram.emplace();
    statistics.add(ideal, axis, false);
    channels.resize(std::max(channels.size(), split.channels));
    for (std::size_t run = 0; run < split.outer * split.channels; ++run)
      channels[run % split.channels].add(x.subspan(run * split.inner, split.inner),
                                         y.subspan(run * split.inner, split.inner));
  }

  double channel_noise() const {
    double sum = 0;
    for (const ErrorSums& channel : channels)
      sum += channel.signal > 0 ? std::min(channel.noise / channel.signal, 1.0) : 0;
    return sum / std::max(static_cast<double>(channels.size()), 1.0);
  }
};

Distribution distribution_of(const TensorStatistics& statistics) {
  constexpr std::size_t bins = 64;
  if (!statistics.whole.range || !statistics.histogram) return {};
  Distribution result{*statistics.whole.range, std::vector<double>(bins)};
  const double width = (static_cast<double>(result.range.max) - result.range.min) / bins;
  for (const Histogram::Bin& bin : statistics.histogram->bins(statistics.whole.count)) {
    const double position = width > 0 ? ((bin.low + bin.high) / 2 - result.range.min) / width : 0;
    result.counts[static_cast<std::size_t>(std::clamp(position, 0.0, bins - 1.0))] += bin.count;
  }
  const std::size_t group = (statistics.channels.size() + bins - 1) / bins;
  for (std::size_t i = 0; i < statistics.channels.size(); ++i) {
    const Range range = statistics.channels[i].range.value_or(Range{});
    if (i % group == 0) result.channels.push_back(range);
    result.channels.back() = result.channels.back().united(range);
  }
  return result;
}

std::optional<Range> covered_by(const View& view, const Unit& unit) {
  const auto quantizer = view.records().written(view.running(unit.output));
  return quantizer ? std::optional(view.plan()[*quantizer].encoding.range()) : std::nullopt;
}

}  // namespace

Survey survey(const SideBySide& models, const Samples& samples, const Context& context) {
  const std::vector<UnitPair>& pairs = models.matching().pairs;
  std::vector<Seen> seen(pairs.size());
  Survey result;
  const auto visit = [&](std::size_t position, std::size_t pair, const PairRun& run) {
    std::vector<Tensor> errors;
    for (std::size_t call = 0; call < run.shadow.size(); ++call) {
      const Tensor ideal = single_precision(run.shadow[call]);
      const Tensor actual = single_precision(run.b[call]);
      seen[pair].add(ideal, actual, channel_axis_of(models.b().canonical(), pairs[pair].b, actual.rank()));
      std::vector<float> error(ideal.size());
      // Equal infinities have no error.
      std::ranges::transform(ideal.values<float>(), actual.values<float>(), error.begin(),
                             [](float x, float y) { return x == y ? 0 : y - x; });
      errors.emplace_back(ideal.shape(), std::move(error));
    }
    result.local_errors->keep({&pairs[pair], position}, std::move(errors));
  };
  for_each_batch(
      samples.stream(), context.workers(), "surveying", context.monitor(),
      [&](std::size_t position, const Batch& batch) { models.run(batch.inputs, std::bind_front(visit, position)); });
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    result.distributions.push_back(distribution_of(seen[i].statistics));
    result.distributions.back().covered = covered_by(models.b(), pairs[i].b);
    result.channel_noise.push_back(seen[i].channel_noise());
  }
  return result;
}

void find_worst_samples(Diagnosis& diagnosis, const Quality& quality, const Samples& samples) {
  constexpr std::size_t most_listed = 5;
  constexpr std::size_t least_batches = 8;
  const auto sums_of = [&](const char* metric, std::size_t position) {
    return quality.by_batch.contains(metric) ? quality.by_batch.at(metric).at(position) : Sums(4);
  };
  const auto noise_of = [&](std::size_t position) { return std::min(sums_of("sqnr_db", position)[0], 1e300); };
  std::vector<std::size_t> order(samples.indices.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), noise_of);
  double total = 0;
  for (const std::size_t position : order) total += noise_of(position);
  double held = 0;
  for (std::size_t rank = 0; order.size() >= least_batches && rank < std::max<std::size_t>(order.size() / 20, 2);
       ++rank) {
    held += noise_of(order[rank]);
    if (held > total / 2 && !diagnosis.noisy_batches) diagnosis.noisy_batches = rank + 1;
  }

  // What a user would see comes before mere noise.
  const MetricValue* agreement = quality.find("agreement");
  const bool decides = agreement && agreement->task != TaskKind::signal &&
                       (agreement->task == TaskKind::detections || quality.outputs.size() <= 1);
  const char* seen = quality.find("error_rate") ? "error_rate" : decides ? "agreement" : "";
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t position) { return sums_of(seen, position)[0]; });
  for (const std::size_t position : order | std::views::take(most_listed)) {
    if (!(noise_of(position) > 0) && sums_of(seen, position)[0] == 0) break;
    const std::size_t index = samples.indices[position];
    diagnosis.worst_samples.push_back({index, samples.dataset->read(index).source,
                                       as_errors(sums_of("sqnr_db", position)).sqnr_db(),
                                       total > 0 ? noise_of(position) / total : 0});
  }
}

}  // namespace bitwright
