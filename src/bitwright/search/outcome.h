/// What a search tells of the models that it tried.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bitwright/plan/mapping.h"
#include "bitwright/plan/portable.h"
#include "bitwright/search/mixed_precision_greedy/groups.h"
#include "bitwright/search/mixed_precision_greedy/phases.h"

namespace bitwright {

/// How many layers have each precision.
using Census = std::map<Precision, std::size_t>;

struct Trial {
  /// That of most layers.
  Precision precision{};
  /// "chosen", or why not.
  std::string outcome;
  std::optional<double> sqnr_db;
  std::optional<double> speedup;
  std::optional<double> size_ratio;
  Census layers;
};

/// A model that was built and measured, and that no other beats in both score and cost.
struct FrontierPoint {
  /// Of the first goal, on the samples of the search. For a drop, it is the accuracy or the metric itself.
  double score = 0;
  /// What is minimized, as a share of the float model's.
  double cost = 0;
  bool meets_goal = false;
  bool is_chosen = false;
  Trial trial;
  Mapping config;
  /// If it was asked for. `lower_model` makes the very model from it.
  std::optional<PortablePlan> plan;
};

/// What phase 3 gives for one share of the converts' cost.
struct ConvertTrial {
  double share = 1;
  double convert_cost = 0;
  /// Over the baseline's.
  double bit_ops = 0;
  double score = 0;
  Mapping config;
};

/// Of a search by group.
struct GroupReport {
  std::vector<QuantizerGroup> groups;
  /// For each group, those that it can take.
  std::vector<std::vector<Widths>> candidates;
  GroupSearch search;
  std::vector<ConvertTrial> converts;
};

}  // namespace bitwright
