/// How close a model's outputs are to those of a reference.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bitwright/measure/interval.h"
#include "bitwright/measure/task_metric.h"

namespace bitwright {

/// With fewer samples than this, a verdict shows no intervals and says that it cannot tell.
constexpr std::uint64_t least_samples_to_tell = 8;

struct MetricValue {
  std::string output;
  TaskKind task = TaskKind::signal;
  std::string metric;
  double value = 0;
  /// It bounds the value with 95% confidence. A single batch has none.
  std::optional<Interval> interval;
  /// This is the standard error of the metric's loss.
  double standard_error = 0;
  /// The float model has a value of its own for accuracy and perplexity.
  std::optional<double> float_value;
  std::optional<double> floor;
  /// This is the position of its task.
  std::size_t position = 0;

  /// The first output has an agreement whatever its task, which is shown only where that means something.
  bool suits_task() const;
};

struct OutputQuality {
  std::string name;
  double sqnr_db = 0;
  double cosine = 0;
};

/// A figure that does not apply is empty.
struct Quality {
  /// The fields below repeat those of these values that reports ask for by name.
  std::vector<MetricValue> metrics;
  /// Each output that has an SQNR has an entry, and the next two are the lowest among them.
  std::vector<OutputQuality> outputs;
  std::optional<double> sqnr_db;
  std::optional<double> cosine;
  /// This is the share of the first output's decisions that are the float model's.
  std::optional<double> agreement;
  /// These two are against the labels.
  std::optional<double> accuracy;
  std::optional<double> float_accuracy;
  /// The two models see the same samples, so the accuracy that is lost scatters less than either.
  Scatter drop;
  /// This is `accuracy_db` for telling close models apart on few samples. Each batch counts by the root of its error,
  /// and classes by their KL at a higher temperature, so that a few borderline samples cannot decide.
  double ranking_db = 0;
  std::uint64_t samples = 0;
  std::uint64_t batch_count = 0;
  /// For each metric, it has each batch's sums on the output that is worst by that metric.
  std::map<std::string, std::vector<Sums>> by_batch;
  /// For a model with state, this has the norm of each task's tensor in each batch, in float and then in the other.
  std::map<std::size_t, std::array<std::vector<float>, 2>> levels;
  /// If the figures are of batches of this many rows, they are that many dB worse than in the samples' own batches.
  std::optional<std::pair<std::int64_t, double>> batching;
  /// The figures are of a model whose runtime keeps its state through each stream.
  bool is_streamed = false;

  /// Returns the worst output's.
  const MetricValue* find(std::string_view metric) const;
};

struct BatchScore {
  /// The key is the position of a task and the name of a metric.
  std::map<std::pair<std::size_t, std::string>, Sums> sums;
  std::int64_t samples = 0;
  /// A batch may be scored in parts. This is true of all but its first.
  bool continues_batch = false;
  /// By the position of a task, it has a few samples' embeddings in both models.
  std::multimap<std::size_t, std::array<std::vector<float>, 2>> embeddings;
};

/// Both lists have a tensor for each task.
BatchScore score_batch(const Tasks& tasks, std::span<const Tensor> expected, std::span<const Tensor> actual,
                       const Batch& batch);
/// Adds up the scores.
Quality quality_of(std::vector<BatchScore> scores, const Tasks& tasks);

/// Returns one figure for a model's accuracy: the SQNR, averaged with the KL in dB where the task has one.
double accuracy_db(const Quality& quality);

}  // namespace bitwright
