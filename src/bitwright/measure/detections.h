/// Decoding a detector's outputs, and matching its detections with the float model's.
#pragma once

#include <array>

#include "bitwright/measure/tasks.h"

namespace bitwright {

/// It reads some columns of one run's outputs.
class ColumnReader {
 public:
  ColumnReader(const Columns& columns, std::span<const Tensor> outputs);

  std::int64_t rows() const { return rows_; }
  float at(std::int64_t row, std::int64_t column = 0) const;
  std::vector<float> row(std::int64_t row) const;

 private:
  Columns columns_;
  Tensor values_;
  std::span<const float> all_;
  std::int64_t rows_;
};

struct Detection {
  /// This is the position of its image in the batch.
  std::int64_t image = 0;
  std::int64_t label = 0;
  float score = 0;
  /// These are the least x and y, and then the greatest.
  std::array<float, 4> corners{};
};

/// Returns those that score at least `threshold`, the best first.
std::vector<Detection> decode_detections(const DetectionLayout& layout, std::span<const Tensor> outputs,
                                         float threshold);

struct DetectionMatch {
  /// The float model has this many, of which the other misses some.
  double expected = 0;
  double missed = 0;
  /// The other has this many, of which float lacks some.
  double found = 0;
  double extra = 0;
  /// This adds up the IoU of those that were not missed.
  double overlap = 0;
};

/// Two detections match if they have one class, and an IoU of 0.5 or more.
DetectionMatch match_detections(const DetectionLayout& layout, std::span<const Tensor> expected,
                                std::span<const Tensor> actual);

/// Finds the boxes, scores and classes among the `candidates`, from the outputs of some runs. Boxes and scores share
/// an output only if it is among the `joined`. Rows that are `selected` have been through suppression or TopK.
struct LayoutSearch {
  std::vector<std::size_t> candidates;
  std::vector<std::size_t> joined;
  bool selected = false;
};
std::optional<DetectionLayout> find_detection_layout(std::span<const std::vector<Tensor>> runs,
                                                     const LayoutSearch& search);

}  // namespace bitwright
