/// Pairing the units of two related graphs by their structure. Names play no part.
#pragma once

#include <cstddef>
#include <vector>

#include "bitwright/compare/weights.h"

namespace bitwright {

struct UnitPair {
  /// The inputs of `b` are in the order of those of `a`.
  Unit a;
  Unit b;
  /// False for an operator without weights whose axes or pads differ, as when a tool has moved a Transpose across it.
  bool has_one_form = true;
  /// The positions of the pairs that read this one's output.
  std::vector<std::size_t> readers;
};

struct Matching {
  Units units_a;
  Units units_b;
  /// Those that are reported, in A's running order.
  std::vector<UnitPair> pairs;
  std::vector<Origin> unmatched_a;
  std::vector<Origin> unmatched_b;
};

/// Returns `b` with the names of the inputs of `a`. Ports pair up by name if both have the same names, and else by
/// position. Throws `Error` naming the first that differs in type or shape.
[[nodiscard]] Model with_inputs_of(const Model& a, Model b, Monitor& monitor);

/// Layers with nearly equal weights pair up first; then whatever has the same neighbours. Throws `Error`, naming the
/// first difference, if fewer than half of the smaller model's layers have a counterpart.
Matching match(const Model& a, const Model& b, MatchOptions options, const WeightExtractors& extractors,
               const Context& context);

}  // namespace bitwright
