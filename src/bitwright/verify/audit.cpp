#include "bitwright/verify/audit.h"

#include <stdexcept>

#include "bitwright/core/error.h"
#include "bitwright/graph/names.h"
#include "bitwright/onnx/check.h"
#include "bitwright/onnx/load.h"

namespace bitwright {

Session check_and_load(const Model& lowered, const Model& original, const Context& context) {
  if (const auto complaint = checker_complaint(lowered); complaint && !checker_complaint(original)) {
    throw std::logic_error("the ONNX checker refuses the quantized model: " + *complaint);
  }
  try {
    return {context.runtime, lowered, {.as_saved = true, .stop = context.stop}};
  } catch (const Error& error) {
    context.open(original);
    throw std::logic_error(fmt::format("the runtime refuses the quantized model: {}", error.what()));
  }
}

std::optional<std::set<NodeId>> unfused_kernels(const Lowered& lowered, const Context& context) {
  std::set<NodeId> unfused;
  if (lowered.fused_away.empty()) return unfused;
  if (!context.runtime.on_cpu()) return std::nullopt;
  const TemporaryFolder folder;
  const Path optimized = folder.path() / "optimized.onnx";
  context.open(lowered.model, {.as_saved = true, .optimized_model = optimized});
  const std::set<std::string> computed = computed_value_names(optimized);
  const ValueNames names = unique_value_names(lowered.model);
  for (const auto& [kernel, value] : lowered.fused_away) {
    if (computed.contains(names.of.at(value))) unfused.insert(kernel);
  }
  return unfused;
}

}  // namespace bitwright
