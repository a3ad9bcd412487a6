#include "bitwright/measure/quality.h"

#include <algorithm>
#include <cmath>

namespace bitwright {
namespace {

void fill_named_fields(Quality& quality, const MetricValue& found, const std::vector<Sums>& batches,
                       const Sums& total) {
  if (found.metric == "sqnr_db") {
    const OutputQuality& output =
        quality.outputs.emplace_back(found.output, found.value, as_errors(total).cosine(), found.standard_error);
    quality.cosine = std::min(quality.cosine.value_or(1), output.cosine);
    if (quality.sqnr_db && *quality.sqnr_db <= output.sqnr_db) return;
    quality.sqnr_db = output.sqnr_db;
    quality.batches.clear();
    std::ranges::transform(batches, back_inserter(quality.batches), as_errors);
  } else if (found.metric == "agreement") {
    quality.agreement = found.value;
    quality.agreement_error = found.standard_error;
    quality.rows = static_cast<std::uint64_t>(total[1]);
  } else if (found.metric == "accuracy") {
    quality.accuracy = found.value;
    quality.float_accuracy = total[3] / total[1];
    quality.drop_error = found.standard_error;
  }
}

void add_metric(Quality& quality, const TaskMetric& metric, const std::vector<BatchScore>& scores, std::size_t output,
                const std::string& name) {
  std::vector<Sums> batches;
  Sums total;
  for (const BatchScore& score : scores) {
    const auto found = score.sums.find({output, std::string(metric.name)});
    const Sums& own = batches.emplace_back(found == score.sums.end() ? Sums{} : found->second);
    total.resize(std::max(total.size(), own.size()));
    std::ranges::transform(own, total, total.begin(), std::plus());
  }
  if (total.empty()) return;
  for (Sums& own : batches) own.resize(total.size());
  const auto value = metric.value(total);
  quality.labels_misfit |= metric.name == "accuracy" && !value;
  if (!value) return;
  const double error = metric.standard_error ? metric.standard_error(batches, total) : 0;
  quality.metrics.push_back({name, std::string(metric.name), *value, std::isfinite(error) ? error : 0});
  fill_named_fields(quality, quality.metrics.back(), batches, total);
}

}  // namespace

double finite_db(double sqnr_db) { return std::isnan(sqnr_db) ? -exact_db : std::clamp(sqnr_db, -exact_db, exact_db); }

BatchScore score_batch(const std::vector<Tensor>& expected, const std::vector<Tensor>& actual, const Batch& batch) {
  BatchScore score{.samples = batch.samples};
  for (std::size_t i = 0; i < expected.size(); ++i) {
    OutputPair pair{i, expected[i], actual[i], batch};
    if (is_float(expected[i].type())) {
      // An output of another shape, such as a longer list of boxes, counts as wholly lost.
      pair.error =
          error_between(expected[i], expected[i].shape() == actual[i].shape()
                                         ? single_precision(actual[i])
                                         : Tensor(expected[i].shape(), std::vector<float>(expected[i].size())));
    }
    for (const TaskMetric& metric : task_metrics()) {
      if (Sums sums = metric.measure(pair); !sums.empty()) score.sums[{i, std::string(metric.name)}] = std::move(sums);
    }
  }
  return score;
}

Quality quality_of(const std::vector<BatchScore>& scores, const std::vector<Port>& ports) {
  Quality quality{.batch_count = scores.size()};
  for (const BatchScore& score : scores) quality.samples += score.samples;
  for (std::size_t output = 0; output < ports.size(); ++output) {
    for (const TaskMetric& metric : task_metrics()) add_metric(quality, metric, scores, output, ports[output].name);
  }
  return quality;
}

}  // namespace bitwright
