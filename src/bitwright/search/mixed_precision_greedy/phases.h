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

using GroupWidths = std::vector<Widths>;

/// Scores are higher-is-better.
struct GroupProblem {
  /// Each group lists its widest candidate first.
  std::vector<std::vector<Widths>> candidates;
  /// Each of these is tried on all groups at once. A group that cannot take it has its own first candidate.
  std::vector<Widths> options;
  /// Without one, the whole list is measured and the baseline stands.
  std::optional<double> target;
  std::function<double(const GroupWidths&)> bit_ops;
  /// It scores the model with this group alone quantized.
  std::function<double(std::size_t group, const Widths&)> sensitivity;
  std::function<double(const GroupWidths&)> score;
  /// If it is set, it hears which sensitivities will be asked for, so that it can measure them side by side.
  std::function<void(const std::vector<std::pair<std::size_t, Widths>>&)> prepare;
};

struct GroupEntry {
  std::size_t group = 0;
  Widths candidate;
  double score = 0;
  /// This is a share of the baseline's.
  double bit_ops = 0;
};

/// It is filled as the search goes, so that it holds what was learnt if a callback throws.
struct GroupSearch {
  Widths baseline;
  /// Phase 1 lists these, the most harmless first.
  std::vector<GroupEntry> sensitivities;
  /// Phase 2 measured these points, which are in the order of the list. Each entry is the last change that it made.
  std::vector<GroupEntry> pareto;
  GroupWidths chosen;
  bool met = false;
};

void search_groups(const GroupProblem& problem, Search search, GroupSearch& found);

/// Returns the last of `count` points that reaches the target, if scores only fall. It is empty if the first misses.
std::optional<std::size_t> last_passing(std::size_t count, double target, Search search,
                                        const std::function<double(std::size_t)>& score_of);

/// One kernel joins two groups, and a convert between them has this cost.
struct GroupEdge {
  std::size_t from = 0;
  std::size_t to = 0;
  double cost = 1;
};

double convert_cost(const GroupWidths& widths, const std::vector<GroupEdge>& edges);

/// Phase 3 widens 8-bit groups to 16 bits until the converts cost `share` of what they do, or as little as they can,
/// for the fewest bit-ops. `multiplications` are those of each group's kernels.
GroupWidths with_fewer_converts(const GroupWidths& widths, const std::vector<std::vector<Widths>>& candidates,
                                const std::vector<double>& multiplications, const std::vector<GroupEdge>& edges,
                                double share);

}  // namespace bitwright
