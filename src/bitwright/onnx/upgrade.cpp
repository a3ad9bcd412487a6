#include "bitwright/onnx/upgrade.h"

#include <algorithm>
#include <array>

#include "bitwright/core/convert.h"
#include "bitwright/core/error.h"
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

/// Before opset 11, nearest-neighbour resizing rounded up along the axes that shrink, and down along the others.
std::optional<std::string> old_nearest_mode(const Model& model, const Node& node) {
  const Tensor* scales = model.constant(node.input(1));
  if (!scales || node.get<std::string>("mode", "nearest") != "nearest") return "floor";
  const auto factors = to_vector<float>(*scales);
  if (std::ranges::all_of(factors, [](float factor) { return factor >= 1; })) return "floor";
  if (std::ranges::all_of(factors, [](float factor) { return factor <= 1; })) return "ceil";
  return std::nullopt;
}

void upgrade_resize(Model& model, NodeId id) {
  const Node& node = model[id];
  if (model.opset() < 11) {
    model.set_operator(id, "Resize",
                       {{"mode", node.get<std::string>("mode", "nearest")},
                        {"coordinate_transformation_mode", "asymmetric"},
                        {"nearest_mode", old_nearest_mode(model, node).value_or("floor")}});
    model.set_input({id, 2}, node.input(1));
    model.set_input({id, 1}, ValueId::none);
  } else if (const Tensor* scales = model.constant(node.input(2)); scales && scales->size() == 0) {
    model.set_input({id, 2}, ValueId::none);
  }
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

  const auto value = [&](const char* suffix) { return model.add_value(node.scope, model[output].name + suffix); };
  const ValueId shape = value("_shape");
  const ValueId rows = value("_rows");
  const ValueId result = value("_flat");
  model.insert_before(id, {"Shape", {input}, {shape}});
  model.insert_before(id, {"Flatten", {input}, {rows}, {{"axis", axis}}});
  model.set_input({id, 0}, rows);
  model.set_node_output(id, 0, result);
  model.insert_after(id, {"Reshape", {result, shape}, {output}});
}

/// What opsets after 13 have changed, other than by making inputs of attributes.
void upgrade_attributes(Model& model, NodeId id, std::int64_t opset) {
  const Node& node = model[id];
  const auto passes = [&](std::int64_t since) { return model.opset() < since && since <= opset; };
  Attributes attributes = node.attributes;
  if (node.is("RoiAlign") && passes(16)) attributes["coordinate_transformation_mode"] = "output_half_pixel";
  if (node.is("Split") && passes(18) && node.input(1) == ValueId::none)
    attributes["num_outputs"] = std::ssize(node.outputs);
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
}

bool can_upgrade(const Model& model, const Node& node, std::int64_t opset) {
  if (node.is("GroupNormalization")) return opset < 21;
  if (node.is("BatchNormalization") && node.outputs.size() > 1 && model.opset() < 14 && opset >= 14) return false;
  if (model.opset() >= quantization_opset) return true;
  if (node.is("Upsample") || node.is("Scatter")) return true;
  if (node.is("Resize") && model.opset() < 11) return old_nearest_mode(model, node).has_value();
  if (node.is("Scan") || node.is("MeanVarianceNormalization")) return model.opset() >= 9;
  if (node.is("BatchNormalization")) return node.get_int("spatial", 1) == 1;
  if (node.is("Dropout")) return model.opset() >= 10 || node.outputs.size() == 1;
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
