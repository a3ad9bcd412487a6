#include <fmt/format.h>

#include <algorithm>

#include "bitwright/core/text.h"
#include "bitwright/graph/operators.h"
#include "bitwright/quant/remarks.h"
#include "bitwright/quant/support.h"

namespace bitwright {
namespace {

std::uint64_t float_bytes_of(const Tensor& tensor) {
  return is_float(tensor.type()) ? byte_count(tensor.type(), tensor.shape()) : 0;
}

/// Trees and sparse constants keep their numbers there.
std::uint64_t float_bytes_in_attributes(const Node& node) {
  std::uint64_t bytes = 0;
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* numbers = std::get_if<std::vector<float>>(&attribute)) bytes += numbers->size() * sizeof(float);
    if (const auto* tensor = std::get_if<Tensor>(&attribute)) bytes += float_bytes_of(*tensor);
    if (const auto* opaque = std::get_if<OpaqueAttribute>(&attribute)) bytes += opaque->bytes.size();
  }
  return bytes;
}

std::string reason_for_float(const Model& model, const Kernel& kernel) {
  const Node& node = model[kernel.node];
  if (!weights_of(model, node).empty()) return kernel.reason.text;
  if (node.attributes.contains("sparse_value"))
    return "it is so sparse that 8 bits for every element would take more room";
  return is_unknown(model, node) ? std::string(unknown_operator_reason) : "this operator's constants are not weights";
}

struct Holders {
  std::vector<std::string> names;
  std::uint64_t bytes = 0;
  bool is_chosen = false;
};

}  // namespace

std::vector<FloatRemainder> float_remainders(const Model& model, const Plan& plan, const Target& target,
                                             std::uint64_t bytes) {
  constexpr std::uint64_t least_bytes = 4096;
  std::map<std::pair<std::string, std::string>, Holders> by_cause;
  std::set<ValueId> counted;
  for (const Kernel& kernel : plan.kernels) {
    const Node& node = model[kernel.node];
    // The floats of these are scales and biases.
    if (is_quantized(kernel.precision) || has(node, Trait::quantized)) continue;
    std::uint64_t own = float_bytes_in_attributes(node);
    for (int slot = 0; slot < std::ssize(node.inputs); ++slot) {
      const Tensor* constant = model.constant(node.inputs[slot]);
      if (constant && !plan.uses.contains({kernel.node, slot}) && counted.insert(node.inputs[slot]).second)
        own += float_bytes_of(*constant);
    }
    if (own == 0) continue;
    Holders& holders = by_cause[{model.user_op(kernel.node), reason_for_float(model, kernel)}];
    holders.names.push_back(model.label(kernel.node));
    holders.bytes += own;
    holders.is_chosen = std::ranges::any_of(target.precisions, [&](Precision precision) {
      return is_quantized(precision) && kernel.is_layer && !obstacle_to(precision, model, kernel.node, target);
    });
  }
  std::multimap<std::uint64_t, FloatRemainder, std::greater<>> largest_first;
  for (const auto& [cause, holders] : by_cause) {
    if (holders.bytes < std::max(least_bytes, bytes / 20 + 1)) continue;
    const auto message = fmt::format("{} ({}% of the result) stay in float in the {} {}: {}", byte_size(holders.bytes),
                                     std::min<std::uint64_t>(100 * holders.bytes / bytes, 100), cause.first,
                                     quoted_list(holders.names, 3), cause.second);
    largest_first.emplace(holders.bytes, FloatRemainder{message, holders.is_chosen});
  }
  return transformed(largest_first, [](const auto& entry) { return entry.second; });
}

}  // namespace bitwright
