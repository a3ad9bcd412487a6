#include "bitwright/plan/precision.h"

#include <re2/re2.h>

#include <cmath>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"

namespace bitwright {
namespace {

NumberFormat checked_width(const std::string& spelled) {
  const int bits = std::stoi(spelled);
  const NumberFormat width = spelled.ends_with('f') ? NumberFormat::ieee_float(bits) : NumberFormat{bits};
  if (bits != 16 && bits != 32 && (width.is_float() || (bits != 4 && bits != 8)))
    fail("there is no width '{}'; give 4, 8, 16 or 32, or 16f or 32f for a float", spelled);
  return width;
}

}  // namespace

double NumberFormat::cost() const { return is_float() ? bits * std::sqrt(1.5) : bits; }

std::string to_string(Precision precision) { return std::string(info(precision).name); }

Precision parse_precision(std::string_view name) {
  return all_precisions.at(position_of(name, names_in(all_precisions), "precision")).precision;
}

Precision precision_with(NumberFormat weights, NumberFormat activations, Ranges ranges) {
  for (const PrecisionInfo& row : all_precisions) {
    if (row.weights == weights && row.activations == activations && row.ranges == ranges) return row.precision;
  }
  return Precision::float32;
}

bool Widths::fits(const Widths& other) const {
  return activation == other.activation && (!weight || !other.weight || weight == other.weight);
}

std::string to_string(const Widths& widths) {
  const auto spelled = [](const NumberFormat& width) {
    return fmt::format("{}{}", width.bits, width.is_float() ? "f" : "");
  };
  return "A" + spelled(widths.activation) + (widths.weight ? "W" + spelled(*widths.weight) : "");
}

Widths parse_widths(std::string_view text) {
  const std::string spelled = lower_case(std::string(text));
  std::string activation;
  std::string weight;
  if (RE2::FullMatch(spelled, R"(a(\d\d?f?)(?:w(\d\d?f?))?)", &activation, &weight))
    return {checked_width(activation), weight.empty() ? std::nullopt : std::optional(checked_width(weight))};
  for (const PrecisionInfo& row : all_precisions) {
    if (spelled == row.name && row.ranges != Ranges::dynamic) return widths_of(row.precision);
  }
  fail("'{}' gives no fixed widths; write them as A16W8, A16 or A16fW16f, or name a precision such as w8a16", text);
}

Precision precision_of(const Widths& widths) {
  // An accelerator that is given weights of half precision computes in it too.
  if (widths.fits({NumberFormat::ieee_float(16), NumberFormat::ieee_float(16)})) return Precision::fp16;
  const NumberFormat& activation = widths.activation;
  return precision_with(widths.weight.value_or(activation.is_float() ? activation : NumberFormat{8}), activation,
                        activation.is_float() && activation.bits > 8 ? Ranges::none : Ranges::calibrated);
}

}  // namespace bitwright
