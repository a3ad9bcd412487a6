#include "bitwright/inspect.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "bitwright/graph/operators.h"
#include "bitwright/observe/observers.h"
#include "bitwright/onnx/upgrade.h"
#include "bitwright/plan/blocks.h"
#include "bitwright/quant/planner.h"
#include "bitwright/quant/prepare.h"
#include "bitwright/quant/support.h"

namespace bitwright {
namespace {

InspectedNode& node_of(Inspection& inspection, OriginId id) {
  return inspection.nodes.at(static_cast<std::size_t>(id));
}

/// Shapes, indices and lone numbers are not parameters.
std::int64_t parameters_in(const Model& model, ValueId id) {
  const Tensor* tensor = model.constant(id);
  return tensor && tensor->rank() > 0 && tensor->type() != ElemType::int64 ? tensor->size() : 0;
}

/// A shared constant counts for each of its readers, and once for the model.
void count_parameters(Inspection& inspection, const Model& model) {
  std::set<ValueId> counted;
  for (const NodeId id : model.nodes()) {
    for (const ValueId input : model[id].inputs) {
      if (counted.insert(input).second) inspection.parameters += parameters_in(model, input);
      if (!model[id].origins.empty())
        node_of(inspection, model[id].origins[0]).parameters += parameters_in(model, input);
    }
  }
}

void list_precisions(InspectedNode& node, const Model& model, NodeId id, const Target& target,
                     const std::optional<std::string>& opset_obstacle) {
  node.note.clear();
  for (const Precision precision : target.precisions) {
    auto obstacle = obstacle_to(precision, model, id, target);
    if (!obstacle && computes_in_integers(precision)) obstacle = opset_obstacle;
    if (!obstacle && info(precision).has_blocks) obstacle = block_obstacle(model, model[id], default_block_size);
    if (is_static(precision) && info(precision).runs_as != precision && !as_layer(model, model[id])) continue;
    if (!obstacle && is_quantized(precision)) node.precisions.push_back(precision);
    if (obstacle && node.note.empty()) node.note = *obstacle;
  }
  if (!node.precisions.empty()) node.note.clear();
}

void describe_support(Inspection& inspection, const Model& model, const Target& target) {
  const auto opset_obstacle = upgrade_obstacle(model);
  std::set<NodeId> absorbed;
  for (const NodeId id : model.nodes()) {
    if (absorbed.contains(id) || model[id].origins.empty()) continue;
    for (const OriginId folded : model[id].origins)
      node_of(inspection, folded).note = fmt::format("folded into '{}'", model.label(id));
    InspectedNode& node = node_of(inspection, model[id].origins[0]);
    list_precisions(node, model, id, target, opset_obstacle);
    const NodeId clamp = following_clamp(model, id);
    if (clamp == NodeId::none || std::ranges::count(node.precisions, target.first_static()) == 0 ||
        !target.kernel(model[id].op, target.first_static())->absorbs.contains(model[clamp].op)) {
      continue;
    }
    absorbed.insert(clamp);
    for (const OriginId origin : model[clamp].origins)
      node_of(inspection, origin).note = fmt::format("runs as part of '{}'", model.label(id));
  }
}

/// Which tensors get quantizers does not depend on their ranges, so any will do.
Plan plan_for_groups(const Prepared& prepared, const Target& target, const Context& context) {
  if (!prepared.imported.kernels.empty() || !target.offers(target.first_static())) return prepared.imported;
  Statistics any{.fingerprint = prepared.model.source.fingerprint};
  for (const ObservedValue& value : values_to_calibrate(prepared.model))
    any.tensors[value.key].whole.range = Range{0, 1};
  Target quick = target;
  quick.pair_sum_limit.reset();
  Plan plan = make_plan(prepared.model, with_precision({}, target.first_static()), quick, &any);
  adapt(prepared.model, plan, target, {}, context.runtime);
  return plan;
}

}  // namespace

Inspection inspect(const Model& model, const Target& target, const Context& context) {
  Inspection inspection{target.name, size_of(model), model.ir_version, model.opsets, model.inputs(), model.outputs()};
  for (const Origin& origin : model.origins) {
    const bool converts = has(Node{origin.op}, Trait::quantized);
    inspection.nodes.push_back(
        {.origin = origin,
         .note = converts ? "part of a quantizer" : "computed in advance, or removed as it does nothing"});
    ++inspection.operators[origin.op];
  }
  count_parameters(inspection, model);
  const Prepared prepared = prepare(model, target, {}, context.runtime);
  describe_support(inspection, prepared.model, target);
  for (const Kernel& kernel : prepared.imported.kernels) {
    const auto& origins = prepared.model[kernel.node].origins;
    if (is_quantized(kernel.precision) && !origins.empty())
      node_of(inspection, origins[0]).quantized = kernel.precision;
  }
  for (PlacedGroup& placed : find_groups(prepared.model, plan_for_groups(prepared, target, context)))
    inspection.groups.push_back(std::move(placed.group));
  return inspection;
}

}  // namespace bitwright
