#include "bitwright/measure/decisions.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "bitwright/core/convert.h"
#include "bitwright/core/metrics.h"
#include "bitwright/graph/fingerprint.h"

namespace bitwright {
namespace {

Ints as_classes(const Tensor& output) {
  if (output.type() == ElemType::string)
    return transformed(output.strings(),
                       [](const std::string& text) { return static_cast<std::int64_t>(hash_of(text)); });
  const auto whole = is_numeric(output.type()) ? try_convert(output, ElemType::int64) : std::nullopt;
  return whole ? to_vector<std::int64_t>(*whole) : Ints{};
}

}  // namespace

ScoreRows::ScoreRows(const OutputTask& task, const Tensor& output) : task_(task), values_(single_precision(output)) {
  const int rank = output.rank();
  if (!task.is_thresholded && rank >= std::max(-task.axis, 1)) {
    Ints order(rank);
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.end() + task.axis, order.end() + task.axis + 1, order.end());
    if (task.is_time_major && rank == 3) std::swap(order[0], order[1]);
    if (!std::ranges::is_sorted(order)) values_ = transposed(values_, order);
    width_ = values_.shape().back();
  }
  all_ = values_.values<float>();
}

std::vector<double> ScoreRows::probabilities(std::size_t row) const {
  const std::span<const float> scores = (*this)[row];
  if (!task_.is_thresholded)
    return task_.holds_probabilities ? std::vector<double>(scores.begin(), scores.end()) : softmax(scores);
  const double score = scores[0];
  return task_.holds_probabilities ? std::vector{1 - score, score}
                                   : std::vector{1 / (1 + std::exp(score)), 1 / (1 + std::exp(-score))};
}

std::vector<double> softmax(std::span<const float> logits) {
  const float most = std::ranges::max(logits);
  std::vector<double> shares(logits.size());
  std::ranges::transform(logits, shares.begin(), [&](float logit) { return std::exp(logit - most); });
  const double scale = 1 / std::reduce(shares.begin(), shares.end());
  for (double& share : shares) share *= scale;
  return shares;
}

Ints decisions(const OutputTask& task, const Tensor& output) {
  if (!is_float(output.type()) || task.holds_classes) {
    const Ints all = as_classes(output);
    const std::size_t step = task.is_ranked && output.rank() > 0 ? output.shape().back() : 1;
    Ints firsts;
    for (std::size_t i = 0; i < all.size(); i += step) firsts.push_back(all[i]);
    return firsts;
  }
  const ScoreRows rows(task, output);
  const float threshold = task.holds_probabilities ? 0.5F : 0;
  Ints classes(rows.size());
  for (std::size_t row = 0; row < classes.size(); ++row)
    classes[row] =
        task.is_thresholded ? rows[row][0] > threshold : std::ranges::max_element(rows[row]) - rows[row].begin();
  return classes;
}

std::vector<bool> live_rows(const OutputTask& task, const Batch& batch, std::size_t rows) {
  const auto mask = batch.inputs.find(task.padding_input);
  const bool is_padded = mask != batch.inputs.end() && std::cmp_equal(mask->second.size(), rows);
  const std::vector<float> live = is_padded ? to_vector<float>(mask->second) : std::vector(rows, 1.0F);
  return {live.begin(), live.end()};
}

std::vector<Ints> decoded_sequences(const OutputTask& task, const Tensor& output, const Batch& batch) {
  const Ints classes = decisions(task, output);
  const bool has_batch = output.rank() > (task.holds_classes ? 1 : 2);
  std::vector<Ints> sequences(has_batch ? output.shape()[task.is_time_major ? 1 : 0] : 1);
  const std::vector<bool> live = live_rows(task, batch, classes.size());
  for (std::size_t i = 0; i < classes.size(); ++i) {
    const std::size_t length = classes.size() / sequences.size();
    const bool is_dropped = task.kind == TaskKind::ctc &&
                            (classes[i] == task.background || (i % length > 0 && classes[i] == classes[i - 1]));
    if (live[i] && !is_dropped) sequences[i / length].push_back(classes[i]);
  }
  return sequences;
}

std::pair<std::int64_t, double> most_common(const Ints& classes) {
  std::map<std::int64_t, double> shares;
  for (const std::int64_t each : classes) shares[each] += 1 / static_cast<double>(classes.size());
  if (shares.empty()) return {};
  return *std::ranges::max_element(shares, {}, [](const auto& entry) { return entry.second; });
}

std::size_t edit_distance(const Ints& a, const Ints& b) {
  if (a == b) return 0;
  std::vector<std::size_t> costs(b.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const std::int64_t own : a) {
    std::size_t diagonal = costs[0]++;
    for (std::size_t i = 1; i <= b.size(); ++i)
      diagonal =
          std::exchange(costs[i], std::min({costs[i] + 1, costs[i - 1] + 1, diagonal + (own == b[i - 1] ? 0 : 1)}));
  }
  return costs.back();
}

}  // namespace bitwright
