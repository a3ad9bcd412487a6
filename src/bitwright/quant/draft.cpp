#include "bitwright/quant/draft.h"

#include <algorithm>

#include "bitwright/graph/operators.h"
#include "bitwright/observe/observers.h"

namespace bitwright {

const std::vector<ValueId>& Draft::results(NodeId id) const {
  const NodeId clamp = following_clamp(model, id);
  return model[clamp == NodeId::none ? id : clamp].outputs;
}

const TensorRule* Draft::tensor_rule(ValueId id) const {
  auto found = tensor_rules.find(model[id].name);
  for (const std::string& alias : model[id].aliases) {
    if (found == tensor_rules.end()) found = tensor_rules.find(alias);
  }
  return found == tensor_rules.end() ? nullptr : &found->second;
}

const Encoding* Draft::known_weights(Use use) const {
  const KnownEncodings* known = options.known;
  return known && known->weights.contains(use) ? &known->weights.at(use) : nullptr;
}

const TensorRule* Draft::result_rule(NodeId id, ValueId result) const {
  if (const TensorRule* own = tensor_rule(result); own || model[result].producer == id) return own;
  return tensor_rule(model[id].output());
}

std::vector<NodeId> Draft::static_readers(ValueId id) const {
  std::vector<NodeId> readers;
  for (const Use use : model[id].uses) {
    if (is_static(use.node) && !float_inputs.contains(use) &&
        std::ranges::count(data_slots(model[use.node]), use.slot) > 0)
      readers.push_back(use.node);
  }
  return readers;
}

const Encoding* Draft::given_encoding(ValueId id) const {
  const auto found = observed.contains(id) ? given.find(observed.at(id)) : given.end();
  return found == given.end() ? nullptr : found->second;
}

}  // namespace bitwright
