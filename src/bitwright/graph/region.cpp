#include "bitwright/graph/region.h"

#include <string>
#include <unordered_map>

namespace bitwright {

Region cut_region(const Model& model, std::span<const NodeId> nodes, std::span<const ValueId> outputs) {
  Region region;
  Model& cut = region.model;
  cut.ir_version = model.ir_version;
  cut.opsets = model.opsets;
  cut.source.name = model.source.name;

  std::unordered_map<ValueId, ValueId> inside{{ValueId::none, ValueId::none}};
  const auto copy_of = [&](ValueId id) { return cut.add_value(GraphId::main, model[id].name, model[id].type); };
  const auto port_of = [&](ValueId id, const std::string& name) {
    return Port{name, inside.at(id), {model[id].type.elem}};
  };
  for (const NodeId id : nodes) {
    Node node = model[id];
    node.origins.clear();
    for (ValueId& input : node.inputs) {
      if (!inside.contains(input)) {
        inside[input] = copy_of(input);
        if (const Tensor* constant = model.constant(input)) {
          cut.set_constant(inside[input], *constant);
        } else {
          cut.add_input(GraphId::main, port_of(input, "input" + std::to_string(region.inputs.size())));
          region.inputs.push_back(input);
        }
      }
      input = inside[input];
    }
    for (ValueId& output : node.outputs) {
      if (output != ValueId::none) output = inside[output] = copy_of(output);
    }
    cut.append(GraphId::main, std::move(node));
  }
  for (const ValueId id : outputs) {
    cut.add_output(GraphId::main, port_of(id, "output" + std::to_string(cut.outputs().size())));
  }
  return region;
}

}  // namespace bitwright
