#include "bitwright/measure/detections.h"

#include <algorithm>
#include <cmath>

#include "bitwright/core/metrics.h"
#include "bitwright/measure/decisions.h"

namespace bitwright {
namespace {

constexpr double least_iou = 0.5;

/// It is 0 between different images or classes.
double iou_of(const Detection& a, const Detection& b) {
  if (a.image != b.image || a.label != b.label) return 0;
  const auto area = [](const auto& box) {
    return double{std::max(box[2] - box[0], 0.0F)} * std::max(box[3] - box[1], 0.0F);
  };
  const auto& [p, q] = std::tie(a.corners, b.corners);
  const double shared =
      area(std::array{std::max(p[0], q[0]), std::max(p[1], q[1]), std::min(p[2], q[2]), std::min(p[3], q[3])});
  return shared > 0 ? shared / (area(p) + area(q) - shared) : 0;
}

std::vector<Detection> suppressed(const std::vector<Detection>& sorted) {
  std::vector<Detection> kept;
  for (const Detection& next : sorted) {
    if (std::ranges::none_of(kept, [&](const Detection& better) { return iou_of(better, next) > least_iou; }))
      kept.push_back(next);
  }
  return kept;
}

/// Returns the best class but the background, and its score.
std::pair<std::int64_t, float> best_class(const DetectionLayout& layout, std::vector<float> scores) {
  using enum DetectionLayout::Activation;
  if (layout.activation == softmax) std::ranges::copy(bitwright::softmax(scores), scores.begin());
  if (layout.background) scores.at(*layout.background) = 0;
  const auto best = std::ranges::max_element(scores);
  return {best - scores.begin(), layout.activation == sigmoid ? 1 / (1 + std::exp(-*best)) : *best};
}

/// Returns how many of `sorted` count, how many of those `others` lacks, and the sum of the IoU of the rest.
std::array<double, 3> look_up(const std::vector<Detection>& sorted, std::vector<Detection> others, float threshold) {
  std::array<double, 3> sums{};
  for (const Detection& own : sorted) {
    if (own.score < threshold) break;
    const auto best = std::ranges::max_element(others, {}, [&](const Detection& other) { return iou_of(own, other); });
    const double iou = best == others.end() ? 0 : iou_of(own, *best);
    const bool is_there = iou >= least_iou;
    sums = {sums[0] + 1, sums[1] + (is_there ? 0 : 1), sums[2] + (is_there ? iou : 0)};
    if (is_there) others.erase(best);
  }
  return sums;
}

}  // namespace

ColumnReader::ColumnReader(const Columns& columns, std::span<const Tensor> outputs)
    : columns_(columns),
      values_(is_numeric(outputs[columns.output].type()) ? single_precision(outputs[columns.output])
                                                         : Tensor::list(std::vector<float>{})),
      all_(values_.values<float>()),
      rows_(values_.size() / columns.width) {}

float ColumnReader::at(std::int64_t row, std::int64_t column) const {
  column += columns_.first;
  if (!columns_.is_transposed) return all_[row * columns_.width + column];
  const std::int64_t length = values_.shape().back();
  return all_[(row / length * columns_.width + column) * length + row % length];
}

std::vector<float> ColumnReader::row(std::int64_t row) const {
  std::vector<float> values(columns_.count);
  for (std::int64_t column = 0; column < columns_.count; ++column) values[column] = at(row, column);
  return values;
}

std::vector<Detection> decode_detections(const DetectionLayout& layout, std::span<const Tensor> outputs,
                                         float threshold) {
  // A broken model may fire everywhere, and matching takes the square of this.
  constexpr std::int64_t most_per_image = 1000;
  const ColumnReader boxes(layout.boxes, outputs);
  const ColumnReader scores(layout.scores, outputs);
  const ColumnReader objectness(layout.objectness.value_or(layout.scores), outputs);
  const ColumnReader classes(layout.classes.value_or(layout.scores), outputs);
  const Tensor& whole = outputs[layout.boxes.output];
  const std::int64_t images = whole.rank() > 2 ? whole.shape()[0] : 1;
  std::vector<Detection> found;
  for (std::int64_t row = 0; row < std::min({boxes.rows(), scores.rows(), objectness.rows(), classes.rows()}); ++row) {
    auto [label, score] = best_class(layout, scores.row(row));
    if (layout.objectness) score *= objectness.at(row);
    if (!(score >= threshold)) continue;
    const std::vector<float> box = boxes.row(row);
    const auto corners = layout.is_centred ? std::array{box[0] - box[2] / 2, box[1] - box[3] / 2, box[0] + box[2] / 2,
                                                        box[1] + box[3] / 2}
                                           : std::array{box[0], box[1], box[2], box[3]};
    if (corners[2] > corners[0] && corners[3] > corners[1])
      found.push_back(
          {row * images / boxes.rows(), layout.classes ? std::lround(classes.at(row)) : label, score, corners});
  }
  std::ranges::stable_sort(found, std::greater(), &Detection::score);
  found.resize(std::min(std::ssize(found), most_per_image * images));
  return layout.needs_suppression ? suppressed(found) : found;
}

DetectionMatch match_detections(const DetectionLayout& layout, std::span<const Tensor> expected,
                                std::span<const Tensor> actual) {
  // A box that only just crosses the threshold is no loss, since the user's own threshold is another.
  constexpr float odds_to_spare = 0.8F;
  const float lowered = 1 / (1 + (1 / layout.threshold - 1) / odds_to_spare);
  const std::vector<Detection> wanted = decode_detections(layout, expected, lowered);
  const std::vector<Detection> given = decode_detections(layout, actual, lowered);
  const auto [wanted_count, missed, overlap] = look_up(wanted, given, layout.threshold);
  const auto [given_count, extra, unused] = look_up(given, wanted, layout.threshold);
  return {wanted_count, missed, given_count, extra, overlap};
}

}  // namespace bitwright
