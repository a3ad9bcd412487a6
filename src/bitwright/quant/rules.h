/// From rules about the user's nodes to a config for each node of the rewritten graph.
#pragma once

#include <map>

#include "bitwright/core/monitor.h"
#include "bitwright/graph/model.h"
#include "bitwright/plan/mapping.h"
#include "bitwright/plan/target.h"

namespace bitwright {

struct NodeRule {
  /// With the global config's settings in its gaps, and a precision.
  Config config;
  RuleKind kind = RuleKind::none;
  std::string name;

  Precision precision() const { return config.precision_or_float(); }
};

/// Throws `Error` for a rule that selects nothing, names an op type or a tensor that does not exist, or asks for a
/// precision that the target lacks.
void check_rules(const Model& model, const Mapping& mapping, const Target& target);

/// Among a node's origins. An op-type rule for one that was folded in does not count. `matches` is by origin.
const Match& strongest_match(const std::vector<Match>& matches, const std::vector<OriginId>& origins);

/// A node that others were folded into follows the strongest rule among them. Throws `Error` as `check_rules` does,
/// and for op-type rules that disagree within one fusion.
std::map<NodeId, NodeRule> resolve_rules(const Model& model, const Mapping& mapping, const Target& target);

/// The same from the matches of the model's origins.
std::map<NodeId, NodeRule> rules_of_matches(const Model& model, const std::vector<Match>& matches,
                                            const Config& global);

/// One config may serve several models, so a rule for an op type that this one lacks is no error.
void warn_of_absent_op_types(const Model& model, const Mapping& mapping, Monitor& monitor);

}  // namespace bitwright
