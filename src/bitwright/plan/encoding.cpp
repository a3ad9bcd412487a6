#include "bitwright/plan/encoding.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "bitwright/core/error.h"
#include "bitwright/plan/float8.h"

namespace bitwright {
namespace {

bool is_signed(ElemType type) {
  return type == ElemType::int8 || type == ElemType::int16 || type == ElemType::int32 || type == ElemType::float8;
}

std::int32_t saturate(double code, const CodeRange& codes) {
  return static_cast<std::int32_t>(std::clamp<double>(code, codes.min, codes.max));
}

constexpr auto scaling_names = std::to_array<std::string_view>({"balanced", "full", "power-of-two"});

float symmetric_scale(const Range& range, const CodeRange& codes, Scaling scaling) {
  const float largest = std::max(-range.min, range.max);
  const float reach = (static_cast<float>(codes.max) - static_cast<float>(codes.min)) / 2;
  switch (scaling) {
    case Scaling::balanced: return largest / reach;
    case Scaling::full: return std::max(range.max / std::floor(reach), -range.min / std::ceil(reach));
    default: return std::ldexp(1.0F, std::ilogb(std::max(largest, least_scale)) - std::ilogb(reach));
  }
}

}  // namespace

std::string to_string(Scaling scaling) { return std::string(scaling_names.at(static_cast<std::size_t>(scaling))); }

Scaling parse_scaling(std::string_view name) {
  const auto* found = std::ranges::find(scaling_names, name);
  if (found == scaling_names.end()) fail("'{}' is not a scaling; use balanced, full or power-of-two", name);
  return static_cast<Scaling>(found - scaling_names.begin());
}

Range Range::united(const Range& other) const { return {std::min(min, other.min), std::max(max, other.max)}; }

CodeRange codes_of(ElemType type) {
  if (type == ElemType::float8) return {-last_float8_code, last_float8_code};
  if (!is_signed(type) && type != ElemType::uint8 && type != ElemType::uint16)
    fail("{} cannot hold codes", to_string(type));
  const std::int64_t count = std::int64_t{1} << bit_width(type);
  const std::int64_t least = is_signed(type) ? -count / 2 : 0;
  return {static_cast<std::int32_t>(least), static_cast<std::int32_t>(least + count - 1)};
}

ElemType parse_code_type(std::string_view name) {
  for (const ElemType type : {ElemType::uint8, ElemType::int8, ElemType::uint16, ElemType::int16}) {
    if (name == to_string(type)) return type;
  }
  fail("'{}' cannot hold codes; give uint8, int8, uint16 or int16", name);
}

CodeRange Scheme::codes() const {
  if (type == ElemType::float8) return codes_of(type);
  if (symmetric && reduce_range && !is_signed(type)) {
    fail("symmetric {} cannot have reduce_range; turn one of the two off", to_string(type));
  }
  if (reduce_range && bit_width(type) > 8) fail("{} cannot have reduce_range; turn it off", to_string(type));
  const CodeRange whole = codes_of(type);
  const CodeRange range = custom_codes.value_or(whole);
  const CodeRange used = reduce_range ? CodeRange{range.min >> 1, range.max >> 1} : range;
  if (range.min > 0 || range.max < 0 || used.min >= used.max || range.min < whole.min || range.max > whole.max) {
    fail("the codes [{}, {}] must rise, contain 0 and fit {}", range.min, range.max, to_string(type));
  }
  return used;
}

std::int32_t Encoding::quantize(float value, std::size_t channel) const {
  if (type == ElemType::float8) return nearest_float8_code(value / scales[channel]);
  return saturate(static_cast<double>(std::nearbyint(value / scales[channel])) + zero(channel), codes);
}

float Encoding::dequantize(std::int32_t code, std::size_t channel) const {
  if (type == ElemType::float8) return scales[channel] * value_of_float8_code(code);
  return scales[channel] * static_cast<float>(code - zero(channel));
}

bool is_power_of_two(float scale) { return scale == std::ldexp(1.0F, std::ilogb(scale)); }

Encoding choose_encoding(const std::optional<Range>& observed, const Scheme& scheme) {
  Encoding encoding{scheme.type, scheme.codes(), {1}};
  if (!observed) return encoding;
  const float low = observed->united({}).min;
  const float high = std::max(observed->united({}).max, low + scheme.least_range);
  const auto [least, most] = encoding.codes;
  const float steps = static_cast<float>(most) - static_cast<float>(least);
  float& scale = encoding.scales[0];
  if (scheme.type == ElemType::float8) {
    scale = std::max(std::max(-low, high) / largest_float8, least_scale);
  } else if (scheme.symmetric && !(scheme.unsigned_if_positive && low == 0)) {
    scale = std::max(symmetric_scale({low, high}, encoding.codes, scheme.scaling), least_scale);
    if (!is_signed(scheme.type)) encoding.zero_point = (least + most + (scheme.custom_codes ? 0 : 1)) / 2;
  } else {
    scale = std::max(std::isfinite(high - low) ? (high - low) / steps : high / steps - low / steps, least_scale);
    encoding.zero_point = saturate(least - static_cast<double>(std::nearbyint(low / scale)), encoding.codes);
  }
  return encoding;
}

Encoding with_signedness_of(Encoding encoding, ElemType type) {
  if (bit_width(encoding.type) != bit_width(type) || encoding.type == ElemType::float8 || type == ElemType::float8)
    return encoding;
  const std::int32_t shift = codes_of(type).min - codes_of(encoding.type).min;
  encoding.type = type;
  encoding.codes = {encoding.codes.min + shift, encoding.codes.max + shift};
  encoding.zero_point += shift;
  for (std::int32_t& zero : encoding.zero_points) zero += shift;
  return encoding;
}

std::optional<std::string> nonconformity(const Encoding& encoding, const Scheme& scheme) {
  if (encoding.type != scheme.type)
    return fmt::format("is {}, not {}", to_string(encoding.type), to_string(scheme.type));
  const auto [least, most] = codes_of(scheme.type);
  for (std::size_t channel = 0; channel < encoding.scales.size(); ++channel) {
    const std::int32_t zero = encoding.zero(channel);
    const bool centred = is_signed(scheme.type) ? zero == 0 : zero == (most + 1) / (scheme.reduce_range ? 4 : 2);
    if (scheme.symmetric && !centred && !(scheme.unsigned_if_positive && zero == encoding.codes.min))
      return fmt::format("has the zero point {}, and must be symmetric", zero);
    const float scale = encoding.scales[channel];
    if (scheme.scaling == Scaling::power_of_two && !is_power_of_two(scale))
      return fmt::format("has the scale {}, which is no power of two", scale);
  }
  return std::nullopt;
}

Rescale Rescale::nearest(double factor, int bits) {
  Rescale rescale{.shift = bits - 1 - std::ilogb(factor)};
  rescale.multiplier = static_cast<std::int32_t>(std::lround(std::ldexp(factor, rescale.shift)));
  for (; rescale.multiplier % 2 == 0; rescale.multiplier /= 2) --rescale.shift;
  return rescale;
}

}  // namespace bitwright
