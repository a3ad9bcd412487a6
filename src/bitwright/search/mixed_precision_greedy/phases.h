/// The search by quantizer group, in three phases. It knows models only through its callbacks.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bitwright/plan/precision.h"

namespace bitwright {

/// The first is the quick search; the others go by group.
enum class Search : std::uint8_t { quick, brute_force, binary, interpolation, reverse };

std::string to_string(Search search);
/// Throws `Error` listing the choices.
Search parse_search(std::string_view name);

/// One candidate for each group.
using GroupWidths = std::vector<Widths>;

/// Scores are higher-is-better.
struct GroupProblem {
  /// For each group, the widest first.
  std::vector<std::vector<Widths>> candidates;
  /// For all groups at once. One that cannot take it has its own first.
  std::vector<Widths> options;
  /// Without one, the whole list is measured and the baseline stands.
  std::optional<double> target;
  std::function<double(const GroupWidths&)> bit_ops;
  /// With this group alone quantized.
  std::function<double(std::size_t group, const Widths&)> sensitivity;
  std::function<double(const GroupWidths&)> score;
  /// Optional. Hears which sensitivities are about to be asked for, so that it can measure them side by side.
  std::function<void(const std::vector<std::pair<std::size_t, Widths>>&)> prepare;
};

struct GroupEntry {
  std::size_t group = 0;
  Widths candidate;
  double score = 0;
  /// Over the baseline's.
  double bit_ops = 0;
};

/// Filled as the search goes, so that it holds what was learnt if a callback throws.
struct GroupSearch {
  Widths baseline;
  /// Phase 1, the most harmless first.
  std::vector<GroupEntry> sensitivities;
  /// Phase 2: the points that were measured, in the order of the list. Each is the last change that it made.
  std::vector<GroupEntry> pareto;
  GroupWidths chosen;
  bool met = false;
};

void search_groups(const GroupProblem& problem, Search search, GroupSearch& found);

/// The last of `count` points that reaches the target, if scores only fall. Empty if the first misses.
std::optional<std::size_t> last_passing(std::size_t count, double target, Search search,
                                        const std::function<double(std::size_t)>& score_of);

/// Two groups that one kernel joins, and what a convert between them costs.
struct GroupEdge {
  std::size_t from = 0;
  std::size_t to = 0;
  double cost = 1;
};

double convert_cost(const GroupWidths& widths, const std::vector<GroupEdge>& edges);

/// Phase 3: widens 8-bit groups that may have 16 until the converts cost `share` of what they do, or as little as they
/// can, for the fewest bit-ops. `multiplications` are those of each group's kernels.
GroupWidths with_fewer_converts(const GroupWidths& widths, const std::vector<std::vector<Widths>>& candidates,
                                const std::vector<double>& multiplications, const std::vector<GroupEdge>& edges,
                                double share);

}  // namespace bitwright
