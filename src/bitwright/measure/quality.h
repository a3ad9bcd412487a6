/// How close a model's outputs are to those of a reference.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bitwright/measure/task_metric.h"

namespace bitwright {

/// This stands for an infinite SQNR where figures are stored or compared.
constexpr double exact_db = 300;

/// Clamps an SQNR to that size. NaN counts as the worst.
double finite_db(double sqnr_db);

struct MetricValue {
  std::string output;
  std::string metric;
  double value = 0;
  double standard_error = 0;
};

struct OutputQuality {
  std::string name;
  double sqnr_db = 0;
  double cosine = 0;
  /// This is the standard error of `sqnr_db`.
  double error_db = 0;
};

/// A figure that does not apply is empty.
struct Quality {
  /// The fields below repeat those of these values that goals and reports ask for by name.
  std::vector<MetricValue> metrics;
  /// Each float output has an entry, and the next two are the lowest among them.
  std::vector<OutputQuality> outputs;
  std::optional<double> sqnr_db;
  std::optional<double> cosine;
  /// This is the share of the first output's rows that have the float model's top-1, or its value if it is no float.
  std::optional<double> agreement;
  /// These two are top-1 against the labels.
  std::optional<double> accuracy;
  std::optional<double> float_accuracy;
  /// These are the standard errors of the agreement, and of the accuracy that is lost.
  double agreement_error = 0;
  double drop_error = 0;
  std::uint64_t samples = 0;
  std::uint64_t batch_count = 0;
  /// The first output has this many rows.
  std::uint64_t rows = 0;
  /// Each batch has an entry, for the output that has the lowest SQNR.
  std::vector<ErrorSums> batches;
  bool labels_misfit = false;
};

struct BatchScore {
  /// The key is the position of an output and the name of a metric.
  std::map<std::pair<std::size_t, std::string>, Sums> sums;
  std::int64_t samples = 0;
};

BatchScore score_batch(const std::vector<Tensor>& expected, const std::vector<Tensor>& actual, const Batch& batch);
/// Adds up the scores. `ports` are the reference's outputs.
Quality quality_of(const std::vector<BatchScore>& scores, const std::vector<Port>& ports);

}  // namespace bitwright
