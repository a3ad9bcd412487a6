#include "bitwright/report/json_parts.h"
#include "bitwright/report/numeric.h"

namespace bitwright {
namespace {

using namespace json_parts;

/// Four digits are all that a plot shows.
double short_number(double value) {
  if (!std::isnormal(value)) return 0;
  const double scale = std::pow(10, 3 - std::floor(std::log10(std::abs(value))));
  return std::round(value * scale) / scale;
}

Json range_json(const Range& range) { return {short_number(range.min), short_number(range.max)}; }

Json origin_json(const Origin& origin) {
  return {{"name", origin.name},
          {"op", or_null(origin.op)},
          {"path", origin.paths.empty() ? Json() : Json(origin.paths[0])}};
}

Json metrics_json(const std::optional<ErrorSums>& error, const std::string& prefix) {
  return {{prefix + "sqnr_db", error ? decibels(error->sqnr_db()) : Json()},
          {prefix + "cosine", error ? Json(error->cosine()) : Json()},
          {prefix + "normalized_l2", error ? Json(std::min(error->normalized_l2(), 1e15)) : Json()}};
}

Json track_json(const Track& track) {
  Json json{{"kind", to_string(track.kind)},
            {"index_of_arg", track.index_of_arg},
            {"index_within_arg", track.index_within_arg},
            {"producer_a", origin_json(track.producer_a)},
            {"producer_b", origin_json(track.producer_b)},
            {"metrics", track.metrics}};
  json.update(metrics_json(track.error, ""));
  return json;
}

Json layer_json(const LayerComparison& layer, bool with_tracks) {
  Json json = origin_json(layer.a);
  json["b"] = origin_json(layer.b);
  json["precision"] = text_or_null(layer.precision);
  json.update(metrics_json(layer.error(Track::Kind::weight), "weight_"));
  json.update(metrics_json(layer.error(Track::Kind::node_output), ""));
  json.update(metrics_json(layer.error(Track::Kind::local_output), "local_"));
  json["notice"] = or_null(layer.notice);
  if (with_tracks) json["tracks"] = list_of(layer.tracks, track_json);
  return json;
}

Json remedy_json(const Remedy& remedy) {
  return {{"config", or_null(config_line(remedy))},
          {"sqnr_db", decibels(remedy.sqnr_db)},
          {"gain_db", decibels(remedy.gain_db)},
          {"speed", or_null(remedy.speed)}};
}

Json distribution_json(const Distribution& distribution) {
  return {{"range", range_json(distribution.range)},
          {"counts", list_of(distribution.counts, [](double count) { return std::llround(count); })},
          {"channels", list_of(distribution.channels, range_json)},
          {"covered", distribution.covered ? range_json(*distribution.covered) : Json()}};
}

Json times_json(const std::map<std::string, KernelTime>& times) {
  return list_of(times, [](const auto& entry) {
    return Json{{"kernel", entry.first}, {"calls", entry.second.calls}, {"ms", 1000 * entry.second.seconds}};
  });
}

Json candidate_json(const std::optional<ShadowCandidate>& candidate) {
  if (!candidate) return {};
  return {{"config", to_string(candidate->config)},
          {"precision", text_or_null(candidate->precision)},
          {"sqnr_db", decibels(candidate->mean())}};
}

}  // namespace

Json json_parts::diagnosis_json(const Diagnosis& diagnosis) {
  const auto finding_json = [](const Finding& finding) {
    return Json{{"name", finding.name},
                {"op", finding.op},
                {"layer", finding.layer},
                {"output_sqnr_db", decibels(finding.output_sqnr_db)},
                {"cause", to_string(finding.cause)},
                {"evidence", finding.evidence},
                {"remedies", list_of(finding.remedies, remedy_json)}};
  };
  const auto sample_json = [](const WorstSample& sample) {
    return Json{{"index", sample.index},
                {"source", sample.source},
                {"sqnr_db", decibels(sample.sqnr_db)},
                {"share", sample.share}};
  };
  const auto& cure = diagnosis.cure;
  return {{"findings", list_of(diagnosis.findings, finding_json)},
          {"config", text_or_null(diagnosis.config)},
          {"baseline", diagnosis.baseline ? remedy_json(*diagnosis.baseline) : Json()},
          {"cure", cure ? Json(to_string(cure->rules)) : Json()},
          {"cure_gain_db", cure ? decibels(cure->gain_db) : Json()},
          {"cure_speed", cure ? or_null(cure->speed) : Json()},
          {"cure_command", cure ? Json(diagnosis.cure_command) : Json()},
          {"remedy_samples", diagnosis.remedy_samples},
          {"worst_samples", list_of(diagnosis.worst_samples, sample_json)},
          {"noisy_batches", or_null(diagnosis.noisy_batches)}};
}

std::string to_json(const CompareResult& result, bool for_page) {
  Json json{
      {"a", result.a},
      {"b", result.b},
      {"verdict", verdict_json(result.verdict)},
      {"layers", list_of(result.layers, [&](const LayerComparison& layer) { return layer_json(layer, !for_page); })},
      {"unmatched_a", list_of(result.unmatched_a, origin_json)},
      {"unmatched_b", list_of(result.unmatched_b, origin_json)},
      {"diagnosis", result.diagnosis ? diagnosis_json(*result.diagnosis) : Json()},
      {"times_a", times_json(result.times_a)},
      {"times_b", times_json(result.times_b)},
      {"warnings", result.warnings}};
  if (!for_page) return document(json);
  if (result.diagnosis) json["distributions"] = list_of(result.diagnosis->distributions, distribution_json);
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string to_json(const ShadowResult& result) {
  const auto shadow_json = [](const ShadowLayer& layer) {
    Json json = origin_json(layer.origin);
    json.update({{"candidates", list_of(layer.candidates, candidate_json)}, {"best", or_null(layer.best())}});
    return json;
  };
  return document({{"target", result.target},
                   {"slots", result.slots},
                   {"samples", result.samples},
                   {"layers", list_of(result.layers, shadow_json)},
                   {"config", to_string(result.winners)},
                   {"warnings", result.warnings}});
}

}  // namespace bitwright
