#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "bitwright/core/text.h"
#include "bitwright/report/numeric.h"
#include "bitwright/report/table.h"
#include "bitwright/report/terminal.h"

namespace bitwright {
namespace {

constexpr std::size_t most_rows = 10;

std::string sqnr_text(const std::optional<ErrorSums>& error) { return error ? decibels(error->sqnr_db()) : ""; }

std::string worst_layers_text(const CompareResult& result) {
  using enum Track::Kind;
  // A language model runs as a whole, and its layers are compared by their weights alone.
  const bool has_samples = result.verdict.quality.has_value();
  const bool has_run = has_samples && result.verdict.generations.empty();
  const Track::Kind key = has_run ? local_output : weight;
  std::vector<const LayerComparison*> layers;
  for (const LayerComparison& layer : result.layers) {
    if (layer.error(key)) layers.push_back(&layer);
  }
  const std::string matched = counted(result.layers.size(), "layer");
  if (layers.empty())
    return fmt::format("Matched {}, and none has {} to compare\n", matched, has_run ? "outputs" : "weights");
  std::ranges::stable_sort(
      layers, {}, [&](const LayerComparison* layer) { return layer->error(key).value_or(ErrorSums{}).sqnr_db(); });
  std::vector<Row> rows{{"name", "op", "precision", "weights", has_run ? "local" : "", has_run ? "accumulated" : ""}};
  for (const LayerComparison* layer : layers | std::views::take(most_rows)) {
    const auto precision = layer->precision;
    rows.push_back({layer->a.name, layer->a.op, precision ? to_string(*precision) : "", sqnr_text(layer->error(weight)),
                    sqnr_text(layer->error(local_output)), sqnr_text(layer->error(node_output))});
  }
  return table(fmt::format("The worst of {} by {} error{}", matched, has_run ? "local" : "weight",
                           has_samples ? "" : "; --data compares activations too"),
               rows);
}

std::string gain_text(const Remedy& remedy) {
  return std::isinf(remedy.gain_db) && remedy.gain_db > 0 ? "exact" : fmt::format("{:+.1f} dB", remedy.gain_db);
}

std::string speed_text(const Remedy& remedy) {
  return remedy.speed ? fmt::format("{:.2f}x the speed", *remedy.speed) : "";
}

std::string finding_text(const Finding& finding) {
  std::vector<Row> rows{{finding.evidence}};
  for (const Remedy& remedy : finding.remedies)
    rows.push_back({fmt::format("{:>9}  {}{}{}", gain_text(remedy), speed_text(remedy), remedy.speed ? "  " : "",
                                config_line(remedy))});
  return table(fmt::format("'{}': {}, which alone leaves the output {}", finding.name, to_string(finding.cause),
                           decibels(finding.output_sqnr_db)),
               rows);
}

std::string cure_text(const Diagnosis& diagnosis) {
  constexpr std::size_t most_lines = 25;
  if (!diagnosis.baseline) return "";
  const std::string samples = counted(diagnosis.remedy_samples, "sample");
  if (!diagnosis.cure) return fmt::format("On {}, no remedy beats the model that you have\n", samples);
  const Remedy& cure = *diagnosis.cure;
  std::vector<Row> rows;
  for (const std::string& line : split(to_string(cure.rules), '\n')) {
    if (!line.empty()) rows.push_back({line});
  }
  if (rows.size() > most_lines) {
    rows.resize(most_lines);
    rows.back() = {"(--save-cure, --json and --report have the rest)"};
  }
  return table(fmt::format("Cure: on {}, this config gives {}{}{}", samples, gain_text(cure), cure.speed ? " at " : "",
                           speed_text(cure)),
               rows) +
         table("Save it, as --save-cure does, and run", {{diagnosis.cure_command}});
}

std::string worst_samples_text(const Diagnosis& diagnosis) {
  std::vector<Row> rows;
  for (const WorstSample& sample : diagnosis.worst_samples | std::views::take(3))
    rows.push_back({decibels(sample.sqnr_db), percent(sample.share) + " of the noise",
                    fmt::format("batch {}", sample.index), sample.source});
  return table(diagnosis.noisy_batches
                   ? fmt::format("Worst samples: most of the noise is in {} of the batches", *diagnosis.noisy_batches)
                   : "Worst samples",
               rows);
}

std::string diagnosis_text(const Diagnosis& diagnosis) {
  std::vector<std::string> parts = transformed(diagnosis.findings, finding_text);
  parts.push_back(cure_text(diagnosis));
  parts.push_back(worst_samples_text(diagnosis));
  return paragraphs(parts);
}

Row candidates_row(const ShadowLayer& layer) {
  Row row{layer.origin.name, layer.origin.op};
  for (std::size_t slot = 0; slot < layer.candidates.size(); ++slot) {
    const auto& candidate = layer.candidates[slot];
    const auto mean = candidate ? candidate->mean() : std::nullopt;
    row.push_back(mean ? decibels(*mean) + (layer.best() == slot + 1 ? " *" : "") : "");
  }
  return row;
}

double lowest_mean(const ShadowLayer& layer) {
  double lowest = std::numeric_limits<double>::infinity();
  for (const auto& candidate : layer.candidates) {
    if (candidate) lowest = std::fmin(lowest, candidate->mean().value_or(lowest));
  }
  return lowest;
}

Row slot_row(const ShadowResult& result, std::size_t slot) {
  std::vector<std::string> configs;
  for (const ShadowLayer& layer : result.layers) {
    const auto& candidate = layer.candidates[slot];
    if (candidate && std::ranges::count(configs, to_string(candidate->config)) == 0)
      configs.push_back(to_string(candidate->config));
  }
  return {
      std::to_string(slot + 1),
      fmt::format("best for {}", std::ranges::count(result.layers, slot + 1, &ShadowLayer::best)),
      fmt::format("{}{}", fmt::join(configs | std::views::take(3), " or "), configs.size() > 3 ? ", or others" : "")};
}

}  // namespace

std::string config_line(const Remedy& remedy) {
  std::vector<std::string> lines = split(to_string(remedy.rules), '\n');
  std::erase_if(lines, [](const std::string& line) { return !line.starts_with("  "); });
  for (std::string& line : lines) line.erase(0, 2);
  return lines.empty() ? "" : fmt::format("names: {{{}}}", fmt::join(lines, ", "));
}

std::string to_text(const CompareResult& result, bool with_verdict) {
  return paragraphs({with_verdict && result.verdict.quality ? to_text(result.verdict) : "", worst_layers_text(result),
                     result.diagnosis ? diagnosis_text(*result.diagnosis) : ""});
}

std::string to_text(const ShadowResult& result) {
  std::vector<Row> slots;
  std::vector<Row> rows{{"name", "op"}};
  for (std::size_t slot = 0; slot < result.slots; ++slot) {
    slots.push_back(slot_row(result, slot));
    rows[0].push_back(std::to_string(slot + 1));
  }
  auto layers = transformed(result.layers, [](const ShadowLayer& layer) { return &layer; });
  const bool is_cut = layers.size() > 2 * most_rows;
  if (is_cut) std::ranges::stable_sort(layers, {}, [](const ShadowLayer* layer) { return lowest_mean(*layer); });
  for (const ShadowLayer* layer : layers | std::views::take(2 * most_rows)) rows.push_back(candidates_row(*layer));
  return paragraphs({table("Candidates", slots),
                     table(fmt::format("Mean SQNR of {}{} on {}; * is the best", is_cut ? "the worst of " : "",
                                       counted(layers.size(), "layer"), counted(result.samples, "sample")),
                           rows)});
}

}  // namespace bitwright
