#include "bitwright/search/stored_figures.h"

#include <algorithm>
#include <cmath>

template <class T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(json& stored, const std::optional<T>& value) { stored = value ? json(*value) : json(); }
  static void from_json(const json& stored, std::optional<T>& value) {
    value = stored.is_null() ? std::nullopt : std::optional(stored.get<T>());
  }
};

/// These two are stored by name.
template <>
struct nlohmann::adl_serializer<bitwright::Precision> {
  static void to_json(json& stored, bitwright::Precision precision) { stored = bitwright::to_string(precision); }
  static void from_json(const json& stored, bitwright::Precision& to) {
    to = bitwright::parse_precision(stored.get<std::string>());
  }
};

template <>
struct nlohmann::adl_serializer<bitwright::Step> {
  static void to_json(json& stored, bitwright::Step step) { stored = bitwright::to_string(step); }
  static void from_json(const json& stored, bitwright::Step& step) {
    step = bitwright::parse_step(stored.get<std::string>());
  }
};

namespace bitwright {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Scatter, standard_error, quantile, parts)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MetricValue, position, metric, value, interval, standard_error)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Quality, metrics, sqnr_db, agreement, accuracy, float_accuracy, drop, samples)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StepReport, step, kept, gain_db, layers, variant)

namespace {

/// Version 1 had a field for each of its metrics, and no intervals. It counted only the outputs that hold floats, which
/// is what `restore_names` is told by a position that is counted down from the largest.
nlohmann::json migrated_quality(nlohmann::json old) {
  std::vector<MetricValue> metrics;
  for (std::size_t position = SIZE_MAX; const nlohmann::json& output : old.at("outputs")) {
    const double reach_db = normal_quantile * output.at("error_db").get<double>();
    for (const char* name : {"sqnr_db", "cosine"}) {
      const TaskMetric::Scale& scale = metric_named(name).scale;
      const auto shifted = [&](double db) { return scale.value(scale.loss(output.at(name)) * std::pow(10, -db / 10)); };
      metrics.push_back({.metric = name,
                         .value = output.at(name),
                         .interval = Interval{shifted(-reach_db), shifted(reach_db)},
                         .position = position});
    }
    --position;
  }
  if (!old.at("agreement").is_null())
    metrics.push_back(
        {.metric = "agreement", .value = old.at("agreement"), .standard_error = old.at("agreement_error")});
  old["metrics"] = metrics;
  old["drop"] = Scatter{old.at("drop_error"), normal_quantile, old.at("batch_count")};
  return old;
}

}  // namespace

void to_json(nlohmann::json& stored, const Figures& figures) {
  Quality quality = figures.quality;
  // JSON has neither infinities nor NaN.
  if (quality.sqnr_db) quality.sqnr_db = finite_db(*quality.sqnr_db);
  stored = {{"ranking_db", quality.ranking_db}, {"layers", figures.layers},
            {"steps", figures.steps},           {"quality", quality},
            {"speedup", figures.speedup},       {"bytes", figures.bytes},
            {"bit_ops", figures.bit_ops},       {"memory", figures.memory},
            {"failure", figures.failure},       {"seconds_to_build", figures.seconds_to_build}};
  if (quality.batching) stored["batching"] = *quality.batching;
}

void from_json(const nlohmann::json& stored, Figures& figures) {
  const nlohmann::json& quality = stored.at("quality");
  figures = {stored.at("layers").get<Census>(),
             stored.at("steps"),
             (quality.contains("metrics") ? quality : migrated_quality(quality)).get<Quality>(),
             stored.at("speedup").get<std::optional<double>>(),
             stored.at("bytes"),
             stored.at("bit_ops"),
             stored.value("memory", std::uint64_t{0}),
             stored.at("failure"),
             stored.at("seconds_to_build")};
  figures.quality.ranking_db = stored.value("ranking_db", 0.0);
  if (stored.contains("batching")) stored.at("batching").get_to(figures.quality.batching.emplace());
}

void restore_names(Quality& quality, const Tasks& tasks) {
  std::vector<std::size_t> floats;
  for (std::size_t position = 0; position < tasks.outputs.size(); ++position) {
    if (tasks.outputs[position].compares_values) floats.push_back(position);
  }
  for (MetricValue& own : quality.metrics) {
    if (SIZE_MAX - own.position < floats.size()) own.position = floats[SIZE_MAX - own.position];
    const OutputTask& task = tasks.outputs.at(std::min(own.position, tasks.outputs.size() - 1));
    own.output = task.output;
    own.task = task.kind;
  }
}

}  // namespace bitwright
