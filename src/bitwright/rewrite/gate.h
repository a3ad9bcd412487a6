/// Recognizing x · f(x) and hard sigmoids, however an exporter has arranged the arithmetic. Private to this folder.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "bitwright/rewrite/pattern.h"

namespace bitwright {

/// The coefficients of x⁰ to x³.
using Cubic = std::array<double, 4>;

/// result = x · (a + b · f(argument(x))), where nothing else reads what lies between.
struct Gate {
  ValueId x;
  Cubic argument;
  ValueId result;
  std::vector<NodeId> members;
};

/// Around the node `function`, for the given a and b.
std::optional<Gate> find_gate(const Rewriter& rewriter, NodeId function, double a, double b);

bool is_close(const Rewriter& rewriter, const Cubic& found, const Cubic& wanted);

/// Returns the Clip, if the node scales its output by about a sixth.
NodeId clip_of_tail(const Model& model, NodeId id);

std::optional<Decline> obstacle_to_tail(const Rewriter& rewriter, NodeId id, NodeId clip);

}  // namespace bitwright
