#include "bitwright/refine/calibration.h"

#include <algorithm>

#include "bitwright/graph/fingerprint.h"
#include "bitwright/measure/sources.h"
#include "bitwright/observe/ranges.h"
#include "bitwright/onnx/kept_state.h"
#include "bitwright/quant/rules.h"

namespace bitwright {
namespace {

/// The samples that are held out still lead up to the states of those after them.
BatchStream with_past(const Samples& samples) {
  const auto next = [samples, index = std::size_t{0}]() mutable -> std::optional<Batch> {
    if (samples.indices.empty() || index > samples.indices.back()) return std::nullopt;
    Batch batch = samples.dataset->read(index);
    batch.is_past = !std::ranges::binary_search(samples.indices, index++);
    return batch;
  };
  return {next, samples.indices.size()};
}

}  // namespace

bool averages_batches(std::span<const Mapping> mappings) {
  return std::ranges::any_of(mappings, [](const Mapping& mapping) {
    return std::ranges::count(mapping.configs(), Calibrator::moving_average, &Config::calibrator) > 0;
  });
}

Calibration::Calibration(const Model& model, const Target& target, const Split& split, const RefineOptions& options,
                         const Context& context, bool repeat)
    : model_(model),
      target_(target),
      split_(split),
      options_(options),
      context_(context_for(target, context)),
      repeat_(repeat) {
  if (split.statistics) ranges_ = {*split.statistics};
}

RangeStatistics Calibration::collect(const Model& model) const {
  Samples samples = split_.calibration;
  // Samples are often sorted, and the first few must stand for all.
  if (collect_options_.least_batches)
    std::ranges::sort(samples.indices, {}, [](std::size_t index) { return hash_of(std::to_string(index)); });
  const BatchStream own = keeps_state(model) ? with_past(samples) : samples.stream();
  const std::vector<std::size_t>& fitting = split_.fitting.indices;
  if (fitting.empty() || collect_options_.moving_average)
    return {collect_statistics(model, split_.stream ? *split_.stream : own, collect_options_, context_)};
  const std::vector<std::size_t> sources = sources_of(split_.fitting);
  // Neighbours in a stream have nearly one state, so one half would tell nothing about how the other's ranges hold.
  const std::size_t stretch = split_.has_stretches ? (fitting.size() + 1) / 2 : 1;
  const auto fold_of = [&](std::size_t position) -> std::size_t {
    const std::size_t index = samples.indices[position];
    const auto found = std::ranges::lower_bound(fitting, index);
    if (found == fitting.end() || *found != index) return 2;
    return (sources.empty() ? (found - fitting.begin()) / stretch : sources[found - fitting.begin()]) % 2;
  };
  std::vector<Statistics> folds = collect_folds(model, own, 3, fold_of, collect_options_, context_);
  folds[2].merge(folds[0]);
  folds[2].merge(folds[1]);
  return {std::move(folds[2]), std::array{std::move(folds[0]), std::move(folds[1])},
          sources.empty() ? 0 : std::ranges::max(sources) + 1};
}

bool Calibration::collect_for(std::span<const Mapping> mappings) {
  if (split_.statistics || (!split_.calibration.dataset && !split_.stream)) return split_.statistics != nullptr;
  bool needed = false;
  CollectOptions options{.histograms = false};
  for (const Mapping& mapping : mappings) {
    for (const auto& [id, rule] : resolve_rules(model_, mapping, target_)) {
      if (!is_static(rule.precision())) continue;
      const Calibrator calibrator = rule.config.calibrator.value_or(Calibrator::minmax);
      needed = true;
      options.histograms |= needs_histogram(calibrator);
      options.moving_average |= calibrator == Calibrator::moving_average;
    }
  }
  if (needed && !ranges_) {
    // Histograms and moving averages never settle as extremes do, and a state that is kept cannot be shuffled.
    if (least_batches_ && !options.histograms && !options.moving_average && !split_.stream && !keeps_state(model_) &&
        split_.calibration.indices.size() > *least_batches_)
      options.least_batches = least_batches_;
    collect_options_ = options;
    ranges_ = collect(model_);
  }
  return needed;
}

const RangeStatistics* Calibration::ranges_for(const Mapping& mapping) {
  return collect_for({&mapping, 1}) && ranges_ ? &*ranges_ : nullptr;
}

void Calibration::observe_inputs(const std::vector<NodeId>& layers, bool thoroughly) {
  std::vector<NodeId> missing;
  std::ranges::copy_if(layers, back_inserter(missing), [&](NodeId id) { return fitted_.try_emplace(id).second; });
  if (missing.empty()) return;
  HessianOptions options =
      thoroughly || options_.effort == Effort::high ? HessianOptions{128, 1536, 32768} : HessianOptions{32, 288, 2048};
  options.memory_budget = options_.memory_budget;
  // A short text gives few rows, and takes little time.
  constexpr std::size_t small_batch_bytes = 4096;
  const Samples& samples = split_.fitting;
  std::size_t bytes = 0;
  for (const auto& [name, tensor] : samples.dataset->read(samples.indices.at(0)).inputs) bytes += tensor.bytes().size();
  if (bytes < small_batch_bytes) options.most_batches *= 4;
  if (!products_) products_ = std::make_unique<Products>(context_);
  inputs_.merge(gather_input_statistics(model_, missing, samples, options, *products_, context_));
}

}  // namespace bitwright
