#include "bitwright/quant/integer_ports.h"

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/core/json.h"
#include "bitwright/onnx/metadata.h"
#include "bitwright/quant/writer.h"

namespace bitwright {
namespace {

using Json = nlohmann::ordered_json;

Json published(const Model& model) {
  const Json table = Json::parse(metadata(model, ports_key).value_or("{}"), nullptr, false);
  if (!table.is_object())
    fail("{}: its metadata '{}' is damaged; quantize the model again", model.source.name, ports_key);
  return table;
}

/// `ElemType::undefined` unless the port was made of integers, and has floats among `float_ports`.
ElemType type_to_restore(const Json& table, const Port& port, const std::vector<Port>& float_ports) {
  const auto original = std::ranges::find(float_ports, port.name, &Port::name);
  const bool was_float = original != float_ports.end() && is_float(original->type.elem);
  return table.contains(port.name) && was_float && !is_float(port.type.elem) ? original->type.elem
                                                                             : ElemType::undefined;
}

Encoding published_encoding(const Json& table, const Port& port) {
  try {
    return Encoding{port.type.elem,
                    codes_of(port.type.elem),
                    {table.at(port.name).at("scale").get<float>()},
                    table.at(port.name).at("zero_point")};
  } catch (const Json::exception& error) {
    fail("the metadata '{}' is damaged ({}); quantize the model again", ports_key, error.what());
  }
}

}  // namespace

void publish_integer_ports(Model& model, const Plan& plan, const Model& planned) {
  if (plan.integer_ports.empty()) return;
  Json table = published(model);
  for (const auto* ports : {&planned.inputs(), &planned.outputs()}) {
    for (const Port& port : *ports) {
      if (!plan.integer_ports.contains(port.name)) continue;
      const Encoding& encoding = plan[plan.values.at(port.value)].encoding;
      table[port.name] = {
          {"type", to_string(encoding.type)}, {"scale", encoding.scales[0]}, {"zero_point", encoding.zero_point}};
    }
  }
  set_metadata(model, ports_key, table.dump(-1, ' ', false, Json::error_handler_t::replace));
}

Model with_float_ports(Model model, const Model& original) {
  const Json table = published(model);
  ConstantPool constants(model);
  for (std::size_t i = 0; i < model.inputs().size(); ++i) {
    const Port port = model.inputs()[i];
    const ElemType type = type_to_restore(table, port, original.inputs());
    if (type == ElemType::undefined) continue;
    const Encoding encoding = published_encoding(table, port);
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
    const ElemType type = type_to_restore(table, port, original.outputs());
    if (type == ElemType::undefined) continue;
    const Encoding encoding = published_encoding(table, port);
    model.source.bytes = 0;
    Cursor cursor = Cursor::after_definition(model, port.value);
    model.set_graph_output(GraphId::main, i,
                           cursor.cast(cursor.dequantize(port.value, encoding, port.name, constants), type));
    model.retype_output(i, {type, port.type.dims});
  }
  return model;
}

}  // namespace bitwright
