#include "bitwright/plan/widths.h"

#include <re2/re2.h>

#include <cmath>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"

namespace bitwright {
namespace {

constexpr Width single_float{32, true};
constexpr Width half_float{16, true};

Width checked_width(const std::string& spelled) {
  const Width width{std::stoi(spelled), spelled.ends_with('f')};
  if (width.bits != 16 && width.bits != 32 && (width.is_float || (width.bits != 4 && width.bits != 8)))
    fail("there is no width '{}'; give 4, 8, 16 or 32, or 16f or 32f for a float", spelled);
  return width;
}

}  // namespace

double Width::cost() const { return is_float ? bits * std::sqrt(1.5) : bits; }

bool Widths::fits(const Widths& other) const {
  return activation == other.activation && (!weight || !other.weight || weight == other.weight);
}

std::string to_string(const Widths& widths) {
  const auto spelled = [](const Width& width) { return fmt::format("{}{}", width.bits, width.is_float ? "f" : ""); };
  return "A" + spelled(widths.activation) + (widths.weight ? "W" + spelled(*widths.weight) : "");
}

Widths parse_widths(std::string_view text) {
  const std::string spelled = lower_case(std::string(text));
  std::string activation;
  std::string weight;
  if (RE2::FullMatch(spelled, R"(a(\d\d?f?)(?:w(\d\d?f?))?)", &activation, &weight))
    return {checked_width(activation), weight.empty() ? std::nullopt : std::optional(checked_width(weight))};
  for (const Precision precision : {Precision::w8a8, Precision::w8a16, Precision::w4a8, Precision::w8, Precision::w4,
                                    Precision::fp16, Precision::float32}) {
    if (spelled == to_string(precision)) return widths_of(precision);
  }
  fail("'{}' gives no fixed widths; write them as A16W8, A16 or A16fW16f, or name a precision such as w8a16", text);
}

Widths widths_of(Precision precision) {
  switch (precision) {
    case Precision::w8a8:
    case Precision::w8_dynamic: return {{8}, Width{8}};
    case Precision::w8a16: return {{16}, Width{8}};
    case Precision::w4a8: return {{8}, Width{4}};
    case Precision::w8: return {single_float, Width{8}};
    case Precision::w4: return {single_float, Width{4}};
    case Precision::fp16: return {single_float, half_float};
    default: return {single_float, single_float};
  }
}

std::optional<Precision> precision_of(const Widths& widths) {
  // An accelerator that is given weights of half precision computes in it too.
  if (widths.fits({half_float, half_float})) return Precision::fp16;
  for (const Precision precision : {Precision::w8a8, Precision::w8a16, Precision::w4a8, Precision::float32,
                                    Precision::fp16, Precision::w8, Precision::w4}) {
    if (widths.fits(widths_of(precision))) return precision;
  }
  return std::nullopt;
}

}  // namespace bitwright
