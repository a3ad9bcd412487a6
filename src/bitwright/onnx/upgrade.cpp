#include "bitwright/onnx/upgrade.h"

#include <algorithm>
#include <array>

#include "bitwright/core/convert.h"
#include "bitwright/core/error.h"
#include "bitwright/graph/parameters.h"
#include "bitwright/onnx/check.h"

namespace bitwright {
namespace {

std::int64_t ir_version_for(std::int64_t opset) { return opset >= 21 ? 10 : opset >= 19 ? 9 : opset >= 15 ? 8 : 7; }

/// From opset `since` on, the attribute is an input.
struct MovedAttribute {
  std::string_view op;
  std::string_view attribute;
  int slot;
  std::int64_t since;
};

constexpr auto moved_attributes = std::to_array<MovedAttribute>({
    {"Upsample", "scales", 1, 9},
    {"Slice", "starts", 1, 10},
    {"Slice", "ends", 2, 10},
    {"Slice", "axes", 3, 10},
    {"TopK", "k", 1, 10},
    {"Clip", "min", 1, 11},
    {"Clip", "max", 2, 11},
    {"Pad", "pads", 1, 11},
    {"Pad", "value", 2, 11},
    {"Dropout", "ratio", 1, 12},
    {"Squeeze", "axes", 1, 13},
    {"Unsqueeze", "axes", 1, 13},
    {"Split", "split", 1, 13},
    {"ReduceSum", "axes", 1, 13},
    {"ReduceL1", "axes", 1, 18},
    {"ReduceL2", "axes", 1, 18},
    {"ReduceLogSum", "axes", 1, 18},
    {"ReduceLogSumExp", "axes", 1, 18},
    {"ReduceMax", "axes", 1, 18},
    {"ReduceMean", "axes", 1, 18},
    {"ReduceMin", "axes", 1, 18},
    {"ReduceProd", "axes", 1, 18},
    {"ReduceSumSquare", "axes", 1, 18},
});

/// A lone float becomes a scalar of the type of the data that it goes with.
Tensor as_input(const Attribute& attribute, ElemType data_type) {
  if (const auto* numbers = std::get_if<Ints>(&attribute)) return Tensor::list(*numbers);
  if (const auto* numbers = std::get_if<std::vector<float>>(&attribute)) return Tensor::list(*numbers);
  if (const auto* number = std::get_if<std::int64_t>(&attribute)) return Tensor::list(Ints{*number});
  constexpr float largest_half = 65504;
  const float number = std::get<float>(attribute);
  if (data_type == ElemType::float16)
    return convert(Tensor::scalar(std::clamp(number, -largest_half, largest_half)), data_type);
  return convert(Tensor::scalar(number), data_type == ElemType::float64 ? data_type : ElemType::float32);
}

void drop_attribute(Model& model, NodeId id, const std::string& name) {
  Attributes attributes = model[id].attributes;
  attributes.erase(name);
  model.set_operator(id, model[id].op, std::move(attributes));
}

void move_attributes_to_inputs(Model& model, NodeId id, std::int64_t opset) {
  const Node& node = model[id];
  for (const auto& moved : moved_attributes) {
    const auto found = node.attributes.find(moved.attribute);
    if (node.op != moved.op || model.opset() >= moved.since || opset < moved.since || found == node.attributes.end())
      continue;
    const std::string name(moved.attribute);
    const Tensor input = as_input(found->second, model[node.input(0)].type.elem);
    model.set_input({id, moved.slot}, model.add_constant(node.scope, name, input));
    drop_attribute(model, id, name);
  }
}

/// Adds nodes before one node, and names their outputs after its own.
class Prelude {
 public:
  Prelude(Model& model, NodeId id) : model_(model), id_(id), name_(model[model[id].output()].name) {}

  ValueId value(const char* suffix) const { return model_.add_value(model_[id_].scope, name_ + suffix); }
  ValueId constant(Tensor tensor) const {
    return model_.add_constant(model_[id_].scope, "constant", std::move(tensor));
  }
  ValueId list(Ints numbers) const { return constant(Tensor::list(std::move(numbers))); }

  ValueId add(const char* suffix, std::string op, std::vector<ValueId> inputs, Attributes attributes = {}) const {
    const ValueId output = value(suffix);
    model_.insert_before(id_, {std::move(op), std::move(inputs), {output}, std::move(attributes)});
    return output;
  }

 private:
  Model& model_;
  NodeId id_;
  std::string name_;
};

/// Before opset 11, nearest-neighbour resizing rounded up along the axes that shrink, and down along the others. Where
/// the scales may do both, one Resize shrinks and another enlarges.
void upgrade_old_resize(Model& model, NodeId id) {
  const Node& node = model[id];
  const auto mode = node.get<std::string>("mode", "nearest");
  const auto rounding = [&](const char* nearest_mode) {
    return Attributes{{"mode", mode}, {"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", nearest_mode}};
  };
  ValueId scales = node.input(1);
  const auto may_have = [&](const auto& is_such) {
    return !model.constant(scales) || std::ranges::any_of(to_vector<float>(*model.constant(scales)), is_such);
  };
  const bool shrinks = mode == "nearest" && node.is("Resize") && may_have([](float scale) { return scale < 1; });
  const bool enlarges = may_have([](float scale) { return scale > 1; });
  if (shrinks && enlarges) {
    const Prelude prelude(model, id);
    const ValueId one = prelude.constant(Tensor::scalar(1.0F));
    const ValueId down = prelude.add("_down", "Min", {scales, one});
    model.set_input({id, 0}, prelude.add("_shrunk", "Resize", {node.input(0), ValueId::none, down}, rounding("ceil")));
    scales = prelude.add("_up", "Max", {scales, one});
  }
  model.set_operator(id, "Resize", rounding(shrinks && !enlarges ? "ceil" : "floor"));
  model.set_input({id, 2}, scales);
  model.set_input({id, 1}, ValueId::none);
}

void upgrade_resize(Model& model, NodeId id) {
  if (model.opset() < 11) return upgrade_old_resize(model, id);
  // Of its scales and its sizes, the one that does not count was empty. From opset 13 on it must be absent.
  if (const ValueId sizes = model[id].input(3); sizes != ValueId::none)
    model.set_input({id, extent_of(model, sizes, 0) == 0 ? 3 : 2}, ValueId::none);
}

/// The axes from `axis` on become one, which is the last. A Reshape takes a 0 in its shape for "as in the input", so an
/// empty tensor finds its way back only if each of those axes stays behind, as 1 or 0.
ValueId with_joined_axes(const Prelude& prelude, ValueId input, ValueId shape, std::int64_t axis) {
  const auto part = [&](const char* suffix, std::int64_t start, std::int64_t end) {
    return prelude.add(suffix, "Slice", {shape, prelude.list({start}), prelude.list({end})});
  };
  const std::vector parts{
      part("_outer", 0, axis), prelude.add("_kept", "Min", {part("_joined", axis, -1), prelude.list({1})}),
      prelude.add("_length", "ReduceProd", {part("_inner", axis, std::numeric_limits<int>::max())})};
  return prelude.add("_rows", "Reshape",
                     {input, prelude.add("_rows_shape", "Concat", parts, {{"axis", std::int64_t{0}}})});
}

/// Before opset 13 these operators worked on all axes from `axis` on, as one.
void upgrade_softmax(Model& model, NodeId id) {
  const Node& node = model[id];
  const ValueId input = node.input(0);
  const ValueId output = node.output();
  const std::int64_t axis = node.get_int("axis", 1);
  model.set_operator(id, node.op, {{"axis", std::int64_t{-1}}});
  const auto& dims = model[input].type.dims;
  if (axis == -1 || (dims && axis == std::ssize(*dims) - 1)) return;
  const auto may_be_empty = [](const Dim& dim) { return dim.size <= 0; };
  const bool keeps_batch = axis > 0 || (dims && axis < 0 && -axis < std::ssize(*dims));
  const bool can_flatten = dims && std::ranges::none_of(*dims | std::views::drop(keeps_batch ? 1 : 0), may_be_empty);
  const Prelude prelude(model, id);
  const ValueId shape = prelude.add("_shape", "Shape", {input});
  model.set_input({id, 0}, can_flatten ? prelude.add("_rows", "Flatten", {input}, {{"axis", axis}})
                                       : with_joined_axes(prelude, input, shape, axis));
  const ValueId result = prelude.value("_flat");
  model.set_node_output(id, 0, result);
  model.insert_after(id, {"Reshape", {result, shape}, {output}});
}

/// From opset 18 on, equal parts must be asked for by their number, and the runtime then refuses an empty axis.
void upgrade_split(Model& model, NodeId id, Attributes& attributes) {
  const Node& node = model[id];
  const std::int64_t parts = std::ssize(node.outputs);
  if (extent_of(model, node.input(0), node.get_int("axis")) > 0) {
    attributes["num_outputs"] = parts;
    return;
  }
  const Prelude prelude(model, id);
  const ValueId shape = prelude.add("_shape", "Shape", {node.input(0)});
  const ValueId extents = prelude.add("_extents", "Gather", {shape, prelude.list(Ints(parts, node.get_int("axis")))});
  model.set_input({id, 1}, prelude.add("_sizes", "Div", {extents, prelude.list({parts})}));
}

/// What opsets after 13 have changed, other than by making inputs of attributes.
void upgrade_attributes(Model& model, NodeId id, std::int64_t opset) {
  const Node& node = model[id];
  const auto passes = [&](std::int64_t since) { return model.opset() < since && since <= opset; };
  Attributes attributes = node.attributes;
  if (node.is("RoiAlign") && passes(16)) attributes["coordinate_transformation_mode"] = "output_half_pixel";
  if (node.is("Split") && passes(18) && node.input(1) == ValueId::none) upgrade_split(model, id, attributes);
  if (node.is("GridSample") && passes(20)) {
    const auto mode = node.get<std::string>("mode", "bilinear");
    attributes["mode"] = mode.starts_with("bi") ? mode.substr(2) : mode;
  }
  if (node.is("DFT") && passes(20)) {
    attributes.erase("axis");
    model.set_input({id, 2}, model.add_constant(node.scope, "axis", Tensor::scalar(node.get_int("axis", 1))));
  }
  model.set_operator(id, node.op, attributes);
}

void upgrade_to_13(Model& model, NodeId id) {
  const Node& node = model[id];
  if (node.is("Upsample") || node.is("Resize")) upgrade_resize(model, id);
  if (node.is("Softmax") || node.is("LogSoftmax") || node.is("Hardmax")) upgrade_softmax(model, id);
  if (node.is("Scatter")) model.set_operator(id, "ScatterElements", node.attributes);
  if (node.is("BatchNormalization")) drop_attribute(model, id, "spatial");
  if (node.is("Dropout") && model.opset() < 10 && node.outputs.size() > 1) model.set_node_output(id, 1, ValueId::none);
}

bool can_upgrade(const Model& model, const Node& node, std::int64_t opset) {
  if (node.is("GroupNormalization")) return opset < 21;
  if (node.is("BatchNormalization") && node.outputs.size() > 1 && model.opset() < 14 && opset >= 14) return false;
  if (model.opset() >= quantization_opset) return true;
  if (node.is("Upsample") || node.is("Scatter")) return true;
  if (node.is("Scan") || node.is("MeanVarianceNormalization")) return model.opset() >= 9;
  if (node.is("BatchNormalization")) return node.get_int("spatial", 1) == 1;
  // The mask of an older Dropout holds zeros, and that of a newer one holds ones.
  if (node.is("Dropout") && model.opset() < 12)
    return node.outputs.size() < 2 || node.outputs[1] == ValueId::none || !model[node.outputs[1]].used();
  // The runtime keeps some operators of its own in the standard domain, from opset 1 to well past 13.
  return is_standard_operator(node.op, quantization_opset) || model.opset() >= 10;
}

}  // namespace

std::optional<std::string> upgrade_obstacle(const Model& model, std::int64_t opset) {
  if (model.opset() >= opset) return std::nullopt;
  for (const NodeId id : model.nodes()) {
    if (!model[id].domain.empty() || can_upgrade(model, model[id], opset)) continue;
    const std::string subject = opset == quantization_opset ? fmt::format("integer layers need opset {}, which", opset)
                                                            : fmt::format("opset {}", opset);
    return fmt::format("{} has no equal of the {} '{}' of opset {}", subject, model[id].op, model.label(id),
                       model.opset());
  }
  return std::nullopt;
}

void upgrade_opset(Model& model, std::int64_t opset) {
  if (model.opset() >= opset && opset >= quantization_opset) return;
  if (opset < quantization_opset || opset > newest_upgrade_opset)
    fail("the opset cannot be raised to {}; give one from {} to {}", opset, quantization_opset, newest_upgrade_opset);
  if (const auto obstacle = upgrade_obstacle(model, opset)) fail("{}; export the model with a newer opset", *obstacle);
  for (const NodeId id : model.nodes()) {
    if (!model[id].domain.empty()) continue;
    move_attributes_to_inputs(model, id, opset);
    if (model.opset() < quantization_opset) upgrade_to_13(model, id);
    upgrade_attributes(model, id, opset);
  }
  model.opsets[""] = opset;
  model.ir_version = std::max(model.ir_version, ir_version_for(opset));
}

}  // namespace bitwright
