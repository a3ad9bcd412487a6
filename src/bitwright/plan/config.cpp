#include "bitwright/plan/config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <vector>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"

namespace bitwright {
namespace {

constexpr auto calibrator_names =
    std::to_array<std::string_view>({"minmax", "moving-average", "percentile", "mse", "entropy"});
constexpr auto hardware_names = std::to_array<std::string_view>({"cpu", "x86-vnni", "arm64", "accelerator"});
constexpr auto format_names = std::to_array<std::string_view>({"qdq", "qoperator", "fake-quant"});
constexpr auto effort_names = std::to_array<std::string_view>({"low", "normal", "high"});

}  // namespace

std::string to_string(Calibrator calibrator) {
  return std::string(calibrator_names.at(static_cast<std::size_t>(calibrator)));
}

std::string to_string(Hardware hardware) { return std::string(hardware_names.at(static_cast<std::size_t>(hardware))); }

Hardware parse_hardware(std::string_view name) {
  return static_cast<Hardware>(position_of(name, hardware_names, "kind of hardware"));
}

std::string to_string(Format format) { return std::string(format_names.at(static_cast<std::size_t>(format))); }

Format parse_format(std::string_view name) { return static_cast<Format>(position_of(name, format_names, "format")); }

Calibrator parse_calibrator(std::string_view name) {
  return static_cast<Calibrator>(position_of(name, calibrator_names, "calibrator"));
}

Step parse_step(std::string_view name) { return all_steps.at(position_of(name, names_in(all_steps), "step")).step; }

Effort parse_effort(std::string_view name) {
  return static_cast<Effort>(position_of(name, effort_names, "level of effort"));
}

std::string field_name(Step step) {
  std::string name = to_string(step);
  std::ranges::replace(name, '-', '_');
  return name;
}

Config Config::with(Step which, bool on) const {
  Config config = *this;
  config.steps.at(static_cast<std::size_t>(which)) = on;
  return config;
}

bool Config::takes_any_step(Effort effort) const {
  return std::ranges::any_of(all_steps,
                             [&](const StepInfo& row) { return !row.needs_text && takes(row.step, effort); });
}

Config Config::over(const Config& base) const {
  const auto either = [](const auto& own, const auto& inherited) { return own ? own : inherited; };
  Config merged{either(precision, base.precision),   either(calibrator, base.calibrator),
                either(percentile, base.percentile), either(per_channel, base.per_channel),
                either(symmetric, base.symmetric),   either(reduce_range, base.reduce_range),
                either(input, base.input),           either(output, base.output),
                either(block_size, base.block_size)};
  std::ranges::transform(steps, base.steps, merged.steps.begin(), either);
  return merged;
}

void Config::validate() const {
  if (percentile && !(*percentile > 50 && *percentile <= 100)) {
    fail("percentile is {}; give a percentage above 50 and up to 100, such as 99.99", *percentile);
  }
  if (block_size && !is_block_size(*block_size)) fail("block_size is {}; give 16, 32, 64, 128 or 256", *block_size);
  for (const auto& fixed : {input, output}) {
    if (fixed && !(std::isnormal(fixed->scale) && fixed->scale > 0))
      fail("scale is {}; give a positive number", fixed->scale);
  }
}

std::string to_string(const std::optional<Config>& config) {
  if (!config) return "null";
  if (config->precision && *config == Config{config->precision}) return to_string(*config->precision);
  std::vector<std::string> fields;
  const auto add = [&](std::string_view name, const auto& field) {
    if (!field) return;
    using T = std::decay_t<decltype(*field)>;
    if constexpr (std::is_enum_v<T>) {
      fields.push_back(fmt::format("{}: {}", name, to_string(*field)));
    } else if constexpr (std::is_same_v<T, FixedEncoding>) {
      fields.push_back(fmt::format("{}: {{scale: {}, zero_point: {}}}", name, field->scale, field->zero_point));
    } else {
      fields.push_back(fmt::format("{}: {}", name, *field));
    }
  };
  add("precision", config->precision);
  add("calibrator", config->calibrator);
  add("percentile", config->percentile);
  add("per_channel", config->per_channel);
  add("symmetric", config->symmetric);
  add("reduce_range", config->reduce_range);
  add("input", config->input);
  add("output", config->output);
  add("block_size", config->block_size);
  for (const StepInfo& row : all_steps) add(field_name(row.step), config->step(row.step));
  return fmt::format("{{{}}}", fmt::join(fields, ", "));
}

}  // namespace bitwright
