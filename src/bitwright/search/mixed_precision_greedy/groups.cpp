#include "bitwright/search/mixed_precision_greedy/groups.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "bitwright/core/error.h"
#include "bitwright/graph/names.h"
#include "bitwright/plan/records.h"
#include "bitwright/plan/weights.h"

namespace bitwright {
namespace {

/// Returns true if the node's results are values of its first input, which is computed.
bool passes_through(const Model& model, NodeId id) {
  const Node& node = model[id];
  const bool moves = (has(node, Trait::moves_values) && !node.is("Concat")) || node.is("Pad") || node.is("TopK") ||
                     node.is("ScatterElements") || node.is("MaxRoiPool");
  return moves && node.input(0) != ValueId::none && !model.constant(node.input(0));
}

void add_new(auto& items, const auto& item) {
  if (std::ranges::count(items, item) == 0) items.push_back(item);
}

void follow(const Model& model, ValueId start, GroupExtent& extent) {
  if (std::ranges::count(extent.values, start) > 0) return;
  std::size_t next = extent.values.size();
  for (extent.values.push_back(start); next < extent.values.size(); ++next) {
    std::vector<Use> uses = model[extent.values[next]].uses;
    std::ranges::sort(uses);
    for (const Use use : uses) {
      const Node& reader = model[use.node];
      if (!passes_through(model, use.node)) {
        if (!has(reader, Trait::reads_shape)) add_new(extent.kernels, use.node);
      } else if (use.slot == 0) {
        extent.movers.push_back(use.node);
        std::ranges::remove_copy(reader.outputs, back_inserter(extent.values), ValueId::none);
      }
    }
  }
}

/// Returns the value's own quantizer, and those of its readers.
std::vector<QuantizerId> quantizers_of(const Model& model, const Plan& plan, ValueId id) {
  std::vector<QuantizerId> found;
  if (plan.values.contains(id)) found.push_back(plan.values.at(id));
  for (const Use use : model[id].uses) {
    if (plan.uses.contains(use)) found.push_back(plan.uses.at(use));
  }
  return found;
}

std::vector<Use> quantized_weights(const Model& model, const Plan& plan, const GroupExtent& extent) {
  std::vector<Use> uses;
  for (const NodeId id : extent.kernels) {
    for (auto at = plan.uses.lower_bound({id, 0}); at != plan.uses.end() && at->first.node == id; ++at) {
      if (model.constant(model[id].input(at->first.slot)) && plan[at->second].kind != Quantizer::Kind::derived)
        uses.push_back(at->first);
    }
  }
  return uses;
}

QuantizerGroup named_group(const Model& model, const Plan& plan, const GroupExtent& extent, const ValueNames& names) {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::set<QuantizerId> listed;
  for (const ValueId id : extent.values) {
    const NodeId producer = model[id].producer;
    const std::vector<QuantizerId> own = quantizers_of(model, plan, id);
    const std::size_t before = listed.size();
    listed.insert(own.begin(), own.end());
    const bool is_computed = producer != NodeId::none;
    // A Reshape hands on the very same codes.
    if (own.empty() || (listed.size() == before && is_computed && has(model[producer], Trait::type_agnostic))) continue;
    (is_computed && plan.values.contains(id) ? outputs : inputs).push_back(names.of.at(id));
  }
  std::vector<std::string> weights;
  for (const Use use : quantized_weights(model, plan, extent))
    add_new(weights, names.of.at(model[use.node].input(use.slot)));
  const auto ops = transformed(extent.kernels, [&](NodeId id) { return KernelOp{model.label(id), model.user_op(id)}; });
  return {inputs, outputs, weights, ops};
}

std::vector<ValueId> starts_of(const Model& model) {
  std::vector<ValueId> starts;
  for (const GraphId graph : model.graphs())
    std::ranges::transform(model[graph].inputs, back_inserter(starts), &Port::value);
  for (const NodeId id : model.nodes()) {
    if (!passes_through(model, id)) std::ranges::remove_copy(model[id].outputs, back_inserter(starts), ValueId::none);
  }
  return starts;
}

std::vector<ValueId> values_named(const Model& model, const std::vector<std::string>& wanted) {
  std::map<std::string, ValueId> by_name;
  for (const auto& [id, name] : unique_value_names(model).of) by_name[name] = id;
  std::vector<ValueId> values;
  for (const std::string& name : wanted) {
    if (!by_name.contains(name))
      fail("{} has no tensor '{}'; take the groups from its own plan", model.source.name, name);
    values.push_back(by_name.at(name));
  }
  return values;
}

GroupExtent extent_of(const QuantizerGroup& group, const Model& model) {
  GroupExtent extent;
  for (const auto* names : {&group.inputs(), &group.outputs()}) {
    for (const ValueId id : values_named(model, *names)) follow(model, id, extent);
  }
  return extent;
}

NumberFormat width_of(const Encoding& encoding) { return {encoding.has_four_bits() ? 4 : bit_width(encoding.type)}; }

/// Gives `id` a quantizer of its own with the scheme's width, since other groups may share the old one.
void encode_again(Plan& plan, QuantizerId& id, const Scheme& scheme, std::map<QuantizerId, QuantizerId>& successors) {
  if (bit_width(plan[id].encoding.type) == bit_width(scheme.type)) return;
  const auto [successor, is_new] = successors.try_emplace(id);
  if (is_new) {
    Quantizer quantizer = plan[id];
    quantizer.encoding = choose_encoding(quantizer.range.value_or(quantizer.encoding.range()), scheme);
    successor->second = plan.add(std::move(quantizer));
  }
  id = successor->second;
}

void set_weights(const Model& model, Plan& plan, NodeId id, const Widths& widths, const Target& target) {
  const auto layer = as_layer(model, model[id]);
  if (!layer || !widths.weight || !plan.uses.contains(Layer::weight(id))) return;
  const Quantizer& old = plan[plan.uses.at(Layer::weight(id))];
  const auto limit = widths.activation.bits == 8 ? target.pair_sum_limit : std::nullopt;
  if (width_of(old.encoding) == widths.weight && (old.pair_sum_limit || !limit || layer->depthwise())) return;
  plan.uses[Layer::weight(id)] =
      plan.add(kernel_weight_quantizer(*layer, old.encoding.axis.has_value(), limit,
                                       widths.weight->bits == 4 ? four_bit_weights : target.weights_of(model[id].op)));
}

}  // namespace

QuantizerGroup::QuantizerGroup(std::vector<std::string> inputs, std::vector<std::string> outputs,
                               std::vector<std::string> weights, std::vector<KernelOp> kernel_ops)
    : inputs_(std::move(inputs)),
      outputs_(std::move(outputs)),
      weights_(std::move(weights)),
      kernel_ops_(std::move(kernel_ops)) {}

std::vector<std::pair<std::string, std::string>> QuantizerGroup::members() const {
  std::vector<std::pair<std::string, std::string>> all;
  for (const std::string& name : inputs_) all.emplace_back("input", name);
  for (const std::string& name : outputs_) all.emplace_back("output", name);
  for (const std::string& name : weights_) all.emplace_back("weight", name);
  return all;
}

std::vector<std::string> QuantizerGroup::enabled(const Model& model, const Plan& plan) const {
  std::vector<std::string> names;
  for (const auto& [role, name] : members()) names.push_back(name);
  auto value = values_named(model, names);
  std::vector<std::string> found;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (!quantizers_of(model, plan, value[i]).empty()) found.push_back(names[i]);
  }
  return found;
}

Widths QuantizerGroup::candidate(const Model& model, const Plan& plan) const {
  const auto first_width = [&](const std::vector<ValueId>& values) {
    for (const ValueId id : values) {
      if (const auto own = quantizers_of(model, plan, id); !own.empty()) return width_of(plan[own[0]].encoding);
    }
    return NumberFormat::ieee_float(32);
  };
  return {first_width(extent_of(*this, model).values),
          weights_.empty() ? std::nullopt : std::optional(first_width(values_named(model, weights_)))};
}

void QuantizerGroup::set_candidate(const Model& model, Plan& plan, const Widths& widths, const Target& target) const {
  const Precision precision = precision_of(widths);
  if (!is_static(precision))
    fail("a plan cannot be set to {}; give A8W8, A16W8, A8W4, A8 or A16, or plan again with a rule", to_string(widths));
  target.require(precision);
  const GroupExtent extent = extent_of(*this, model);
  Records records(std::move(plan));
  std::map<QuantizerId, QuantizerId> successors;
  const auto set = [&](auto& quantizers, const auto& key) {
    if (quantizers.contains(key))
      encode_again(records.plan, quantizers.at(key), target.activations_at(precision), successors);
  };
  for (const ValueId id : extent.values) {
    set(records.plan.values, id);
    for (const Use use : model[id].uses) set(records.plan.uses, use);
  }
  for (const auto* nodes : {&extent.movers, &extent.kernels}) {
    for (const NodeId id : *nodes) {
      if (!is_static(records.precision(id))) continue;
      set_weights(model, records.plan, id, widths, target);
      if (records.read(Layer::bias(id))) records.derive_bias(model, id);
      records.kernels.at(id).leave_in_float("its group was set to " + to_string(widths));
      records.settle_precision(model, id);
    }
  }
  plan = std::move(records).close(model);
}

std::string to_string(const QuantizerGroup& group) {
  std::vector<std::string> activations = group.inputs();
  std::ranges::copy(group.outputs(), back_inserter(activations));
  return fmt::format("{{{}{}{}}}", fmt::join(activations, ", "), group.weights().empty() ? "" : "; ",
                     fmt::join(group.weights(), ", "));
}

std::vector<PlacedGroup> find_groups(const Model& model, const Plan& plan) {
  std::vector<GroupExtent> extents;
  std::map<ValueId, std::size_t> owners;
  for (const ValueId start : starts_of(model)) {
    follow(model, start, extents.emplace_back());
    std::set<std::size_t> sharers{extents.size() - 1};
    for (const Use use : quantized_weights(model, plan, extents.back())) {
      if (const auto owner = owners.find(model[use.node].input(use.slot)); owner != owners.end())
        sharers.insert(owner->second);
    }
    const std::size_t first = sharers.extract(sharers.begin()).value();
    for (const std::size_t other : sharers) {
      for (const ValueId id : std::exchange(extents[other], {}).values) follow(model, id, extents[first]);
    }
    for (const Use use : quantized_weights(model, plan, extents[first]))
      owners[model[use.node].input(use.slot)] = first;
  }
  const ValueNames names = unique_value_names(model);
  std::vector<PlacedGroup> groups;
  for (GroupExtent& extent : extents) {
    QuantizerGroup group = named_group(model, plan, extent, names);
    if (!group.members().empty()) groups.push_back({std::move(group), std::move(extent)});
  }
  std::ranges::stable_partition(groups, [](const PlacedGroup& placed) { return !placed.extent.kernels.empty(); });
  return groups;
}

Plan only(const GroupExtent& extent, const Model& model, const Plan& plan) {
  Plan alone{.fingerprint = plan.fingerprint, .quantizers = plan.quantizers, .notation = plan.notation};
  alone.notation.format = Format::qdq;
  for (const ValueId id : extent.values) {
    if (plan.values.contains(id)) alone.values[id] = plan.values.at(id);
    for (const Use use : model[id].uses) {
      if (plan.uses.contains(use)) alone.uses[use] = plan.uses.at(use);
    }
  }
  for (const Use use : quantized_weights(model, plan, extent)) alone.uses[use] = plan.uses.at(use);
  std::map<NodeId, Kernel> kernels = plan.kernels_by_node();
  for (const NodeId id : model.nodes()) {
    Kernel& kernel = alone.kernels.emplace_back(id);
    if (!is_static(kernels[id].precision) && std::ranges::count(extent.kernels, id) > 0)
      kernel.precision = kernels[id].precision;
  }
  return alone;
}

}  // namespace bitwright
