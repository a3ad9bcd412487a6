/// Which of the user's candidates each quantizer group can take.
#pragma once

#include <vector>

#include "bitwright/core/monitor.h"
#include "bitwright/search/mixed_precision_greedy/groups.h"

namespace bitwright {

/// Those of `wanted` that every one of the group's kernel ops supports, the widest first. They have no weight if no op
/// that has a list speaks of one. Throws `Error`, naming the ops, if none is left.
std::vector<Widths> supported_candidates(const QuantizerGroup& group, const std::vector<Widths>& wanted,
                                         const Target& target);

/// Those of `wanted` that some group has in full, in the user's order. Throws `Error` if there is none.
std::vector<Widths> baseline_options(const std::vector<std::vector<Widths>>& by_group,
                                     const std::vector<Widths>& wanted);

/// Of the kernel ops that the target's table has no backend name for.
void warn_of_unnamed_ops(const std::vector<PlacedGroup>& groups, const Target& target, Monitor& monitor);

}  // namespace bitwright
