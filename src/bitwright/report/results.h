/// What the jobs return.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bitwright/backend/backend.h"
#include "bitwright/backend/conformance.h"
#include "bitwright/diagnose/diagnosis.h"
#include "bitwright/measure/verdict.h"
#include "bitwright/onnx/model_folder.h"
#include "bitwright/plan/encodings.h"
#include "bitwright/plan/step.h"
#include "bitwright/rewrite/schedule.h"
#include "bitwright/search/goal.h"
#include "bitwright/search/outcome.h"

namespace bitwright {

/// The names are those of the user's model.
struct NodeReport {
  std::string name;
  std::string op;
  Precision precision{};
  std::string reason;
  /// It says whether the runtime really computes the node in integers, if that was looked at.
  std::optional<bool> runs_as_integer;
};

struct QuantizeResult {
  Model model;
  /// The global precision is the one that was given, or that of most layers. It is empty if rules alone decided.
  std::optional<Precision> precision;
  std::string target;
  Verdict verdict;
  /// These are nodes with weights, matrix products, unknown operators, and nodes that a rule singles out.
  std::vector<NodeReport> layers;
  /// These are the other nodes that the target has an integer kernel for.
  std::vector<NodeReport> operators;
  /// There are none unless the precision was chosen.
  std::vector<Trial> trials;
  /// These were tried, in this order.
  std::vector<StepReport> steps;
  std::vector<std::string> warnings;
  /// Where the result breaks the target's rules. Empty unless it was verified.
  std::vector<Violation> violations;
  std::vector<SurvivingPair> surviving_pairs;
  /// Rewrites made these changes, to the graph and then to the plan.
  std::vector<RewriteEvent> changes;
  PortablePlan plan;
  /// These rules were carried out. They include all that a search has added.
  Mapping config;
  /// The caller may put that of `explain` here, and the JSON then has it.
  std::optional<Diagnosis> diagnosis;
  /// A model that came as a folder has all of its files here.
  std::optional<ModelFolder> folder;
};

/// Its verdict is on the samples of the final check.
struct TuneResult : QuantizeResult {
  /// It is true if the goals and the limits hold.
  bool goal_met = false;
  Aim aim = Aim::latency;
  /// The frontier's costs are of this, which differs from the aim only where that is the error.
  Aim frontier_cost = Aim::latency;
  Search search = Search::quick;
  /// The final check gave these.
  std::vector<GoalResult> goals;
  /// Each says what was missed, and by how much.
  std::vector<std::string> shortfalls;
  /// The last this many of those are not about an entry of `goals`, as with a limit on size.
  std::size_t other_shortfalls = 0;
  /// The cheapest comes first.
  std::vector<FrontierPoint> frontier;
  /// It names what cut the search short, if anything did.
  std::string stopped_by;
  /// This many measurements came from a checkpoint.
  std::size_t resumed = 0;
  std::optional<GroupReport> by_group;
};

struct OptimizeResult {
  Model model;
  std::string target;
  std::size_t nodes_before = 0;
  std::size_t nodes = 0;
  RewriteLog log;
  /// With samples, the result is measured against the model as it was given.
  std::optional<Verdict> verdict;
  std::vector<std::string> warnings;
};

struct RewriteList {
  std::string target;
  std::vector<ScheduledPass> passes;
};

struct BackendInfo {
  std::string name;
  /// These options choose it.
  std::string use;
  /// It is empty if the back end is not installed.
  std::optional<std::string> version;
  std::vector<std::string> providers;
  /// This command installs it.
  std::string install;
};

struct BackendList {
  std::vector<BackendInfo> backends;
};

struct ImportResult {
  /// It is in float.
  Model model;
  PortablePlan plan;
  /// These are the plan's, by the names of that model's tensors.
  Encodings encodings;
  std::vector<std::string> warnings;
};

struct CheckResult {
  std::string target;
  std::vector<Violation> violations;
  /// There are none unless the target is this machine.
  std::vector<SurvivingPair> surviving_pairs;
  std::vector<std::string> warnings;
};

struct LowerResult {
  Model model;
  PortablePlan plan;
};

struct InspectedNode {
  Origin origin;
  std::int64_t parameters = 0;
  /// The target can give it these, and float.
  std::vector<Precision> precisions;
  /// It says why it has none of its own.
  std::string note;
  /// It has this in a model that is quantized.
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
  /// It counts how many nodes there are of each type.
  std::map<std::string, std::int64_t> operators;
  /// They are in running order.
  std::vector<InspectedNode> nodes;
  /// These come from its own plan if it is quantized, and else from the target's first static precision.
  std::vector<QuantizerGroup> groups;
};

}  // namespace bitwright
