/// What the jobs return.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bitwright/backend/backend.h"
#include "bitwright/backend/conformance.h"
#include "bitwright/measure/verdict.h"
#include "bitwright/plan/encodings.h"
#include "bitwright/refine/options.h"
#include "bitwright/rewrite/schedule.h"
#include "bitwright/search/goal.h"
#include "bitwright/search/outcome.h"

namespace bitwright {

/// One node, as the user's model names it.
struct NodeReport {
  std::string name;
  std::string op;
  Precision precision{};
  std::string reason;
  /// Whether the runtime really computes it in integers. Empty if that was not looked at.
  std::optional<bool> runs_as_integer;
};

struct QuantizeResult {
  Model model;
  /// The global precision: as it was given, or that of most layers. Empty if rules alone decided.
  std::optional<Precision> precision;
  std::string target;
  Verdict verdict;
  /// Nodes with weights, matrix products, unknown operators, and nodes that a rule singles out.
  std::vector<NodeReport> layers;
  /// The other nodes that the target has an integer kernel for.
  std::vector<NodeReport> operators;
  /// Empty unless the precision was chosen.
  std::vector<Trial> trials;
  /// Those that were tried, in order.
  std::vector<StepReport> steps;
  std::vector<std::string> warnings;
  /// Where the result breaks the target's rules. Empty unless it was verified.
  std::vector<Violation> violations;
  std::vector<SurvivingPair> surviving_pairs;
  /// The changes that rewrites made, to the graph and then to the plan.
  std::vector<RewriteEvent> changes;
  PortablePlan plan;
  /// The rules that were carried out, with all that a search has added.
  Mapping config;
};

/// Its verdict is on the samples of the final check.
struct TuneResult : QuantizeResult {
  /// Whether the goals and the limits hold.
  bool goal_met = false;
  Aim aim = Aim::latency;
  Search search = Search::quick;
  /// Of the final check.
  std::vector<GoalResult> goals;
  /// What was missed, and by how much.
  std::vector<std::string> shortfalls;
  /// The last this many of those are not about an entry of `goals`, as with a limit on size.
  std::size_t other_shortfalls = 0;
  /// By rising cost.
  std::vector<FrontierPoint> frontier;
  /// What cut the search short, if anything did.
  std::string stopped_by;
  /// How many measurements came from a checkpoint.
  std::size_t resumed = 0;
  std::optional<GroupReport> by_group;
};

struct OptimizeResult {
  Model model;
  std::string target;
  std::size_t nodes_before = 0;
  std::size_t nodes = 0;
  RewriteLog log;
  /// Against the model as it was given. Empty without samples.
  std::optional<Verdict> verdict;
  std::vector<std::string> warnings;
};

struct RewriteList {
  std::string target;
  std::vector<ScheduledPass> passes;
};

struct ImportResult {
  /// In float.
  Model model;
  PortablePlan plan;
  /// The plan's, by the names of that model's tensors.
  Encodings encodings;
  std::vector<std::string> warnings;
};

struct CheckResult {
  std::string target;
  std::vector<Violation> violations;
  /// Empty unless the target is this machine.
  std::vector<SurvivingPair> surviving_pairs;
  std::vector<std::string> warnings;
};

/// What `lower_model` gave, and what it was made of.
struct LowerResult {
  Model model;
  PortablePlan plan;
};

struct InspectedNode {
  Origin origin;
  std::int64_t parameters = 0;
  /// Those that the target can give it, float aside.
  std::vector<Precision> precisions;
  /// Why it has none of its own.
  std::string note;
  /// What it has, in a model that is quantized.
  std::optional<Precision> quantized;
};

struct Inspection {
  std::string target;
  std::uint64_t bytes = 0;
  std::int64_t ir_version = 0;
  std::map<std::string, std::int64_t> opsets;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::int64_t parameters = 0;
  /// How many nodes there are of each type.
  std::map<std::string, std::int64_t> operators;
  /// In running order.
  std::vector<InspectedNode> nodes;
  /// Of the plan that it has if it is quantized, and else of the target's first static precision.
  std::vector<QuantizerGroup> groups;
};

}  // namespace bitwright
