#include "bitwright/verify/quality.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "bitwright/core/convert.h"

namespace bitwright {
namespace {

/// The class that each row names.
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

/// Of a ratio of sums: a few batches that hold most of the noise make it large.
double standard_error_db(const std::vector<BatchScore>& scores, std::size_t output, const ErrorSums& total) {
  const auto count = static_cast<double>(scores.size());
  double squares = 0;
  for (const BatchScore& batch : scores) {
    const ErrorSums own = batch.outputs[output].value_or(ErrorSums{});
    squares += std::pow(own.noise / total.noise - own.signal / total.signal, 2);
  }
  const double error_db = 10 * std::numbers::log10e * std::sqrt(squares * count / (count - 1));
  return std::isfinite(error_db) ? error_db : 0;
}

/// Of the share `hits` over `tally`'s total, where batches are independent and their rows need not be.
template <class Hits>
double share_error(const std::vector<BatchScore>& scores, const BatchScore& all, Tally BatchScore::* tally,
                   const Hits& hits) {
  const auto total = static_cast<double>((all.*tally).total);
  const auto count = static_cast<double>(scores.size());
  if (total == 0 || count < 2) return 0;
  double squares = 0;
  for (const BatchScore& batch : scores)
    squares += std::pow(hits(batch) - hits(all) / total * static_cast<double>((batch.*tally).total), 2);
  return std::sqrt(squares * count / (count - 1)) / total;
}

}  // namespace

BatchScore score_batch(const std::vector<Tensor>& expected, const std::vector<Tensor>& actual, const Batch& batch) {
  BatchScore result{.outputs = std::vector<std::optional<ErrorSums>>(expected.size()), .samples = batch.samples};
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (!is_float(expected[i].type())) continue;
    // An output of another shape, such as a longer list of boxes, counts as wholly lost.
    const bool same_shape = expected[i].shape() == actual[i].shape();
    result.outputs[i] =
        error_between(expected[i], same_shape ? single_precision(actual[i])
                                              : Tensor(expected[i].shape(), std::vector<float>(expected[i].size())));
  }
  const Ints float_classes = decisions(expected[0]);
  const Ints classes = decisions(actual[0]);
  result.agreement.add(float_classes, classes);
  if (!batch.labels) return result;
  const Ints labels = to_vector<std::int64_t>(*batch.labels);
  result.labels_misfit = labels.size() != float_classes.size();
  result.accuracy.add(labels, classes);
  result.float_accuracy.add(labels, float_classes);
  return result;
}

Quality quality_of(const std::vector<BatchScore>& scores, const std::vector<Port>& ports) {
  Quality quality;
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (!scores.at(0).outputs[i]) continue;
    ErrorSums total;
    for (const BatchScore& batch : scores) total.merge(batch.outputs[i].value_or(ErrorSums{}));
    const OutputQuality& output = quality.outputs.emplace_back(ports[i].name, total.sqnr_db(), total.cosine(),
                                                               standard_error_db(scores, i, total));
    quality.cosine = std::min(quality.cosine.value_or(1), output.cosine);
    if (quality.sqnr_db && *quality.sqnr_db <= output.sqnr_db) continue;
    quality.sqnr_db = output.sqnr_db;
    quality.batches.clear();
    for (const BatchScore& batch : scores) quality.batches.push_back(batch.outputs[i].value_or(ErrorSums{}));
  }
  BatchScore all;
  for (const BatchScore& batch : scores) {
    all.agreement.merge(batch.agreement);
    all.accuracy.merge(batch.accuracy);
    all.float_accuracy.merge(batch.float_accuracy);
    quality.samples += batch.samples;
  }
  quality.batch_count = scores.size();
  quality.rows = all.agreement.total;
  quality.agreement = all.agreement.share();
  quality.agreement_error = share_error(scores, all, &BatchScore::agreement,
                                        [](const BatchScore& own) { return static_cast<double>(own.agreement.hits); });
  if (std::ranges::any_of(scores, &BatchScore::labels_misfit)) return quality;
  quality.accuracy = all.accuracy.share();
  quality.float_accuracy = all.float_accuracy.share();
  quality.drop_error = share_error(scores, all, &BatchScore::accuracy, [](const BatchScore& own) {
    return static_cast<double>(own.float_accuracy.hits) - static_cast<double>(own.accuracy.hits);
  });
  return quality;
}

}  // namespace bitwright
