#include "bitwright/graph/patch.h"

#include <algorithm>
#include <stdexcept>

namespace bitwright {

ValueId Patch::add_constant(std::string name, Tensor tensor) {
  const ValueId id = next_value();
  additions_.push_back({.name = std::move(name), .constant = std::move(tensor)});
  return id;
}

ValueId Patch::add(std::string op, std::vector<ValueId> inputs, Attributes attributes, NodeId successor_of) {
  const ValueId id = next_value();
  additions_.push_back({.name = op,
                        .node = {std::move(op), std::move(inputs), {id}, std::move(attributes)},
                        .successor_of = successor_of});
  return id;
}

void Patch::replace(ValueId old, ValueId replacement) { replacements_.emplace_back(old, replacement); }

void Patch::absorb(NodeId node) { additions_.at(additions_.size() - 1).absorbed.push_back(node); }

void Patch::apply(Model& model, NodeId anchor) const {
  if (model.value_count() != first_new_value_) throw std::logic_error("the model has changed since the patch was made");
  const GraphId scope = model[anchor].scope;
  for (const Addition& addition : additions_) {
    if (addition.constant) {
      model.add_constant(scope, addition.name, *addition.constant);
      continue;
    }
    model.add_value(scope, model.label(anchor) + "_" + addition.name);
    const NodeId added = model.insert_before(anchor, addition.node);
    if (addition.successor_of != NodeId::none) model.take_identity(added, addition.successor_of);
    for (const NodeId absorbed : addition.absorbed) model.add_origins(added, model[absorbed].origins);
  }
  for (const auto& [old, replacement] : replacements_) {
    if (static_cast<std::size_t>(replacement) >= first_new_value_) {
      model.set_name(replacement, model[old].name);
      if (!model.constant(replacement)) model.set_type(replacement, model[old].type);
    }
    model.replace_uses(old, replacement);
  }
  for (const auto& [old, replacement] : replacements_) remove_if_dead(model, model[old].producer);
}

bool remove_if_dead(Model& model, NodeId node) {
  const auto read = [&](ValueId output) { return output != ValueId::none && model[output].used(); };
  bool removed = false;
  for (std::vector<NodeId> pending{node}; !pending.empty();) {
    const NodeId id = pending.back();
    pending.pop_back();
    if (id == NodeId::none || !model.contains(id) || std::ranges::any_of(model[id].outputs, read)) continue;
    const std::vector<ValueId> dependencies = model.dependencies(id);
    model.remove(id);
    for (const ValueId value : dependencies) {
      pending.push_back(model[value].producer);
      model.drop_if_unused(value);
    }
    removed = true;
  }
  return removed;
}

}  // namespace bitwright
