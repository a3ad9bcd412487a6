#include "bitwright/plan/records.h"

#include <algorithm>
#include <utility>

#include "bitwright/graph/operators.h"
#include "bitwright/plan/weights.h"

namespace bitwright {
namespace {

template <class Key>
std::optional<QuantizerId> look_up(const std::map<Key, QuantizerId>& records, const Key& key) {
  const auto found = records.find(key);
  return found == records.end() ? std::nullopt : std::optional(found->second);
}

void drop_unused_quantizers(Plan& plan) {
  std::vector<QuantizerId*> references;
  for (auto& [value, id] : plan.values) references.push_back(&id);
  for (auto& [use, id] : plan.uses) references.push_back(&id);
  for (Fusion& fusion : plan.fusions) {
    for (auto& [member, id] : fusion.interior) references.push_back(&id);
  }
  std::map<QuantizerId, QuantizerId> renumbered;
  for (const QuantizerId* id : references) renumbered[*id];
  std::vector<Quantizer> all = std::exchange(plan.quantizers, {});
  for (auto& [old, id] : renumbered) id = plan.add(std::move(all.at(static_cast<std::size_t>(old))));
  for (QuantizerId* id : references) *id = renumbered[*id];
}

}  // namespace

Records::Records(Plan opened) : plan(std::move(opened)) {
  for (Kernel& kernel : std::exchange(plan.kernels, {})) {
    if (const NodeId clamp = std::exchange(kernel.absorbed, NodeId::none); clamp != NodeId::none) {
      absorbed.insert(clamp);
      kernels[clamp] = {.node = clamp, .precision = kernel.precision, .reason = kernel.reason};
    }
    kernels[kernel.node] = kernel;
  }
  for (Fusion& fusion : std::exchange(plan.fusions, {})) add_fusion(std::move(fusion));
}

std::optional<QuantizerId> Records::written(ValueId id) const { return look_up(plan.values, id); }

std::optional<QuantizerId> Records::read(Use use) const { return look_up(plan.uses, use); }

std::optional<QuantizerId> Records::seen(const Model& model, Use use) const {
  const auto own = read(use);
  return own ? own : written(model[use.node].input(use.slot));
}

bool Records::same(std::optional<QuantizerId> a, std::optional<QuantizerId> b) const {
  return a == b || (a && b && plan[*a].encoding == plan[*b].encoding);
}

bool Records::has_any(const Model& model, NodeId id) const {
  const auto first = plan.uses.lower_bound({id, 0});
  return (first != plan.uses.end() && first->first.node == id) ||
         std::ranges::any_of(model[id].outputs, [&](ValueId output) { return plan.values.contains(output); });
}

Precision Records::precision(NodeId id) const {
  const auto found = kernels.find(id);
  return found == kernels.end() ? Kernel{}.precision : found->second.precision;
}

const Fusion* Records::fusion_of(NodeId id) const {
  const auto found = fused_in_.find(id);
  return found == fused_in_.end() ? nullptr : &plan.fusions[found->second];
}

void Records::add_fusion(Fusion fusion) {
  for (const NodeId member : fusion.members) {
    if (fused_in_.contains(member)) std::erase(plan.fusions[fused_in_[member]].members, member);
    fused_in_[member] = plan.fusions.size();
  }
  plan.fusions.push_back(std::move(fusion));
}

void Records::settle_precision(const Model& model, NodeId id) {
  const Node& node = model[id];
  Kernel& kernel = kernels[id];
  kernel.node = id;
  if (!is_static(kernel.precision) && is_quantized(kernel.precision) && !weights_of(model, node).empty()) return;
  int coded = 0;
  int widest = 0;
  bool has_float8 = false;
  for (const int slot : data_slots(node)) {
    const auto quantizer = read({id, slot});
    if (!quantizer) continue;
    ++coded;
    has_float8 |= plan[*quantizer].encoding.type == ElemType::float8;
    if (!model.constant(node.inputs[slot])) widest = std::max(widest, bit_width(plan[*quantizer].encoding.type));
  }
  if (is_static(kernel.precision) && coded > 0) return;
  const bool all_coded = widest > 0 && coded == std::ssize(data_slots(node));
  const auto weights = as_layer(model, node) ? read(Layer::weight(id)) : std::nullopt;
  const bool has_four_bits = widest <= 8 && weights && plan[*weights].encoding.has_four_bits();
  kernel.precision = !all_coded   ? Kernel{}.precision
                     : has_float8 ? Precision::w8a8_fp8
                                  : precision_with({has_four_bits ? 4 : 8}, {widest > 8 ? 16 : 8}, Ranges::calibrated);
}

void Records::derive_bias(const Model& model, NodeId id) {
  const auto layer = as_layer(model, model[id]);
  const Tensor* bias = model.constant(model[id].input(2));
  const auto input = read(Layer::input(id));
  const auto weights = read(Layer::weight(id));
  if (!layer || !layer->plain || !bias || !input || !weights) return;
  Quantizer widened = plan[*weights];
  if (widened.encoding.axis && std::ssize(widened.encoding.scales) != bias->size()) return;
  Quantizer derived = bias_quantizer(*bias, plan[*input].encoding.scales[0], widened.encoding);
  if (const auto old = read(Layer::bias(id))) derived.corrections = plan[*old].corrections;
  if (widened.encoding != plan[*weights].encoding) {
    widened.codes.reset();
    plan.uses[Layer::weight(id)] = plan.add(std::move(widened));
  }
  plan.uses[Layer::bias(id)] = plan.add(std::move(derived));
}

void Records::drop_stale_records(const Model& model) {
  const auto gone = [&](Use use) {
    return !model.contains(use.node) || model[use.node].input(use.slot) == ValueId::none;
  };
  std::erase_if(plan.uses, [&](const auto& entry) { return gone(entry.first); });
  std::erase_if(plan.guarded, gone);
  std::erase_if(plan.bias_ranks, [&](const auto& entry) { return gone(entry.first); });
  std::erase_if(plan.values, [&](const auto& entry) { return !model[entry.first].used(); });
  std::erase_if(plan.fusions, [&](const Fusion& fusion) {
    return fusion.members.empty() ||
           !std::ranges::all_of(fusion.members, [&](NodeId id) { return model.contains(id); });
  });
}

std::vector<Rescale> Records::rescales_of(const Model& model, const Kernel& kernel) const {
  const NodeId id = kernel.node;
  const auto input = read(Layer::input(id));
  const auto weights = read(Layer::weight(id));
  auto output = written(model[kernel.last()].output());
  if (const Fusion* fusion = fusion_of(id); fusion && !output) output = look_up(fusion->interior, id);
  if (plan.multiplier_bits == 0 || !has(model[id], Trait::product) || !input || !weights || !output) return {};
  const double ratio = static_cast<double>(plan[*input].encoding.scales[0]) / plan[*output].encoding.scales[0];
  std::vector<Rescale> rescales;
  for (const float scale : plan[*weights].encoding.scales)
    rescales.push_back(Rescale::nearest(ratio * scale, plan.multiplier_bits));
  return rescales;
}

void Records::list_kernels(const Model& model) {
  std::set<NodeId> listed;
  for (const NodeId id : model.nodes()) {
    if (listed.contains(id)) continue;
    Kernel& kernel = plan.kernels.emplace_back(kernels[id]);
    kernel.node = id;
    const ValueId output = model[id].output();
    const NodeId clamp = model.sole_consumer(output);
    if (absorbed.contains(clamp) && model[id].outputs.size() == 1 && !written(output) && !read({clamp, 0}) &&
        written(model[clamp].output())) {
      kernel.absorbed = clamp;
      listed.insert(clamp);
    } else if (absorbed.contains(id)) {
      kernel.leave_in_float(kernel.reason.text);
    }
    kernel.rescales = rescales_of(model, kernel);
  }
}

Plan Records::close(const Model& model) && {
  if (!kernels.empty()) list_kernels(model);
  drop_stale_records(model);
  drop_unused_quantizers(plan);
  return std::move(plan);
}

}  // namespace bitwright
