#include "bitwright/quant/planner.h"

#include <set>

#include "bitwright/observe/observers.h"
#include "bitwright/quant/draft.h"
#include "bitwright/quant/weights.h"

namespace bitwright {
namespace {

void look_up_statistics(Draft& draft, const Statistics& statistics) {
  statistics.require_of(draft.model);
  for (const ObservedValue& value : values_to_calibrate(draft.model)) {
    const auto found = statistics.tensors.find(value.key);
    if (found != statistics.tensors.end() && found->second.whole.range) draft.observed[value.value] = &found->second;
  }
}

void assign_weights(Draft& draft, const Kernel& kernel) {
  const Model& model = draft.model;
  const NodeId id = kernel.node;
  const Node& node = model[id];
  Plan& plan = draft.plan;
  const bool per_channel = draft.rules.at(id).config.per_channel.value_or(draft.target.per_channel);
  if (kernel.precision == Precision::w8) {
    for (const auto [slot, axis] : weights_of(model, node)) {
      plan.uses[{id, slot}] = plan.add(
          weight_quantizer(*model.constant(node.inputs[slot]), per_channel ? std::optional(axis) : std::nullopt));
    }
  }
  const auto layer = computes_in_integers(kernel.precision) ? as_layer(model, node) : std::nullopt;
  if (!layer) return;
  Quantizer weights = kernel_weight_quantizer(*layer, per_channel, draft.target.pair_sum_limit);
  if (const Tensor* bias = model.constant(node.input(2)); bias && kernel.precision == Precision::w8a8) {
    const float input_scale = plan[plan.uses.at(Layer::input(id))].encoding.scales[0];
    plan.uses[Layer::bias(id)] = plan.add(bias_quantizer(*bias, input_scale, weights.encoding));
  }
  plan.uses[Layer::weight(id)] = plan.add(std::move(weights));
}

}  // namespace

Plan make_plan(const Model& model, const Mapping& mapping, const Target& target, const Statistics* statistics,
               const PlanOptions& options) {
  Draft draft{model, target, model.nodes(), resolve_rules(model, mapping, target), statistics};
  draft.plan.fingerprint = model.source.fingerprint;
  if (statistics) look_up_statistics(draft, *statistics);
  place_kernels(draft, options.least_stored_weights);
  assign_activations(draft);
  add_guards(draft);

  std::set<NodeId> absorbed;
  for (const NodeId id : draft.order) {
    if (absorbed.contains(id)) continue;
    const Kernel& kernel = draft.plan.kernels.emplace_back(draft.kernels.at(id));
    absorbed.insert(kernel.absorbed);
    assign_weights(draft, kernel);
  }
  return std::move(draft.plan);
}

}  // namespace bitwright
