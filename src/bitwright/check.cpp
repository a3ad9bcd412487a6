#include "bitwright/check.h"

namespace bitwright {

CheckResult check(const Model& quantized, const Target& target, const Context& context) {
  CheckResult result{target.name, violations_of(quantized, target)};
  if (const auto found = audit({quantized}, context_for(target, context)))
    result.surviving_pairs = found->surviving_pairs;
  if (auto warning = shape_warning(quantized, target))
    context.monitor().warn(result.warnings.emplace_back(*std::move(warning)));
  return result;
}

}  // namespace bitwright
