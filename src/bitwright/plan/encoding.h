/// How real numbers map to integers: x ≈ scale · (code − zero point).
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "bitwright/core/elem_type.h"

namespace bitwright {

struct Range {
  float min = 0;
  float max = 0;

  Range united(const Range& other) const;
  bool operator==(const Range&) const = default;
};

/// The codes in use, ends included.
struct CodeRange {
  std::int32_t min = 0;
  std::int32_t max = 0;
  bool operator==(const CodeRange&) const = default;
};

/// All the codes of an integer type of up to 32 bits, or of an 8-bit float.
CodeRange codes_of(ElemType type);

/// "uint8", "int8", "uint16" or "int16". Throws `Error` for anything else.
ElemType parse_code_type(std::string_view name);

/// How a symmetric scale follows from a range.
enum class Scaling : std::uint8_t {
  /// The largest magnitude is half of the codes away from zero.
  balanced,
  /// Each end reaches its own last code: max(high / 127, -low / 128) for int8.
  full,
  /// 2^-n, where n is the bits that the sign and the largest magnitude leave: 5 for 3 in int8, and 8 for 0.3.
  power_of_two,
};

std::string to_string(Scaling scaling);
Scaling parse_scaling(std::string_view name);

struct Scheme {
  ElemType type = ElemType::uint8;
  bool symmetric = false;
  /// Halves the range of codes.
  bool reduce_range = false;
  /// In place of the type's whole range. It must contain 0.
  std::optional<CodeRange> custom_codes;
  /// A narrower range of real values is widened to this.
  float least_range = 0;
  Scaling scaling = Scaling::balanced;
  /// Although it is symmetric, a range with no negative values gets all the codes.
  bool unsigned_if_positive = false;

  /// Throws `Error` for a combination that cannot be.
  CodeRange codes() const;
};

struct Encoding {
  ElemType type = ElemType::uint8;
  CodeRange codes;
  /// One, or one per channel along `axis`.
  std::vector<float> scales;
  std::int32_t zero_point = 0;
  std::optional<int> axis;
  /// One per scale, in place of `zero_point`, where they differ.
  std::vector<std::int32_t> zero_points;
  /// For a matrix, if not 0: each channel has one scale for each run of this many weights.
  int block = 0;

  /// It is true of two bits too.
  bool has_four_bits() const { return codes.max - codes.min < 16; }
  /// Returns the bits that a code in a block takes.
  int block_bits() const { return codes.max < 4 ? 2 : codes.max < 16 ? 4 : 8; }

  std::int32_t zero(std::size_t channel) const { return zero_points.empty() ? zero_point : zero_points[channel]; }
  /// What the first and the last code stand for.
  Range range(std::size_t channel = 0) const {
    return {dequantize(codes.min, channel), dequantize(codes.max, channel)};
  }
  /// Rounds half to even, and saturates.
  std::int32_t quantize(float value, std::size_t channel = 0) const;
  float dequantize(std::int32_t code, std::size_t channel = 0) const;
  bool operator==(const Encoding&) const = default;
};

/// Weights, unless a target or a rule says otherwise.
constexpr Scheme signed_weights{.type = ElemType::int8, .symmetric = true};
constexpr Scheme float8_scheme{.type = ElemType::float8, .symmetric = true};
/// Static kernels with 4-bit weights use these.
constexpr Scheme four_bit_weights{.type = ElemType::int8, .symmetric = true, .custom_codes = CodeRange{-8, 7}};

/// No scale chosen from a range is smaller.
constexpr float least_scale = 0x1p-23F;

bool is_power_of_two(float scale);

/// The encoding that covers `observed` and zero. If nothing was observed: scale 1 and zero point 0.
Encoding choose_encoding(const std::optional<Range>& observed, const Scheme& scheme);

/// Returns the encoding with its codes moved to `type`, which stand for the same values, if the two are integers of one
/// width. Otherwise it stays as it is.
Encoding with_signedness_of(Encoding encoding, ElemType type);

/// What the scheme holds against the encoding, as in "is int8, not uint8"; nothing if it could be the scheme's own.
std::optional<std::string> nonconformity(const Encoding& encoding, const Scheme& scheme);

/// A factor as integer hardware applies it: multiplier / 2^shift.
struct Rescale {
  std::int32_t multiplier = 1;
  int shift = 0;

  /// The nearest with a multiplier of at most that many bits, and the least shift.
  static Rescale nearest(double factor, int bits);
  bool operator==(const Rescale&) const = default;
};

}  // namespace bitwright
