/// How one named activation or weight is encoded, whatever its layer's config says.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "bitwright/plan/encoding.h"

namespace bitwright {

struct TensorRule {
  std::optional<ElemType> type;
  std::optional<bool> symmetric;
  std::optional<bool> reduce_range;
  /// In place of what calibration, or the weight itself, shows.
  std::optional<float> min;
  std::optional<float> max;
  /// These two fix the encoding. Only a weight can have several scales: one per slice along `axis`.
  std::vector<float> scales;
  std::optional<std::int32_t> zero_point;
  std::optional<int> axis;

  [[nodiscard]] Scheme over(Scheme base) const;
  [[nodiscard]] Range over(const Range& base) const;
  /// Of a rule that has `scales`. Throws `Error` for a zero point that the scheme has no code for.
  Encoding fixed(const Scheme& scheme) const;
  /// Throws `Error` naming a field whose value is impossible.
  void validate() const;
  bool operator==(const TensorRule&) const = default;
};

/// As in a config file.
std::string to_string(const TensorRule& rule);

}  // namespace bitwright
