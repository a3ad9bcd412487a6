/// The widths of a kernel's operands, as a backend lists them.
#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>

#include "bitwright/plan/config.h"

namespace bitwright {

struct Width {
  int bits = 8;
  bool is_float = false;

  /// In bit-ops, where a float counts √1.5 times.
  double cost() const;
  auto operator<=>(const Width&) const = default;
};

/// Ordered by the activation's bits, and then by the weight's.
struct Widths {
  Width activation;
  /// Without one, weights stay as they are.
  std::optional<Width> weight;

  /// Whether both say the same of all that both speak of.
  bool fits(const Widths& other) const;
  auto operator<=>(const Widths&) const = default;
};

/// "A16W8"; "A16" with no weight; "A16fW16f" for floats.
std::string to_string(const Widths& widths);
/// Takes that form, or the name of a precision. Throws `Error` for anything else.
Widths parse_widths(std::string_view text);

Widths widths_of(Precision precision);
/// Empty if Bitwright writes no such kernel. A weight that is left out counts as the usual one.
std::optional<Precision> precision_of(const Widths& widths);

}  // namespace bitwright
