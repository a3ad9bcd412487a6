/// Reading an output as its user would: as probabilities, classes or a sequence.
#pragma once

#include "bitwright/measure/tasks.h"

namespace bitwright {

/// It holds an output as float32, with one row of scores for each decision.
class ScoreRows {
 public:
  ScoreRows(const OutputTask& task, const Tensor& output);

  std::size_t size() const { return width_ == 0 ? 0 : static_cast<std::size_t>(values_.size()) / width_; }
  std::span<const float> operator[](std::size_t row) const { return all_.subspan(row * width_, width_); }
  /// Returns the probability of each class. A single score gives those of "no" and "yes".
  std::vector<double> probabilities(std::size_t row) const;

 private:
  const OutputTask& task_;
  Tensor values_;
  std::span<const float> all_;
  std::size_t width_ = 1;
};

std::vector<double> softmax(std::span<const float> logits);

/// Returns the class of each row. An output that holds no floats holds its classes already.
Ints decisions(const OutputTask& task, const Tensor& output);

/// Returns, for each of that many rows, whether it is more than padding.
std::vector<bool> live_rows(const OutputTask& task, const Batch& batch, std::size_t rows);

/// Returns each sample's sequence, by greedy decoding.
std::vector<Ints> decoded_sequences(const OutputTask& task, const Tensor& output, const Batch& batch);

/// Returns the class that most rows have, and their share.
std::pair<std::int64_t, double> most_common(const Ints& classes);

/// Returns how many tokens must be changed, added or dropped to make one of the other.
std::size_t edit_distance(const Ints& a, const Ints& b);

}  // namespace bitwright
