/// The table of precisions. Other code asks it what a precision is like, and seldom names one.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace bitwright {

enum class Precision : std::uint8_t { w8a8, w8a16, w4a8, w8a8_fp8, w8_dynamic, w8, w8_blocks, w4, w2, fp16, float32 };

struct NumberFormat {
  int bits = 8;
  /// An integer has none.
  int exponent_bits = 0;

  static constexpr NumberFormat ieee_float(int bits) { return {bits, bits == 16 ? 5 : 8}; }
  bool is_float() const { return exponent_bits > 0; }
  /// Returns its weight in bit-ops, where a float counts √1.5 times.
  double cost() const;
  auto operator<=>(const NumberFormat&) const = default;
};

/// Where the ranges of activations come from. With none, activations stay floats.
enum class Ranges : std::uint8_t { none, calibrated, dynamic };

struct PrecisionInfo {
  Precision precision;
  std::string_view name;
  NumberFormat weights;
  NumberFormat activations;
  Ranges ranges;
  /// Weights have a scale for each block of neighbours, and not for each tensor or channel.
  bool has_blocks;
  /// The runtime may widen the weights when it loads them, and then uses the kernels of this precision.
  Precision runs_as;
  /// The nodes, names and small constants that write one layer take about this many bytes.
  double overhead_bytes;
};

inline constexpr auto all_precisions = [] {
  using enum Precision;
  constexpr NumberFormat single = NumberFormat::ieee_float(32);
  return std::to_array<PrecisionInfo>({
      {w8a8, "w8a8", {8}, {8}, Ranges::calibrated, false, w8a8, 420},
      {w8a16, "w8a16", {8}, {16}, Ranges::calibrated, false, w8a16, 420},
      {w4a8, "w4a8", {4}, {8}, Ranges::calibrated, false, w8a8, 420},
      {w8a8_fp8, "w8a8-fp8", {8, 4}, {8, 4}, Ranges::calibrated, false, w8a8_fp8, 420},
      {w8_dynamic, "w8-dynamic", {8}, {8}, Ranges::dynamic, false, w8_dynamic, 330},
      {w8, "w8", {8}, single, Ranges::none, false, float32, 130},
      {w8_blocks, "w8-blocks", {8}, single, Ranges::none, true, w8_blocks, 170},
      {w4, "w4", {4}, single, Ranges::none, true, w4, 190},
      {w2, "w2", {2}, single, Ranges::none, true, w2, 190},
      {fp16, "fp16", NumberFormat::ieee_float(16), single, Ranges::none, false, float32, 55},
      {float32, "float", single, single, Ranges::none, false, float32, 0},
  });
}();

constexpr const PrecisionInfo& info(Precision precision) {
  return all_precisions.at(static_cast<std::size_t>(precision));
}

inline bool is_quantized(Precision precision) { return precision != Precision::float32; }
inline bool is_static(Precision precision) { return info(precision).ranges == Ranges::calibrated; }
inline bool is_dynamic(Precision precision) { return info(precision).ranges == Ranges::dynamic; }
inline bool computes_in_integers(Precision precision) { return info(precision).ranges != Ranges::none; }
inline bool has_blocks(Precision precision) { return info(precision).has_blocks; }
inline bool runs_as_float(Precision precision) { return !is_quantized(info(precision).runs_as); }
inline bool has_integer_weights(Precision precision) { return !info(precision).weights.is_float(); }
/// Returns true if the weights are only stored smaller, and are floats again once the model is loaded.
inline bool is_storage_only(Precision precision) { return is_quantized(precision) && runs_as_float(precision); }
/// Returns true if activations are 8-bit integers with calibrated ranges.
inline bool is_narrow(Precision precision) {
  return is_static(precision) && info(precision).activations == NumberFormat{8};
}
inline bool is_float8(Precision precision) { return is_static(precision) && info(precision).activations.is_float(); }

std::string to_string(Precision precision);
/// Throws `Error` listing the choices.
Precision parse_precision(std::string_view name);
/// Returns the precision that has these formats, or float if there is none.
Precision precision_with(NumberFormat weights, NumberFormat activations = NumberFormat::ieee_float(32),
                         Ranges ranges = Ranges::none);

/// The formats of a kernel's operands, as AIMET and hardware vendors list them. They are ordered by activation first.
struct Widths {
  NumberFormat activation;
  /// If it is empty, weights stay as they are.
  std::optional<NumberFormat> weight;

  /// Returns true if the two agree wherever both have a format.
  bool fits(const Widths& other) const;
  auto operator<=>(const Widths&) const = default;
};

/// Returns "A16W8", "A16" if there is no weight, or "A16fW16f" for floats.
std::string to_string(const Widths& widths);
/// Reads that form, or the name of a precision. Throws `Error` for anything else.
Widths parse_widths(std::string_view text);
inline Widths widths_of(Precision precision) { return {info(precision).activations, info(precision).weights}; }
/// Returns float if Bitwright writes no such kernel. A weight that is left out counts as the usual one.
Precision precision_of(const Widths& widths);

}  // namespace bitwright
