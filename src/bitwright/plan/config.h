/// How one layer is to be quantized.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace bitwright {

enum class Precision : std::uint8_t { w8a8, w8a16, w4a8, w8_dynamic, w8, w4, fp16, float32 };
enum class Calibrator : std::uint8_t { minmax, moving_average, percentile, mse, entropy };

/// As users spell them: "w8-dynamic", "float", "moving-average". Parsing throws `Error` listing the choices.
std::string to_string(Precision precision);
std::string to_string(Calibrator calibrator);
Precision parse_precision(std::string_view name);
Calibrator parse_calibrator(std::string_view name);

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

  /// This config, with its gaps filled from `base`.
  [[nodiscard]] Config over(const Config& base) const;
  /// Throws `Error` naming a field whose value is impossible.
  void validate() const;
  bool operator==(const Config&) const = default;
};

/// As in a config file: "w8a8", or "{precision: w8a8, calibrator: mse}"; "null" for none.
std::string to_string(const std::optional<Config>& config);

}  // namespace bitwright
