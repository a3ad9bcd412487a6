#include "bitwright/quant/rules.h"

#include <algorithm>
#include <limits>
#include <set>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/graph/operators.h"
#include "bitwright/observe/observers.h"
#include "bitwright/onnx/check.h"

namespace bitwright {
namespace {

const Match& match_of(const std::vector<Match>& matches, OriginId id) {
  return matches.at(static_cast<std::size_t>(id));
}

void check_fusion(const Model& model, NodeId id, const std::vector<Match>& matches) {
  std::vector<OriginId> members = model[id].origins;
  const NodeId clamp = as_layer(model, model[id]) ? following_clamp(model, id) : NodeId::none;
  if (clamp != NodeId::none) std::ranges::copy(model[clamp].origins, back_inserter(members));
  const Match& head = match_of(matches, members[0]);
  for (const OriginId member : members) {
    const Match& other = match_of(matches, member);
    // A rule for Add is about sums of activations, not about a bias that an exporter wrote as an Add.
    if (head.kind != RuleKind::op_type || other.kind != RuleKind::op_type || other.config == head.config ||
        has(Node{model[member].op}, Trait::arithmetic)) {
      continue;
    }
    fail(
        "{} and {} disagree about '{}' and '{}', which run as one; give both types the same config, or add a name rule",
        head.rule, other.rule, model.label(id), model[member].name);
  }
}

bool uses_op_type(const Model& model, const std::string& op_type) {
  return std::ranges::count(model.origins, op_type, &Origin::op) > 0;
}

void check_tensor_names(const Model& model, const Mapping& mapping) {
  if (mapping.tensors().empty()) return;
  std::set<std::string> names;
  for (std::size_t id = 0; id < model.value_count(); ++id) names.insert(model[static_cast<ValueId>(id)].name);
  for (const auto& [name, rule] : mapping.tensors()) {
    if (!names.contains(name))
      fail("the model has no tensor '{}'; the nearest are {}", name,
           quoted_list(nearest(name, {names.begin(), names.end()})));
  }
}

std::vector<Match> checked_matches(const Model& model, const Mapping& mapping, const Target& target) {
  for (const Config& config : mapping.configs()) target.require(config.precision_or_float());
  for (const auto& [op_type, config] : mapping.op_types()) {
    if (uses_op_type(model, op_type) || is_standard_operator(op_type, std::numeric_limits<std::int64_t>::max()))
      continue;
    const auto present = transformed(model.origins, &Origin::op);
    fail("the op_types rule '{}' names no operator; the nearest in this model are {}", op_type,
         quoted_list(nearest(op_type, present, 3)));
  }
  return mapping.resolve(model.origins);
}

}  // namespace

void check_rules(const Model& model, const Mapping& mapping, const Target& target) {
  checked_matches(model, mapping, target);
  check_tensor_names(model, mapping);
}

const Match& strongest_match(const std::vector<Match>& matches, const std::vector<OriginId>& origins) {
  const Match* best = &match_of(matches, origins.at(0));
  for (const OriginId folded : origins) {
    const Match& match = match_of(matches, folded);
    if (match.kind > std::max(best->kind, RuleKind::op_type)) best = &match;
  }
  return *best;
}

std::map<NodeId, NodeRule> resolve_rules(const Model& model, const Mapping& mapping, const Target& target) {
  return rules_of_matches(model, checked_matches(model, mapping, target), mapping.global_config());
}

std::map<NodeId, NodeRule> rules_of_matches(const Model& model, const std::vector<Match>& matches,
                                            const Config& global) {
  std::map<NodeId, NodeRule> rules;
  for (const NodeId id : model.nodes()) {
    const std::vector<OriginId>& origins = model[id].origins;
    if (origins.empty()) {
      rules[id] = {global, RuleKind::global, "the global rule"};
      continue;
    }
    check_fusion(model, id, matches);
    const Match& best = strongest_match(matches, origins);
    const NodeRule& rule = rules[id] = {best.config.value_or(Config::in_float()).over(global), best.kind, best.rule};
    if (!rule.config.precision && rule.kind > RuleKind::global) {
      fail("{} gives no precision, and no global rule does; add one to either", rule.name);
    }
  }
  return rules;
}

void warn_of_absent_op_types(const Model& model, const Mapping& mapping, Monitor& monitor) {
  for (const auto& [op_type, config] : mapping.op_types()) {
    if (!uses_op_type(model, op_type))
      monitor.warn(fmt::format("the op_types rule '{}' has no effect, as the model has no such node", op_type));
  }
}

}  // namespace bitwright
