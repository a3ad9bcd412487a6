/// Which of the user's candidates each quantizer group can take.
#pragma once

#include <vector>

#include "bitwright/core/monitor.h"
#include "bitwright/search/mixed_precision_greedy/groups.h"

namespace bitwright {

/// Returns those of `wanted` that all of the group's kernels support, the widest first. They have no weight if no
/// kernel list speaks of one. Throws `Error`, naming the operators, if none is left.
std::vector<Widths> supported_candidates(const QuantizerGroup& group, const std::vector<Widths>& wanted,
                                         const Target& target);

/// Returns those of `wanted` that some group has in full, in the user's order. Throws `Error` if there is none.
std::vector<Widths> baseline_options(const std::vector<std::vector<Widths>>& by_group,
                                     const std::vector<Widths>& wanted);

/// Warns of the operators that the target's table has no backend name for.
void warn_of_unnamed_ops(const std::vector<PlacedGroup>& groups, const Target& target, Monitor& monitor);

}  // namespace bitwright
