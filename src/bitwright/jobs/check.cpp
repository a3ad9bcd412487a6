#include "bitwright/check.h"

namespace bitwright {

CheckResult check(const Model& quantized, const Target& target, const Context& context) {
  CheckResult result{target.name, violations_of(quantized, target)};
  if (const auto found = backend_for(target, context)->audit({quantized}))
    result.surviving_pairs = found->surviving_pairs;
  if (auto warning = shape_warning(quantized, target))
    context.monitor().warn(result.warnings.emplace_back(*std::move(warning)));
  return result;
}

}  // namespace bitwright
