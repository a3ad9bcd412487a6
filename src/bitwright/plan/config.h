/// How one layer is to be quantized.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "bitwright/plan/precision.h"
#include "bitwright/plan/step.h"

namespace bitwright {

enum class Calibrator : std::uint8_t { minmax, moving_average, percentile, mse, entropy };

/// Float operators between QuantizeLinear and DequantizeLinear; integer ones such as QLinearConv; or float operators
/// and float weights, with one node for each pair of those two.
enum class Format : std::uint8_t { qdq, qoperator, fake_quant };

/// What a target runs on: any CPU, an x86 whose 8-bit products do not saturate, a 64-bit Arm, or something else.
enum class Hardware : std::uint8_t { cpu, x86_vnni, arm64, accelerator };

/// As users spell them: "moving-average". Parsing throws `Error` listing the choices.
std::string to_string(Calibrator calibrator);
std::string to_string(Format format);
std::string to_string(Hardware hardware);
Hardware parse_hardware(std::string_view name);
Format parse_format(std::string_view name);
Calibrator parse_calibrator(std::string_view name);

/// How static kernels are written. It changes no result beyond rounding.
struct Notation {
  Format format = Format::qdq;
  /// Q and DQ are ONNX Runtime's own, as they must be for 16 bits before opset 21.
  bool contrib_qdq = false;
  /// Each reader of an activation gets a Q and a DQ of its own.
  bool dedicated_pairs = false;
  /// Weights stay floats, with a Q before their DQ.
  bool float_weights = false;
  /// Each attention is one node of ONNX Runtime's own.
  bool fused_attention = false;
};

constexpr int default_block_size = 32;

/// Those that the runtime's block kernels take.
constexpr bool is_block_size(int size) { return size >= 16 && size <= 256 && (size & (size - 1)) == 0; }

/// A fixed observer: parameters that the user gives.
struct FixedEncoding {
  float scale = 1;
  std::int32_t zero_point = 0;
  bool operator==(const FixedEncoding&) const = default;
};

/// What is left unset comes from the global config, and then from the target.
struct Config {
  std::optional<Precision> precision;
  std::optional<Calibrator> calibrator;
  /// For the percentile calibrator: the share of values, in percent, below the top of the range and above its bottom.
  std::optional<double> percentile;
  /// One weight scale per output channel.
  std::optional<bool> per_channel;
  /// These two are about activations.
  std::optional<bool> symmetric;
  std::optional<bool> reduce_range;
  std::optional<FixedEncoding> input;
  std::optional<FixedEncoding> output;
  /// For weights in blocks: how many neighbouring weights share a scale.
  std::optional<int> block_size;
  /// One switch for each step. The effort decides those that are not set.
  std::array<std::optional<bool>, all_steps.size()> steps;

  static Config in_float() { return {Precision::float32}; }
  Precision precision_or_float() const { return precision.value_or(Precision::float32); }

  std::optional<bool> step(Step which) const { return steps.at(static_cast<std::size_t>(which)); }
  [[nodiscard]] Config with(Step which, bool on = true) const;
  bool takes(Step which, Effort effort) const { return step(which).value_or(effort >= info(which).least_effort); }
  bool takes_any_step(Effort effort) const;

  /// This config, with its gaps filled from `base`.
  [[nodiscard]] Config over(const Config& base) const;
  /// Throws `Error` naming a field whose value is impossible.
  void validate() const;
  bool operator==(const Config&) const = default;
};

/// As in a config file: "w8a8", or "{precision: w8a8, calibrator: mse}"; "null" for none.
std::string to_string(const std::optional<Config>& config);

}  // namespace bitwright
