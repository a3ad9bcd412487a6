#include "bitwright/plan/tensor_rule.h"

#include <fmt/ranges.h>

#include <cmath>

#include "bitwright/core/error.h"

namespace bitwright {

Scheme TensorRule::over(Scheme base) const {
  base.type = type.value_or(base.type);
  base.symmetric = symmetric.value_or(base.symmetric);
  base.reduce_range = reduce_range.value_or(base.reduce_range);
  return base;
}

Range TensorRule::over(const Range& base) const { return {min.value_or(base.min), max.value_or(base.max)}; }

Encoding TensorRule::fixed(const Scheme& scheme) const {
  const CodeRange codes = codes_of(scheme.type);
  const std::int32_t zero = zero_point.value_or(0);
  if (zero < codes.min || zero > codes.max)
    fail("zero_point is {}; give a code of {}, from {} to {}", zero, to_string(scheme.type), codes.min, codes.max);
  return {scheme.type, codes, scales, zero};
}

void TensorRule::validate() const {
  for (const float scale : scales) {
    if (!(std::isnormal(scale) && scale > 0)) fail("scale is {}; give a positive number", scale);
  }
  if (scales.empty() && zero_point) fail("there is a zero_point and no scale; give both");
  if (scales.size() > 1 && !axis) fail("there are {} scales; give their axis too", scales.size());
  if (!scales.empty() && (min || max || symmetric || reduce_range))
    fail("a scale leaves nothing for min, max, symmetric or reduce_range to decide; remove it or them");
  if (axis && (min || max)) fail("min and max are for a whole tensor; remove them or the axis");
  const auto [low, high] = over(Range{std::min(0.0F, max.value_or(0)), std::max(0.0F, min.value_or(0))});
  if (!(std::isfinite(low) && std::isfinite(high) && low <= high))
    fail("min and max are {} and {}; give finite numbers that rise", low, high);
}

std::string to_string(const TensorRule& rule) {
  std::vector<std::string> fields;
  const auto add = [&](std::string_view name, const auto& field) {
    if (field) fields.push_back(fmt::format("{}: {}", name, *field));
  };
  if (rule.type) fields.push_back("type: " + to_string(*rule.type));
  add("symmetric", rule.symmetric);
  add("reduce_range", rule.reduce_range);
  add("min", rule.min);
  add("max", rule.max);
  if (rule.scales.size() == 1) fields.push_back(fmt::format("scale: {}", rule.scales[0]));
  if (rule.scales.size() > 1) fields.push_back(fmt::format("scale: [{}]", fmt::join(rule.scales, ", ")));
  add("zero_point", rule.zero_point);
  add("axis", rule.axis);
  return fmt::format("{{{}}}", fmt::join(fields, ", "));
}

}  // namespace bitwright
