/// What a node's attributes and constant inputs say, whichever of the two its opset uses.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "bitwright/graph/model.h"

namespace bitwright {

/// The elements of a constant of whole numbers.
std::optional<Ints> integers_of(const Model& model, ValueId id);

/// A float constant with one element.
std::optional<double> number_of(const Model& model, ValueId id);

/// Empty if the node has neither the attribute nor the input; nothing if the input is computed.
std::optional<Ints> integer_parameter(const Model& model, const Node& node, std::string_view attribute, int slot);

std::optional<int> rank_of(const Model& model, ValueId id);

/// The fixed size of one axis. A negative axis counts from the end.
std::optional<std::int64_t> extent_of(const Model& model, ValueId id, std::int64_t axis);

/// Of a Transpose. Nothing for another node, or if it has none and its input's rank is unknown.
std::optional<Ints> permutation_of(const Model& model, const Node& node);

Ints inverse(const Ints& permutation);

/// What a Slice does along one axis. The axis is negative only where the rank is unknown.
struct Cut {
  std::int64_t axis;
  std::int64_t start;
  std::int64_t end;
  std::int64_t step;
};
std::optional<std::vector<Cut>> cuts_of(const Model& model, const Node& node);

/// The positions that a cut selects on an axis of that extent.
struct Positions {
  std::int64_t first = 0;
  std::int64_t count = 0;
};
Positions positions_of(const Cut& cut, std::int64_t extent);

/// Returns what a Pad fills with, unless that is computed.
std::optional<double> fill_of(const Model& model, const Node& pad);

/// Returns true for a pool whose last window may reach past its padding, or that pads by more than half a window.
bool has_overhanging_windows(const Model& model, const Node& pool);

/// Whether a convolution or a pool may read beyond the edges of its input.
bool pads_input(const Model& model, const Node& node);

}  // namespace bitwright
