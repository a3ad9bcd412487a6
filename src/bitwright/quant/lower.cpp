#include "bitwright/quant/lower.h"

#include <algorithm>

#include "bitwright/core/convert.h"
#include "bitwright/core/error.h"
#include "bitwright/graph/operators.h"
#include "bitwright/onnx/metadata.h"
#include "bitwright/onnx/upgrade.h"
#include "bitwright/quant/attention.h"
#include "bitwright/quant/fake_quant.h"
#include "bitwright/quant/integer_ports.h"
#include "bitwright/quant/lower_steps.h"
#include "bitwright/quant/tables.h"

namespace bitwright {
namespace {

void correct_biases(Model& model, const Plan& plan) {
  for (const auto& [use, added] : plan.corrections) {
    const Value& bias = model[model[use.node].inputs[use.slot]];
    const Tensor& exact = *model.constant(model[use.node].inputs[use.slot]);
    std::vector<float> values = to_vector<float>(exact);
    std::ranges::transform(values, added, values.begin(), std::plus());
    model.set_input(use, model.add_constant(bias.scope, bias.name, convert({exact.shape(), values}, exact.type())));
  }
}

}  // namespace

Lowered lower(const Model& model, const Plan& plan) {
  if (plan.fingerprint != model.source.fingerprint)
    fail("the plan was not made for {}; plan that model again", model.source.name);
  Lowered lowered{model};
  ConstantPool constants(lowered.model);
  correct_biases(lowered.model, plan);
  write_static_kernels(lowered.model, plan, constants, lowered.fused_away);
  write_dynamic_kernels(lowered.model, plan, constants);
  write_block_kernels(lowered.model, plan, constants);
  write_stored_weights(lowered.model, plan, constants);
  share_float_tables(lowered.model);
  if (plan.notation.fused_attention) fuse_attention(lowered.model);
  if (std::ranges::any_of(lowered.model.nodes(),
                          [&](NodeId id) { return !model.holds(id) && has(lowered.model[id], Trait::quantized); }))
    upgrade_opset(lowered.model);
  if (std::ranges::any_of(plan.kernels, is_float8, &Kernel::precision))
    upgrade_opset(lowered.model, first_opset_with_float8);
  const auto has_int4 = [](Precision precision) { return is_static(precision) && info(precision).weights.bits == 4; };
  if (std::ranges::any_of(plan.kernels, has_int4, &Kernel::precision) && stores_codes(plan.notation))
    upgrade_opset(lowered.model, first_opset_with_4_bits);
  if (plan.notation.format == Format::qoperator) fuse_into_integer_operators(lowered.model, plan, lowered.fused_away);
  if (plan.notation.format == Format::fake_quant) contract_to_fake_quant(lowered.model);
  publish_integer_ports(lowered.model, plan, model);
  return lowered;
}

void publish_rescaling(Model& lowered, const Preparation& preparation) {
  if (!preparation.factors.empty())
    set_metadata(lowered, rescaling_key, serialize(Rescaling{lowered.source.fingerprint, preparation}));
}

}  // namespace bitwright
