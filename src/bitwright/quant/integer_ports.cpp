#include "bitwright/quant/integer_ports.h"

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/onnx/metadata.h"
#include "bitwright/quant/writer.h"

namespace bitwright {
namespace {

/// Returns `ElemType::undefined` unless the port was made of integers, and its counterpart has floats.
ElemType type_to_restore(const PortEncodings& table, const std::vector<Port>& ports, std::size_t index,
                         const std::vector<Port>& float_ports) {
  const Port& port = ports[index];
  auto original = std::ranges::find(float_ports, port.name, &Port::name);
  // The ports of a twin from another tool have other names.
  if (original == float_ports.end() && ports.size() == float_ports.size())
    original = std::next(float_ports.begin(), static_cast<int>(index));
  const bool was_float = original != float_ports.end() && is_float(original->type.elem);
  return table.contains(port.name) && was_float && table.at(port.name).type == port.type.elem ? original->type.elem
                                                                                              : ElemType::undefined;
}

}  // namespace

PortEncodings published_ports(const Model& model) {
  return within(model.source.name, [&] { return parse_ports(metadata(model, ports_key).value_or("{}")); });
}

void publish_integer_ports(Model& model, const Plan& plan, const Model& planned) {
  if (plan.integer_ports.empty()) return;
  PortEncodings table = published_ports(model);
  for (const auto* ports : {&planned.inputs(), &planned.outputs()}) {
    for (const Port& port : *ports) {
      if (plan.integer_ports.contains(port.name)) table[port.name] = plan[plan.values.at(port.value)].encoding;
    }
  }
  set_metadata(model, ports_key, serialize_ports(table));
}

Model with_float_ports(Model model, const Model& original) {
  const PortEncodings table = published_ports(model);
  ConstantPool constants(model);
  for (std::size_t i = 0; i < model.inputs().size(); ++i) {
    const Port port = model.inputs()[i];
    const ElemType type = type_to_restore(table, model.inputs(), i, original.inputs());
    if (type == ElemType::undefined) continue;
    const Encoding& encoding = table.at(port.name);
    // Its file no longer stands for it.
    model.source.bytes = 0;
    const std::vector<Use> readers = model[port.value].uses;
    model.retype_input(i, {type, port.type.dims});
    Cursor cursor = Cursor::after_definition(model, port.value);
    const ValueId codes = cursor.quantize(cursor.cast(port.value, ElemType::float32), encoding, port.name, constants);
    for (const Use use : readers) model.set_input(use, codes);
  }
  for (std::size_t i = 0; i < model.outputs().size(); ++i) {
    const Port port = model.outputs()[i];
    const ElemType type = type_to_restore(table, model.outputs(), i, original.outputs());
    if (type == ElemType::undefined) continue;
    const Encoding& encoding = table.at(port.name);
    model.source.bytes = 0;
    Cursor cursor = Cursor::after_definition(model, port.value);
    model.set_graph_output(GraphId::main, i,
                           cursor.cast(cursor.dequantize(port.value, encoding, port.name, constants), type));
    model.retype_output(i, {type, port.type.dims});
  }
  return model;
}

}  // namespace bitwright
