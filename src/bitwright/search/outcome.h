/// What a search tells of the models that it tried.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bitwright/plan/mapping.h"
#include "bitwright/plan/portable.h"
#include "bitwright/search/mixed_precision_greedy/groups.h"
#include "bitwright/search/mixed_precision_greedy/phases.h"

namespace bitwright {

/// It counts how many layers have each precision.
using Census = std::map<Precision, std::size_t>;

struct Trial {
  /// Most layers have this precision.
  Precision precision{};
  /// It is "chosen", or says why not.
  std::string outcome;
  std::optional<double> sqnr_db;
  std::optional<double> speedup;
  std::optional<double> size_ratio;
  Census layers;
  /// Only the trials of a language model have it.
  std::optional<double> kl;
  /// These are the figures that miss a floor or its margin, as in "KL 0.031". The SQNR is left out.
  std::vector<std::string> misses;
};

/// This model was built and measured, and no other beats it in both score and cost.
struct FrontierPoint {
  /// This is the first goal's figure on the samples of the search. For a drop, it is the accuracy or the metric itself.
  double score = 0;
  /// This is what is minimized, as a share of the float model's.
  double cost = 0;
  bool meets_goal = false;
  bool is_chosen = false;
  Trial trial;
  Mapping config;
  /// It is there on request, and `lower_model` makes the very model from it.
  std::optional<PortablePlan> plan;
};

/// Phase 3 gives one of these for each share of the converts' cost.
struct ConvertTrial {
  double share = 1;
  double convert_cost = 0;
  /// This is a share of the baseline's.
  double bit_ops = 0;
  double score = 0;
  Mapping config;
};

struct GroupReport {
  std::vector<QuantizerGroup> groups;
  /// Each group can take these.
  std::vector<std::vector<Widths>> candidates;
  GroupSearch search;
  std::vector<ConvertTrial> converts;
};

}  // namespace bitwright
