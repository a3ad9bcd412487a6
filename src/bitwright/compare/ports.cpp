#include <algorithm>

#include "bitwright/compare/match.h"
#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/graph/operators.h"
#include "bitwright/graph/parameters.h"

namespace bitwright {
namespace {

std::vector<std::string> names_of(const std::vector<Port>& ports) { return transformed(ports, &Port::name); }

ValueType with_axes_in(const ValueType& type, const Ints& order) {
  return {type.elem,
          transformed(order, [&](std::int64_t axis) { return type.dims.value_or(std::vector<Dim>{}).at(axis); })};
}

/// An exporter's symbols, and whether it fixed a dimension at all, say nothing of the model.
bool may_agree(const ValueType& a, const ValueType& b) {
  const auto agree = [](const Dim& x, const Dim& y) { return !x.fixed() || !y.fixed() || x.size == y.size; };
  return a.elem == b.elem && (!a.dims || !b.dims || std::ranges::equal(*a.dims, *b.dims, agree));
}

/// Returns the order of axes that makes an image of type `b` one of type `a`, if only its channels lie elsewhere.
std::optional<Ints> channel_move(const ValueType& a, const ValueType& b) {
  if (may_agree(a, b) || !b.dims || b.dims->size() != 4) return std::nullopt;
  for (const Ints& order : {Ints{0, 3, 1, 2}, Ints{0, 2, 3, 1}}) {
    if (may_agree(a, with_axes_in(b, order))) return order;
  }
  return std::nullopt;
}

/// Returns the order of axes that puts a port's channels first, if an operator on images near it shows where they are.
/// It looks from an input towards its readers, and from an output towards its writer.
std::optional<Ints> to_channels_first(const Model& model, ValueId value, bool is_input) {
  Ints order{0, 1, 2, 3};
  while (value != ValueId::none && (is_input ? !model[value].uses.empty() : model[value].producer != NodeId::none)) {
    const Node& node = model[is_input ? model[value].uses[0].node : model[value].producer];
    if (node.is("Conv") || node.is("ConvTranspose") || node.is("DepthToSpace") || has(node, Trait::pools)) return order;
    if (const auto moved = node.is("Transpose") ? permutation_of(model, node) : std::nullopt;
        moved && moved->size() == 4) {
      order = transformed(is_input ? *moved : inverse(*moved), [&](std::int64_t axis) { return order[axis]; });
    } else if (!has(node, Trait::elementwise) && !node.op.ends_with("uantizeLinear") && !node.is("Pad") &&
               !node.is("Resize") && !node.is("Concat") && !node.is("Softmax")) {
      break;
    }
    value = is_input ? node.output() : node.input(model.constant(node.input(0)) ? 1 : 0);
  }
  return std::nullopt;
}

/// Where an image's sides equal its channels, only the graphs show that a TFLite file has moved them.
std::optional<Ints> hidden_channel_move(const Model& a, const Port& first, Model& b, const Port& second,
                                        bool is_input) {
  if (!may_agree(first.type, second.type) || second.type.dims.value_or(std::vector<Dim>{}).size() != 4)
    return std::nullopt;
  const auto of_a = to_channels_first(a, first.value, is_input);
  const auto of_b = to_channels_first(b, second.value, is_input);
  if (!of_a || !of_b || of_a == of_b) return std::nullopt;
  Ints order = transformed(inverse(*of_a), [&](std::int64_t axis) { return (*of_b)[axis]; });
  if ((order != Ints{0, 3, 1, 2} && order != Ints{0, 2, 3, 1}) ||
      !may_agree(first.type, with_axes_in(second.type, order)))
    return std::nullopt;
  // The shapes would not show this move to what runs the file, so it is written again.
  b.source.tflite = {};
  return order;
}

/// Gives the images of `b` the layout that they have in `a`.
void match_layouts(const Model& a, Model& b) {
  if (a.inputs().size() != b.inputs().size() || a.outputs().size() != b.outputs().size()) return;
  const bool has_twin = a.source.is_tflite() != b.source.is_tflite();
  for (std::size_t i = 0; const std::size_t own : port_order(a.inputs(), b.inputs())) {
    const Port port = b.inputs()[own];
    const Port& wanted = a.inputs()[i++];
    auto order = channel_move(wanted.type, port.type);
    if (!order && has_twin) order = hidden_channel_move(a, wanted, b, port, true);
    if (!order) continue;
    const ValueId moved = b.add_value(GraphId::main, port.name + "_moved", port.type);
    b.replace_uses(port.value, moved);
    b.retype_input(own, with_axes_in(port.type, *order));
    b.insert_after_definition(port.value, {"Transpose", {port.value}, {moved}, {{"perm", inverse(*order)}}});
    b.source.bytes = 0;
  }
  for (std::size_t i = 0; const std::size_t own : port_order(a.outputs(), b.outputs())) {
    const Port port = b.outputs()[own];
    const Port& wanted = a.outputs()[i++];
    auto order = channel_move(wanted.type, port.type);
    if (!order && has_twin) order = hidden_channel_move(a, wanted, b, port, false);
    if (!order) continue;
    const ValueId moved = b.add_value(GraphId::main, port.name + "_moved", with_axes_in(port.type, *order));
    b.append(GraphId::main, {"Transpose", {port.value}, {moved}, {{"perm", *order}}});
    b.set_graph_output(GraphId::main, own, moved);
    b.retype_output(own, b[moved].type);
    b.source.bytes = 0;
  }
}

void require_alike(std::string_view kind, const Model& a, const Model& b,
                   const std::vector<Port>& (Model::*of)() const) {
  const std::vector<Port>& first = (a.*of)();
  const std::vector<Port>& second = (b.*of)();
  if (first.size() != second.size()) {
    fail("{} has {} ({}), and {} has {} ({}); give two forms of one model", a.source.name, counted(first.size(), kind),
         quoted_list(names_of(first)), b.source.name, second.size(), quoted_list(names_of(second)));
  }
  const std::vector<std::size_t> order = port_order(first, second);
  for (std::size_t i = 0; i < first.size(); ++i) {
    const Port& other = second[order[i]];
    if (may_agree(first[i].type, other.type)) continue;
    fail("the {} '{}' of {} is {}, and '{}' of {} is {}; give two forms of one model", kind, first[i].name,
         a.source.name, to_string(first[i].type), other.name, b.source.name, to_string(other.type));
  }
}

}  // namespace

Model with_inputs_of(const Model& a, Model b, Monitor& monitor) {
  match_layouts(a, b);
  require_alike("input", a, b, &Model::inputs);
  require_alike("output", a, b, &Model::outputs);
  const std::vector<std::string> names = names_of(a.inputs());
  if (std::ranges::is_permutation(names, names_of(b.inputs()))) return b;
  monitor.note(fmt::format("the inputs {} of {} are taken to be {}, in that order", quoted_list(names_of(b.inputs())),
                           b.source.name, quoted_list(names)));
  for (std::size_t i = 0; i < names.size(); ++i) b.rename_input(i, names[i]);
  return b;
}

}  // namespace bitwright
