#include <algorithm>

#include "bitwright/core/convert.h"
#include "bitwright/rewrite/passes.h"
#include "bitwright/rewrite/pattern.h"

namespace bitwright {
namespace {

constexpr std::int64_t layer_norm_opset = 17;

/// How many of the last axes a ReduceMean averages over, keeping them; 0 if it does anything else.
std::int64_t trailing_axes(const Model& model, NodeId id) {
  auto axes = id == NodeId::none ? std::nullopt : integer_parameter(model, model[id], "axes", 1);
  if (!axes || model[id].get_int("keepdims", 1) == 0) return 0;
  const int rank = rank_of(model, model[id].input(0)).value_or(0);
  for (std::int64_t& axis : *axes) axis -= axis < 0 ? 0 : rank;
  std::ranges::sort(*axes, std::greater());
  for (std::int64_t i = 0; i < std::ssize(*axes); ++i) {
    if ((*axes)[i] != -1 - i) return 0;
  }
  return std::ssize(*axes);
}

/// (x − mean(x)) / sqrt(mean((x − mean(x))²) + epsilon), found from its Sqrt.
struct Standardizing {
  ValueId x;
  std::int64_t axes;
  float epsilon;
  /// The last gives the result.
  std::vector<NodeId> members;
};

/// The nodes that divide `centred` by the value `root`; none if its reader does something else.
std::vector<NodeId> division(const Model& model, ValueId centred, ValueId root) {
  const NodeId next = model.sole_consumer(root);
  if (next == NodeId::none) return {};
  if (model[next].is("Div") && model[next].input(0) == centred) return {next};
  const NodeId last = model[next].is("Reciprocal") ? model.sole_consumer(model[next].output()) : NodeId::none;
  if (last != NodeId::none && model[last].is("Mul") && std::ranges::count(model[last].inputs, centred) == 1)
    return {next, last};
  return {};
}

bool squares_its_input(const Model& model, const Node& node) {
  if (node.is("Mul")) return node.input(1) == node.input(0);
  return node.is("Pow") && scalar_beside(model, node.input(1), node.input(0)) == 2;
}

std::optional<Standardizing> find_standardizing(const Model& model, NodeId root) {
  const auto epsilon = scalar_add(model, model[root].input(0));
  if (!epsilon) return std::nullopt;
  const NodeId variance = interior(model, epsilon->operand, "ReduceMean");
  const std::int64_t axes = trailing_axes(model, variance);
  if (axes == 0 || !is_interior(model, model[variance].input(0))) return std::nullopt;

  const NodeId square = model[model[variance].input(0)].producer;
  if (!squares_its_input(model, model[square])) return std::nullopt;
  const ValueId centred = model[square].input(0);
  const NodeId centre = made_by(model, centred, "Sub");
  if (centre == NodeId::none) return std::nullopt;
  const NodeId mean = interior(model, model[centre].input(1), "ReduceMean");
  if (trailing_axes(model, mean) != axes || model[mean].input(0) != model[centre].input(0)) return std::nullopt;

  std::vector members{mean, centre, square, variance, epsilon->node, root};
  std::ranges::copy(division(model, centred, model[root].output()), back_inserter(members));
  const auto is_inside = [&](Use use) { return std::ranges::count(members, use.node) > 0; };
  if (members.back() == root || model[centred].output_count > 0 || !std::ranges::all_of(model[centred].uses, is_inside))
    return std::nullopt;
  return Standardizing{model[mean].input(0), axes, static_cast<float>(epsilon->number), members};
}

/// Takes in the `op` that follows, if its constant has the normalized shape, and returns that constant.
ValueId take_parameter(Change& change, const Model& model, Standardizing& norm, std::string_view op) {
  const NodeId next = model.sole_consumer(model[norm.members.back()].output());
  const auto affine = next != NodeId::none && model[next].is(op) ? Affine::of(model, model[next]) : std::nullopt;
  if (!affine) return ValueId::none;
  const Tensor& tensor = *model.constant(affine->constant);
  if (tensor.rank() < norm.axes || tensor.rank() > rank_of(model, norm.x).value_or(static_cast<int>(norm.axes)))
    return ValueId::none;
  const Shape shape(tensor.shape().end() - norm.axes, tensor.shape().end());
  for (std::int64_t axis = 0; axis < norm.axes; ++axis) {
    if (extent_of(model, norm.x, axis - norm.axes).value_or(std::max<std::int64_t>(shape[axis], 2)) != shape[axis])
      return ValueId::none;
  }
  if (element_count(shape) != tensor.size()) return ValueId::none;
  norm.members.push_back(next);
  return shape == tensor.shape() ? affine->constant
                                 : change.add_constant(model[affine->constant].name, tensor.reshaped(shape));
}

Rewrite match_fuse_layer_norm(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  auto norm = find_standardizing(model, id);
  if (!norm || !is_single_or_half(model, norm->x)) return no_match;
  Change change(model);
  std::vector inputs{norm->x, take_parameter(change, model, *norm, "Mul")};
  const ValueId bias = take_parameter(change, model, *norm, "Add");
  if (const auto too_old = lacks_opset(model, "LayerNormalization", layer_norm_opset))
    return Decline{too_old->reason, norm->members};
  if (inputs[1] == ValueId::none) {
    Shape shape;
    for (std::int64_t axis = -norm->axes; axis < 0; ++axis)
      shape.push_back(extent_of(model, norm->x, axis).value_or(0));
    if (element_count(shape) == 0) return Decline{"it has no scale, and the size of one is not known"};
    inputs[1] = change.add_constant(
        "ones", convert({shape, std::vector(element_count(shape), 1.0F)}, model[norm->x].type.elem));
  }
  if (bias != ValueId::none) inputs.push_back(bias);
  change.replace(
      model[norm->members.back()].output(),
      change.add("LayerNormalization", inputs, {{"axis", -norm->axes}, {"epsilon", norm->epsilon}}, norm->members[0]));
  for (std::size_t i = 1; i < norm->members.size(); ++i) change.absorb(norm->members[i]);
  return change;
}

}  // namespace

Pass fuse_layer_norm() {
  return {.name = "fuse-layer-norm",
          .description = "Makes a LayerNormalization of its means, square root, scale and shift",
          .run = at_each({"Sqrt"}, match_fuse_layer_norm),
          .before = {"fold-input-affine", "sink-transposes"},
          .after = {"merge-duplicate-nodes"}};
}

}  // namespace bitwright
