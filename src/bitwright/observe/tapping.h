/// The fewest and cheapest taps that give the statistics of every calibrated value.
#pragma once

#include "bitwright/observe/collect.h"
#include "bitwright/observe/collector.h"
#include "bitwright/observe/observers.h"

namespace bitwright {

class Tapping {
 public:
  explicit Tapping(const Model& model);

  const std::vector<ObservedValue>& values() const { return values_; }
  TappedModel apply(Model model, std::size_t folds, const CollectOptions& options) const;
  /// From one sighting for each tap to one for each value.
  std::vector<Sighting> spread(std::vector<Sighting> by_tap) const;

 private:
  /// Whether its statistics are wholly those of another value.
  bool is_copy(std::size_t position) const { return sources_[position].size() == 1 && !values_[position].channel_axis; }

  std::vector<ObservedValue> values_;
  /// For each value that only rearranges earlier ones, their positions: its histogram is the sum of theirs.
  std::vector<std::vector<std::size_t>> sources_;
};

}  // namespace bitwright
