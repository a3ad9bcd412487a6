#include "bitwright/import_plan.h"

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/graph/fingerprint.h"
#include "bitwright/graph/operators.h"
#include "bitwright/onnx/upgrade.h"
#include "bitwright/quant/import.h"

namespace bitwright {

ImportResult import_plan(const Model& quantized, Monitor& monitor) {
  Model model = quantized;
  Plan plan = import_quantization(model);
  std::vector<std::string> kept;
  for (const NodeId id : model.nodes()) {
    if (has(model[id], Trait::quantized)) kept.push_back(fmt::format("{} ({})", model.label(id), model[id].op));
  }
  if (plan.kernels.empty() && kept.empty())
    fail("{} is not quantized; give a model with Q and DQ, or with integer operators", quantized.source.name);
  if (plan.kernels.empty())
    fail("{} cannot be imported, as {}; use it as it is", quantized.source.name, upgrade_obstacle(model).value_or(""));
  ImportResult result{.model = as_new_model(std::move(model), "the imported model")};
  // Settling the names may have added Identities, which a plan lists too.
  plan = Records(std::move(plan)).close(result.model);
  plan.fingerprint = result.model.source.fingerprint;
  result.encodings = encodings_of(result.model, plan);
  result.plan =
      make_portable(std::move(plan), result.model, {.rewrites = std::vector<std::string>{}, .imports = false});
  if (!kept.empty())
    monitor.warn(result.warnings.emplace_back(
        fmt::format("{} stay in the graph, as a plan cannot hold them", quoted_list(kept, 3))));
  return result;
}

}  // namespace bitwright
