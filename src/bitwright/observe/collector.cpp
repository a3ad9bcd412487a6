#include "bitwright/observe/collector.h"

#include <algorithm>

namespace bitwright {
namespace {

struct RunningBatch {
  const Batch* batch = nullptr;
  std::size_t position = 0;
  std::size_t fold = 0;
};

/// Taps are heard on the thread that runs the batch.
thread_local RunningBatch running;

}  // namespace

void Sighting::merge(const Sighting& other) {
  for (std::size_t fold = 0; fold < folds.size(); ++fold) folds[fold].merge(other.folds.at(fold));
  first_non_finite = std::min(first_non_finite, other.first_non_finite);
}

std::vector<Sighting> blank_sightings(const TappedModel& tapped) {
  std::vector<Sighting> sightings;
  for (const TappedModel::Tap& tap : tapped.taps) {
    for (TensorStatistics& fold : sightings.emplace_back(std::vector<TensorStatistics>(tapped.folds)).folds) {
      if (tap.has_histogram) fold.histogram.emplace();
    }
  }
  return sightings;
}

Collector::Collector(TappedModel tapped, const Context& context)
    : tapped_(std::move(tapped)),
      sightings_(blank_sightings(tapped_)),
      mutexes_(sightings_.size()),
      session_(context.open(tapped_.model,
                            {.listener = [this](std::size_t tap, const Tensor& tensor) { hear(tap, tensor); }})) {}

void Collector::hear(std::size_t tap, const Tensor& tensor) {
  const std::scoped_lock lock(mutexes_.at(tap));
  Sighting& sighting = sightings_[tap];
  TensorStatistics& own = sighting.folds.at(running.fold);
  const std::uint64_t before = own.non_finite;
  own.add(tensor, tapped_.taps[tap].channel_axis, tapped_.moving_average);
  if (own.non_finite > before && running.position < sighting.first_non_finite.first)
    sighting.first_non_finite = {running.position, running.batch->source};
}

void Collector::observe(const Batch& batch, std::size_t position, std::size_t fold) const {
  running = {&batch, position, fold};
  run_on_samples(session_, batch.inputs);
}

std::vector<std::optional<Range>> Collector::ranges() const {
  return transformed(sightings_, [](const Sighting& sighting) {
    std::optional<Range> all;
    for (const TensorStatistics& fold : sighting.folds) {
      if (fold.whole.range) all = all.value_or(Range{}).united(*fold.whole.range);
    }
    return all;
  });
}

std::vector<Sighting> Collector::take() { return std::exchange(sightings_, {}); }

void Collector::start_again() { sightings_ = blank_sightings(tapped_); }

}  // namespace bitwright
