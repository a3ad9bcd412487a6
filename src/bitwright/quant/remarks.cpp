#include "bitwright/quant/remarks.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "bitwright/core/convert.h"
#include "bitwright/core/text.h"
#include "bitwright/plan/weights.h"

namespace bitwright {
namespace {

std::size_t dead_channels(const Layer& layer) {
  const Tensor floats = convert(layer.weights, ElemType::float32);
  const auto values = floats.values<float>();
  const AxisSplit split(floats.shape(), layer.channel_axis);
  std::size_t dead = 0;
  for (std::size_t channel = 0; channel < split.channels; ++channel) {
    bool is_dead = true;
    for (std::size_t block = 0; block < split.outer && is_dead; ++block) {
      is_dead = std::ranges::all_of(values.subspan((block * split.channels + channel) * split.inner, split.inner),
                                    [](float value) { return value == 0; });
    }
    dead += is_dead ? 1 : 0;
  }
  return dead;
}

/// Scales are widened until the largest code is about 2^30.
bool has_widened_scales(const Tensor& bias, const Encoding& encoding) {
  const std::vector<float> values = to_vector<float>(bias);
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (std::abs(values[i]) / encoding.scales[i % encoding.scales.size()] >= 0x1p29F) return true;
  }
  return false;
}

bool is_stored_again(const Model& model, const Plan& plan, const std::map<NodeId, Precision>& precisions, ValueId id) {
  const auto form_of = [&](Use use) {
    const auto planned = plan.uses.find(use);
    return std::pair{planned == plan.uses.end() ? Encoding{} : plan[planned->second].encoding,
                     precisions.contains(use.node) && info(precisions.at(use.node)).weights.bits == 16};
  };
  const std::vector<Use>& uses = model[id].uses;
  return uses.size() > 1 &&
         std::ranges::any_of(uses, [first = form_of(uses[0]), &form_of](Use use) { return form_of(use) != first; });
}

std::optional<std::string> silent_activations_warning(const Model& model, const Plan& plan) {
  std::set<std::string> names;
  for (const auto& [use, id] : plan.uses) {
    const ValueId value = model[use.node].input(use.slot);
    if (!model.constant(value) && plan[id].range == Range{}) names.insert(model[value].name);
  }
  if (names.empty()) return std::nullopt;
  return fmt::format("every sample leaves {} at zero, and any other value there will be lost; check the samples",
                     quoted_list({names.begin(), names.end()}, 3));
}

std::optional<std::string> repeated_weights_warning(const Model& model, const Plan& plan) {
  std::map<NodeId, Precision> precisions;
  for (const Kernel& kernel : plan.kernels) precisions[kernel.node] = kernel.precision;
  std::set<ValueId> seen;
  std::vector<std::string> names;
  std::uint64_t bytes = 0;
  for (const NodeId id : model.nodes()) {
    for (const Weight& weight : weights_of(model, model[id])) {
      const ValueId value = model[id].input(weight.slot);
      if (!seen.insert(value).second || !is_stored_again(model, plan, precisions, value)) continue;
      names.push_back(model[value].name);
      bytes += model.constant(value)->size();
    }
  }
  if (names.empty()) return std::nullopt;
  return fmt::format(
      "the layers that share {} quantize in different ways, so those weights are stored more than once, for about {}; "
      "one config for all of them may avoid that",
      quoted_list(names, 3), byte_size(bytes));
}

}  // namespace

std::string remarks_on(const Model& model, const Plan& plan, const Kernel& kernel) {
  const auto layer = as_layer(model, model[kernel.node]);
  if (!layer || !plan.uses.contains(Layer::weight(kernel.node))) return "";
  std::string remarks;
  if (const std::size_t dead = dead_channels(*layer); dead > 0)
    remarks += fmt::format("; the weights of {} are all zeros", counted(dead, "channel"));
  const auto bias = plan.uses.find(Layer::bias(kernel.node));
  const Tensor* values = model.constant(model[kernel.node].input(2));
  if (bias != plan.uses.end() && values && has_widened_scales(*values, plan[bias->second].encoding))
    remarks += "; weight scales were widened for its bias to fit 32 bits";
  if (computes_in_integers(kernel.precision) && !takes_channel_scales(*layer))
    remarks += "; a stack of matrices has one scale, as kernels take no more";
  return remarks;
}

std::vector<std::string> plan_warnings(const Model& model, const Plan& plan) {
  std::vector<std::string> warnings;
  for (const auto& warning : {silent_activations_warning(model, plan), repeated_weights_warning(model, plan)}) {
    if (warning) warnings.push_back(*warning);
  }
  return warnings;
}

}  // namespace bitwright
