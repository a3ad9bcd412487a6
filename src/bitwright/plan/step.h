/// The table of the steps that win accuracy back, their options, and what came of them; see docs/refining.md.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace bitwright {

/// `refine/refine.cpp` has the order in which they are tried.
enum class Step : std::uint8_t {
  clipping,
  rounding,
  equalization,
  rescaling,
  smoothing,
  sparing,
  bias_correction,
  narrowing,
  attention,
  propagation,
  rotation,
};

/// `low` is calibration alone, `normal` adds the cheap steps, and `high` takes all steps on more samples.
enum class Effort : std::uint8_t { low, normal, high };

struct StepInfo {
  Step step;
  /// Options, configs and JSON use this name.
  std::string_view name;
  /// The literature uses this one.
  std::string_view method;
  Effort least_effort = Effort::normal;
  /// Only a language model that is quantized on text has this step.
  bool needs_text = false;
};

inline constexpr auto all_steps = std::to_array<StepInfo>({
    {Step::clipping, "clipping", "weight clipping by MSE"},
    {Step::rounding, "rounding", "GPTQ"},
    {Step::equalization, "equalization", "cross-layer equalization"},
    {Step::rescaling, "rescaling", "activation equalization"},
    {Step::smoothing, "smoothing", "SmoothQuant, or AWQ for 4 bits"},
    {Step::sparing, "sparing", "float fallback", Effort::high},
    {Step::bias_correction, "bias-correction", "bias correction"},
    {Step::narrowing, "narrowing", "4-bit embeddings", Effort::high},
    {Step::attention, "attention", "fused attention", Effort::high},
    {Step::propagation, "propagation", "GPTAQ and Qronos", Effort::high},
    {Step::rotation, "rotation", "QuaRot", Effort::normal, true},
});

constexpr const StepInfo& info(Step step) { return all_steps.at(static_cast<std::size_t>(step)); }
inline std::string to_string(Step step) { return std::string(info(step).name); }
/// Returns the step's field in a config, as in "bias_correction".
std::string field_name(Step step);
/// These throw `Error` listing the choices.
Step parse_step(std::string_view name);
Effort parse_effort(std::string_view name);

struct RefineOptions {
  /// It decides the steps that no config switches on or off.
  Effort effort = Effort::normal;
  /// The Hessians that one pass over the samples gathers may take this many bytes.
  std::uint64_t memory_budget = std::uint64_t{1} << 30;
};

/// Each step that had something to work on is tried, and has a report.
struct StepReport {
  Step step = Step::rounding;
  bool kept = false;
  /// The gain is on held-out samples, over the steps that were kept before it.
  double gain_db = 0;
  /// It changed this many layers.
  std::size_t layers = 0;
  /// This form of it did best.
  std::size_t variant = 0;
};

}  // namespace bitwright
