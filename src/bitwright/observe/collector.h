/// The statistics of the batches that one process runs.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "bitwright/data/dataset.h"
#include "bitwright/observe/statistics.h"
#include "bitwright/runtime/context.h"

namespace bitwright {

struct TappedModel {
  struct Tap {
    std::optional<int> channel_axis;
    bool has_histogram = false;
  };

  Loadable model;
  std::vector<Tap> taps;
  std::size_t folds = 1;
  bool moving_average = false;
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
  /// Returns the range that each tap has seen so far, with zero in it. No batch may be running.
  std::vector<std::optional<Range>> ranges() const;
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
