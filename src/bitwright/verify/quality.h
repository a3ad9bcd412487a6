/// How close a model's outputs are to those of a reference.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "bitwright/core/metrics.h"
#include "bitwright/data/dataset.h"

namespace bitwright {

struct OutputQuality {
  std::string name;
  double sqnr_db = 0;
  double cosine = 0;
  /// The standard error of `sqnr_db`, from how the batches differ.
  double error_db = 0;
};

/// What does not apply is empty.
struct Quality {
  /// The float outputs.
  std::vector<OutputQuality> outputs;
  /// The lowest of them.
  std::optional<double> sqnr_db;
  std::optional<double> cosine;
  /// The share of rows of the first output whose arg-max is the float model's; of equal values, if it is not float.
  std::optional<double> agreement;
  /// Top-1 against the labels.
  std::optional<double> accuracy;
  std::optional<double> float_accuracy;
  /// The standard errors of the agreement, and of the accuracy that is lost.
  double agreement_error = 0;
  double drop_error = 0;
  std::uint64_t samples = 0;
  std::uint64_t batch_count = 0;
  /// Of the first output.
  std::uint64_t rows = 0;
  /// For each batch, of the output that has the lowest SQNR.
  std::vector<ErrorSums> batches;
};

struct Tally {
  std::uint64_t hits = 0;
  std::uint64_t total = 0;

  void add(const Ints& expected, const Ints& actual) {
    total += expected.size();
    for (std::size_t i = 0; i < expected.size() && expected.size() == actual.size(); ++i)
      hits += expected[i] == actual[i] ? 1 : 0;
  }
  void merge(const Tally& other) {
    hits += other.hits;
    total += other.total;
  }
  std::optional<double> share() const {
    return total == 0 ? std::nullopt : std::optional(static_cast<double>(hits) / static_cast<double>(total));
  }
};

struct BatchScore {
  /// Empty for an output that is not float.
  std::vector<std::optional<ErrorSums>> outputs;
  Tally agreement;
  Tally accuracy;
  Tally float_accuracy;
  bool labels_misfit = false;
  std::int64_t samples = 0;
};

BatchScore score_batch(const std::vector<Tensor>& expected, const std::vector<Tensor>& actual, const Batch& batch);

/// `scores` must not be empty. `ports` are the reference's outputs.
Quality quality_of(const std::vector<BatchScore>& scores, const std::vector<Port>& ports);

}  // namespace bitwright
