#include "bitwright/quant/fake_quant.h"

#include <fmt/format.h>

#include <set>

#include "bitwright/onnx/metadata.h"
#include "bitwright/quant/converters.h"
#include "bitwright/quant/writer.h"

namespace bitwright {
namespace {

constexpr const char* fake_domain = "ai.bitwright.quant";
constexpr const char* standard_op = "FakeQuantize";
/// Made of the runtime's own Q and DQ.
constexpr const char* contrib_op = "FakeQuantizeContrib";

std::string definition(const std::string& op, std::int64_t opset) {
  const bool contrib = op == contrib_op;
  return fmt::format(R"(<domain: "{0}", opset_import: ["{1}": {2}]>
      {3} <axis> (x, scale, zero_point) => (y) {{
        codes = {4}QuantizeLinear <axis: int = @axis> (x, scale, zero_point)
        y = {4}DequantizeLinear <axis: int = @axis> (codes, scale, zero_point) }})",
                     fake_domain, contrib ? contrib_domain : "", contrib ? 1 : opset, op,
                     contrib ? "com.microsoft." : "");
}

}  // namespace

void contract_to_fake_quant(Model& model) {
  std::set<std::string> used;
  for (const NodeId id : model.nodes()) {
    const Node& node = model[id];
    const NodeId first = is_dequantize(node) ? model[node.input(0)].producer : NodeId::none;
    if (first == NodeId::none || !is_quantize(model[first]) || model[first].inputs.size() != 3) continue;
    if (!converter_encoding(model, first) || model[first].input(1) != node.input(1) ||
        model[first].input(2) != node.input(2))
      continue;
    const std::string& op = *used.insert(node.domain.empty() ? standard_op : contrib_op).first;
    model.insert_before(id,
                        {op, model[first].inputs, node.outputs, {{"axis", node.get_int("axis", 1)}}, {}, fake_domain});
    model.remove(id);
    if (!model[model[first].output()].used()) model.remove(first);
  }
  for (const std::string& op : used) {
    model.opsets.emplace(fake_domain, 1);
    add_function(model, definition(op, model.opset()));
  }
}

void expand_fake_quant(Model& model) {
  if (model.opsets.erase(fake_domain) == 0) return;
  remove_functions(model);
  for (const NodeId id : model.nodes()) {
    const Node& node = model[id];
    if (node.domain != fake_domain) continue;
    if (node.inputs.size() != 3 || std::ranges::count(node.inputs, ValueId::none) > 0 || node.output() == ValueId::none)
      fail("the {} '{}' lacks its three inputs or its output; write the model again", node.op, model.label(id));
    const std::string domain = node.op == contrib_op ? contrib_domain : "";
    std::vector<ValueId> inputs = node.inputs;
    inputs.at(0) = Cursor::before(model, id).add("QuantizeLinear", inputs, model[node.output()].name + "_q",
                                                 model[node.input(2)].type.elem, node.attributes, domain);
    model.insert_before(id, {"DequantizeLinear", inputs, node.outputs, node.attributes, {}, domain});
    model.remove(id);
  }
}

}  // namespace bitwright
