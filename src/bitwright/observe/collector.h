/// The statistics of the batches that one process runs.
#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "bitwright/observe/collect.h"

namespace bitwright {

struct TappedModel {
  Loadable model;
  /// Of each tap.
  std::vector<std::optional<int>> channel_axes;
  std::size_t folds = 1;
  CollectOptions options;
};

/// What one tap has seen.
struct Sighting {
  std::vector<TensorStatistics> folds;
  /// The batch's position, and where it came from.
  std::pair<std::size_t, std::string> first_non_finite{SIZE_MAX, ""};

  void merge(const Sighting& other);
};

/// One for each tap, before any batch.
std::vector<Sighting> blank_sightings(const TappedModel& tapped);

class Collector {
 public:
  Collector(TappedModel tapped, const Context& context);

  /// Calls may overlap.
  void observe(const Batch& batch, std::size_t position, std::size_t fold) const;
  /// What the taps have seen. It must start again before the next batch.
  std::vector<Sighting> take();
  void start_again();

 private:
  void hear(std::size_t tap, const Tensor& tensor);

  TappedModel tapped_;
  std::vector<Sighting> sightings_;
  std::vector<std::mutex> mutexes_;
  Session session_;
};

}  // namespace bitwright
