#include "bitwright/measure/task_metric.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "bitwright/core/convert.h"

namespace bitwright {
namespace {

/// Returns the class that each row names.
Ints decisions(const Tensor& output) {
  if (!is_float(output.type())) {
    const auto whole = is_numeric(output.type()) ? try_convert(output, ElemType::int64) : std::nullopt;
    return whole ? to_vector<std::int64_t>(*whole) : Ints{};
  }
  const std::vector<float> values = to_vector<float>(single_precision(output));
  const std::int64_t width = output.rank() == 0 ? 1 : output.shape().back();
  Ints classes;
  for (auto row = values.begin(); row != values.end(); row += width)
    classes.push_back(std::max_element(row, row + width) - row);
  return classes;
}

double matches_in(const Ints& first, const Ints& second) {
  double count = 0;
  for (std::size_t i = 0; i < first.size() && first.size() == second.size(); ++i)
    count += first[i] == second[i] ? 1 : 0;
  return count;
}

Sums error_sums(const OutputPair& pair) {
  return pair.error ? Sums{pair.error->signal, pair.error->noise, pair.error->other, pair.error->product} : Sums{};
}

/// A few batches that hold most of the noise make this large.
double sqnr_error(std::span<const Sums> batches, const Sums& total) {
  const auto count = static_cast<double>(batches.size());
  double squares = 0;
  for (const Sums& own : batches) squares += std::pow(own[1] / total[1] - own[0] / total[0], 2);
  return 10 * std::numbers::log10e * std::sqrt(squares * count / (count - 1));
}

/// Counts the rows of the first output that have the float model's class, and all its rows.
Sums agreement_sums(const OutputPair& pair) {
  if (pair.position > 0) return {};
  const Ints expected = decisions(pair.expected);
  return {matches_in(expected, decisions(pair.actual)), static_cast<double>(expected.size())};
}

/// Counts the labels that the model finds, all labels, the batches whose labels are not one for each row, and the
/// labels that the float model finds.
Sums accuracy_sums(const OutputPair& pair) {
  if (pair.position > 0 || !pair.batch.labels) return {};
  const Ints labels = to_vector<std::int64_t>(*pair.batch.labels);
  const Ints expected = decisions(pair.expected);
  return {matches_in(labels, decisions(pair.actual)), static_cast<double>(labels.size()),
          labels.size() == expected.size() ? 0.0 : 1.0, matches_in(labels, expected)};
}

std::optional<double> share_of(const Sums& total) {
  return total[1] == 0 || (total.size() > 2 && total[2] > 0) ? std::nullopt : std::optional(total[0] / total[1]);
}

/// Batches are taken to be independent, and their rows need not be.
double share_error(std::span<const Sums> batches, const Sums& total) {
  const auto count = static_cast<double>(batches.size());
  double squares = 0;
  for (const Sums& own : batches) squares += std::pow(own[0] - total[0] / total[1] * own[1], 2);
  return std::sqrt(squares * count / (count - 1)) / total[1];
}

/// The two models see the same samples, so the error that matters is that of their difference.
double drop_error(std::span<const Sums> batches, const Sums& total) {
  const auto drops = transformed(batches, [](const Sums& own) { return Sums{own[3] - own[0], own[1]}; });
  return share_error(drops, {total[3] - total[0], total[1]});
}

constexpr auto metric_table = std::to_array<TaskMetric>({
    {"sqnr_db", error_sums, [](const Sums& total) { return std::optional(as_errors(total).sqnr_db()); }, sqnr_error},
    {"cosine", error_sums, [](const Sums& total) { return std::optional(as_errors(total).cosine()); }},
    {"agreement", agreement_sums, share_of, share_error},
    {"accuracy", accuracy_sums, share_of, drop_error},
});

}  // namespace

std::span<const TaskMetric> task_metrics() { return metric_table; }

}  // namespace bitwright
