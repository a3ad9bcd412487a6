#include "bitwright/plan/portable.h"

#include <algorithm>
#include <set>

#include "bitwright/core/error.h"
#include "bitwright/graph/names.h"
#include "bitwright/graph/operators.h"
#include "bitwright/plan/blocks.h"
#include "bitwright/plan/weights.h"

namespace bitwright {
namespace {

std::string key_of(const Node& node, const ValueNames& names) {
  const auto output = std::ranges::find_if(node.outputs, [](ValueId id) { return id != ValueId::none; });
  return output == node.outputs.end() ? "" : names.of.at(*output);
}

Plan with_ids_of(const PortablePlan& portable, const Model& model) {
  const ValueNames names = unique_value_names(model);
  std::unordered_map<std::string, ValueId> by_name;
  for (const auto& [id, name] : names.of) by_name[name] = id;
  const auto computed = [&](const std::string& name, bool may_be_input = false) {
    const auto found = by_name.find(name);
    const bool is_input = may_be_input && std::ranges::count(model.inputs(), name, &Port::name) > 0;
    if (name.empty() || found == by_name.end() || (model[found->second].producer == NodeId::none && !is_input))
      fail("no node computes '{}'", name);
    return found->second;
  };
  const auto node = [&](NodeId id) {
    return id == NodeId::none ? id : model[computed(portable.nodes.at(id).key)].producer;
  };
  const auto use = [&](Use stored) {
    const Use own{node(stored.node), stored.slot};
    if (own.slot < 0 || model[own.node].input(own.slot) == ValueId::none)
      fail("'{}' has no input {}", model.label(own.node), own.slot);
    return own;
  };
  const Plan& stored = portable.plan;
  Plan plan{.fingerprint = stored.fingerprint,
            .quantizers = stored.quantizers,
            .integer_ports = stored.integer_ports,
            .multiplier_bits = stored.multiplier_bits,
            .notation = stored.notation};
  for (const auto& [id, quantizer] : stored.values) plan.values[computed(portable.values.at(id), true)] = quantizer;
  for (const auto& [place, quantizer] : stored.uses) plan.uses[use(place)] = quantizer;
  for (const Kernel& kernel : stored.kernels)
    plan.kernels.push_back(
        {node(kernel.node), node(kernel.absorbed), kernel.precision, kernel.is_layer, kernel.reason, kernel.rescales});
  for (const Fusion& fusion : stored.fusions) {
    Fusion& own = plan.fusions.emplace_back(fusion.rule);
    std::ranges::transform(fusion.members, back_inserter(own.members), node);
    for (const auto& [member, quantizer] : fusion.interior) own.interior[node(member)] = quantizer;
  }
  std::ranges::transform(stored.guarded, back_inserter(plan.guarded), use);
  for (const auto& [place, rank] : stored.bias_ranks) plan.bias_ranks[use(place)] = rank;
  for (const auto& [place, added] : stored.corrections) plan.corrections[use(place)] = added;
  return plan;
}

bool fits(const Quantizer& quantizer, const Model& model, ValueId id) {
  const Encoding& encoding = quantizer.encoding;
  const Tensor* constant = model.constant(id);
  if (!is_float(model[id].type.elem)) return false;
  if (!quantizer.corrections.empty() && (!constant || constant->size() != std::ssize(quantizer.corrections)))
    return false;
  if (quantizer.codes && (!constant || constant->shape() != quantizer.codes->shape())) return false;
  if (!encoding.axis) return encoding.scales.size() == 1 && encoding.block == 0;
  return constant && *encoding.axis >= 0 && *encoding.axis < constant->rank() &&
         (encoding.block == 0 || constant->rank() == 2) &&
         constant->shape()[*encoding.axis] * blocks_per_channel(constant->shape(), encoding) ==
             std::ssize(encoding.scales);
}

bool can_write_blocks(const Encoding& encoding, Precision precision, const Model& model, const Node& node) {
  const std::vector<Weight> weights = weights_of(model, node);
  return !block_obstacle(model, node, encoding.block) && encoding.axis == weights[0].channel_axis &&
         encoding.type == ElemType::uint8 && encoding.codes == CodeRange{0, (1 << info(precision).weights.bits) - 1};
}

bool can_absorb(const Kernel& kernel, const Plan& plan, const Model& model) {
  const ValueId between = model[kernel.node].output();
  const Node& clamp = model[kernel.absorbed];
  return model.sole_consumer(between) == kernel.absorbed && clamp_bounds(model, clamp) &&
         plan.values.contains(clamp.output()) && !plan.values.contains(between);
}

bool can_write(const Kernel& kernel, const Plan& plan, const Model& model) {
  if (kernel.absorbed != NodeId::none && !can_absorb(kernel, plan, model)) return false;
  const Node& node = model[kernel.node];
  const auto has_quantizer = [&](int slot) { return plan.uses.contains({kernel.node, slot}); };
  const std::vector<Weight> weights = weights_of(model, node);
  for (int slot = 0; slot < std::ssize(node.inputs); ++slot) {
    if (!has_quantizer(slot)) continue;
    const Encoding& encoding = plan[plan.uses.at({kernel.node, slot})].encoding;
    const bool wants_blocks = info(kernel.precision).has_blocks && !weights.empty() && slot == weights[0].slot;
    if (wants_blocks != (encoding.block != 0)) return false;
    if (wants_blocks && !can_write_blocks(encoding, kernel.precision, model, node)) return false;
  }
  if (is_static(kernel.precision)) return !data_slots(node).empty();
  if (is_dynamic(kernel.precision)) {
    if (node.is("LSTM")) return weights.size() == 2 && has_quantizer(1) && has_quantizer(2);
    if (is_fused_attention(node))
      return !weights.empty() && model.constant(node.input(1))->rank() == 2 && has_quantizer(1);
    const auto layer = as_layer(model, node);
    return layer && layer->plain && !node.is("ConvTranspose") && layer->input_axis != 0 && has_quantizer(1);
  }
  if (info(kernel.precision).has_blocks) return !weights.empty() && has_quantizer(weights[0].slot);
  return !has_integer_weights(kernel.precision) || std::ranges::all_of(weights, has_quantizer, &Weight::slot);
}

void validate_kernels(const Plan& plan, const Model& model) {
  std::set<NodeId> planned;
  for (const Kernel& kernel : plan.kernels) {
    const bool repeats = !planned.insert(kernel.node).second ||
                         (kernel.absorbed != NodeId::none && !planned.insert(kernel.absorbed).second);
    if (repeats || !can_write(kernel, plan, model))
      fail("'{}' cannot be written as {}", model.label(kernel.node), to_string(kernel.precision));
  }
  const auto order = transformed(plan.kernels, &Kernel::node);
  std::vector<NodeId> expected = model.nodes();
  const std::set<NodeId> listed(order.begin(), order.end());
  std::erase_if(expected, [&](NodeId id) { return planned.contains(id) && !listed.contains(id); });
  if (order != expected) fail("its kernels are not the model's nodes, in their order");
}

void validate_integer_ports(const Plan& plan, const Model& model) {
  for (const std::string& name : plan.integer_ports) {
    const auto is_rounded = [&](const Port& port) { return port.name == name && plan.values.contains(port.value); };
    if (std::ranges::count_if(model.inputs(), is_rounded) + std::ranges::count_if(model.outputs(), is_rounded) != 1)
      fail("'{}' cannot be an integer input or output", name);
  }
}

void validate_records(const Plan& plan, const Model& model) {
  const auto require = [&](bool sound, ValueId id) {
    if (!sound) fail("the encoding of '{}' does not suit it", model[id].name);
  };
  for (const auto& [id, quantizer] : plan.values)
    require(fits(plan[quantizer], model, id) && plan[quantizer].encoding.type != ElemType::int32, id);
  for (const auto& [use, quantizer] : plan.uses) {
    const ValueId id = model[use.node].input(use.slot);
    require(fits(plan[quantizer], model, id), id);
  }
  for (const auto& [use, rank] : plan.bias_ranks) {
    constexpr int most_rank = 64;
    const ValueId id = model[use.node].input(use.slot);
    require(model.constant(id) && model.constant(id)->rank() <= rank && rank <= most_rank, id);
  }
  for (const auto& [use, added] : plan.corrections) {
    const ValueId id = model[use.node].input(use.slot);
    require(model.constant(id) && is_float(model[id].type.elem) && model.constant(id)->size() == std::ssize(added), id);
  }
  for (const Use use : plan.guarded) {
    const ValueId id = model[use.node].input(use.slot);
    require(!model.constant(id) || plan.uses.contains(use), id);
  }
}

}  // namespace

PortablePlan make_portable(Plan plan, const Model& model, Preparation preparation) {
  const ValueNames names = unique_value_names(model);
  PortablePlan portable{.plan = std::move(plan), .preparation = std::move(preparation)};
  for (const NodeId id : model.nodes())
    portable.nodes[id] = {key_of(model[id], names), model.label(id), model.user_op(id)};
  for (const auto& [id, quantizer] : portable.plan.values) portable.values[id] = names.of.at(id);
  return portable;
}

Plan attach(const PortablePlan& portable, const Model& model) {
  if (portable.plan.fingerprint != model.source.fingerprint)
    fail("the plan was made for another model than {}; plan this one", model.source.name);
  try {
    Plan plan = with_ids_of(portable, model);
    // A file may have been edited, and lowering trusts its plan.
    validate_kernels(plan, model);
    validate_integer_ports(plan, model);
    validate_records(plan, model);
    return plan;
  } catch (const Error& error) {
    fail("the plan does not fit {} ({}); plan it again", model.source.name, error.what());
  }
}

}  // namespace bitwright
