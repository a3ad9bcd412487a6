#include "bitwright/quant/lower.h"

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/onnx/upgrade.h"
#include "bitwright/quant/writer.h"

namespace bitwright {

Lowered lower(const Model& model, const Plan& plan) {
  if (plan.fingerprint != model.source.fingerprint)
    fail("the plan was not made for {}; plan that model again", model.source.name);
  Lowered lowered{model};
  ConstantPool constants(lowered.model);
  write_static_kernels(lowered.model, plan, constants, lowered.fused_away);
  write_dynamic_kernels(lowered.model, plan, constants);
  write_stored_weights(lowered.model, plan, constants);
  if (std::ranges::any_of(plan.kernels, computes_in_integers, &Kernel::precision)) upgrade_opset(lowered.model);
  if (plan.notation.format == Format::qoperator) fuse_into_integer_operators(lowered.model, plan, lowered.fused_away);
  return lowered;
}

}  // namespace bitwright
