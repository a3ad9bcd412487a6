#include "bitwright/quant/known.h"

#include <unordered_map>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/graph/operators.h"

namespace bitwright {
namespace {

const Encoding* encoding_by_name(const Encodings& encodings, const Value& value) {
  auto found = encodings.tensors.find(value.name);
  for (auto alias = value.aliases.begin(); found == encodings.tensors.end() && alias != value.aliases.end(); ++alias)
    found = encodings.tensors.find(*alias);
  return found == encodings.tensors.end() ? nullptr : &found->second;
}

Encoding with_axis(Encoding encoding, const Value& value, int axis, const std::string& source) {
  const Shape shape = value.type.fixed_shape().value_or(Shape{});
  if (encoding.scales.size() == 1) return encoding;
  const int given = encoding.axis.value_or(axis);
  encoding.axis = given < 0 ? given + static_cast<int>(shape.size()) : given;
  if (*encoding.axis < 0 || *encoding.axis >= std::ssize(shape) ||
      shape[*encoding.axis] != std::ssize(encoding.scales)) {
    fail("{}: '{}' has {} scales, which do not run along axis {} of its shape {}; give the encodings of this model",
         source, value.name, encoding.scales.size(), given, to_string(shape));
  }
  return encoding;
}

void warn_of(Monitor& monitor, const Encodings& encodings, const std::vector<std::string>& names,
             std::string_view why) {
  if (!names.empty())
    monitor.warn(
        fmt::format("{}: the encodings of {} are not used, as {}", encodings.source, quoted_list(names, 3), why));
}

}  // namespace

KnownEncodings known_encodings(const Model& model, const Plan& imported) {
  KnownEncodings known;
  for (const auto& [id, quantizer] : imported.values) known.activations.emplace(id, imported[quantizer].encoding);
  for (const auto& [use, quantizer] : imported.uses) {
    const ValueId id = model[use.node].input(use.slot);
    if (model.constant(id)) {
      known.weights.emplace(use, imported[quantizer].encoding);
    } else {
      known.activations.emplace(id, imported[quantizer].encoding);
    }
  }
  for (const Kernel& kernel : imported.kernels) {
    if (kernel.is_layer && !is_quantized(kernel.precision) && !has(model[kernel.node], Trait::quantized))
      known.float_layers.insert(kernel.node);
  }
  return known;
}

void add_encodings(KnownEncodings& known, const Encodings& encodings, const Model& original, const Model& model,
                   Monitor& monitor) {
  std::unordered_map<std::string, const Value*> originals;
  for (std::size_t id = 0; id < original.value_count(); ++id)
    originals.emplace(original[static_cast<ValueId>(id)].name, &original[static_cast<ValueId>(id)]);
  std::vector<std::string> absent;
  for (const auto& [name, encoding] : encodings.tensors) {
    if (!originals.contains(name)) absent.push_back(name);
  }
  if (absent.size() == encodings.tensors.size())
    fail("{} names no tensor of {} (it has {}); give the model that it was made for", encodings.source,
         original.source.name, quoted_list(absent, 3));
  for (std::size_t index = 0; index < model.value_count(); ++index) {
    const auto id = static_cast<ValueId>(index);
    const Encoding* encoding =
        model[id].used() && !model.constant(id) ? encoding_by_name(encodings, model[id]) : nullptr;
    if (encoding && encoding->scales.size() == 1) known.activations[id] = *encoding;
  }
  std::vector<std::string> changed;
  for (const NodeId id : model.nodes()) {
    for (const Weight& weight : weights_of(model, model[id])) {
      const Value& value = model[model[id].inputs[weight.slot]];
      const Encoding* encoding = encoding_by_name(encodings, value);
      const auto before = originals.find(value.name);
      if (!encoding || before == originals.end()) continue;
      if (before->second->constant && before->second->constant != value.constant) {
        changed.push_back(value.name);
      } else {
        known.weights[{id, weight.slot}] = with_axis(*encoding, value, weight.channel_axis, encodings.source);
      }
    }
  }
  warn_of(monitor, encodings, absent, "the model has no such tensors");
  warn_of(monitor, encodings, changed, "rewrites have changed those weights; --disable all keeps them");
  warn_of(monitor, encodings, encodings.skipped, "they are not plain integers of 8 or 16 bits with a finite scale");
}

}  // namespace bitwright
