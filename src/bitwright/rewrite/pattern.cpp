#include "bitwright/rewrite/pattern.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace bitwright {

NodeId made_by(const Model& model, ValueId id, std::string_view op) {
  const NodeId producer = id == ValueId::none ? NodeId::none : model[id].producer;
  return producer != NodeId::none && model[producer].is(op) ? producer : NodeId::none;
}

bool is_interior(const Model& model, ValueId id) {
  if (id == ValueId::none || model[id].producer == NodeId::none || model[id].output_count > 0) return false;
  const std::vector<Use>& uses = model[id].uses;
  const bool one_reader = uses.size() == 1 || (uses.size() == 2 && uses[0].node == uses[1].node);
  return one_reader && model[uses[0].node].scope == model[id].scope;
}

NodeId interior(const Model& model, ValueId id, std::string_view op) {
  return is_interior(model, id) ? made_by(model, id, op) : NodeId::none;
}

std::optional<double> scalar_beside(const Model& model, ValueId constant, ValueId other) {
  const auto number = number_of(model, constant);
  return number && rank_of(model, constant) <= rank_of(model, other).value_or(0) ? number : std::nullopt;
}

std::optional<Affine> Affine::of(const Model& model, const Node& node) {
  if (!has(node, Trait::arithmetic)) return std::nullopt;
  const int slot = model.constant(node.input(1)) ? 1 : 0;
  const Tensor* constant = model.constant(node.input(slot));
  if (!constant || !is_float(constant->type()) || model.constant(node.input(1 - slot)) || (slot == 0 && node.is("Div")))
    return std::nullopt;
  return Affine{node.input(1 - slot), node.input(slot)};
}

std::vector<double> Affine::scales(const Node& node, std::vector<double> numbers) const {
  if (node.is("Add") || (node.is("Sub") && node.input(0) == operand)) return {};
  for (double& number : numbers) number = node.is("Mul") ? number : node.is("Div") ? 1 / number : -1;
  return numbers;
}

std::vector<double> Affine::shifts(const Node& node, std::vector<double> numbers) const {
  if (node.is("Mul") || node.is("Div")) return {};
  if (node.is("Sub") && node.input(0) == operand) std::ranges::transform(numbers, numbers.begin(), std::negate());
  return numbers;
}

std::optional<ScalarAdd> scalar_add(const Model& model, ValueId id) {
  const NodeId add = interior(model, id, "Add");
  const auto affine = add == NodeId::none ? std::nullopt : Affine::of(model, model[add]);
  if (!affine) return std::nullopt;
  const auto number = scalar_beside(model, affine->constant, affine->operand);
  return number ? std::optional(ScalarAdd{add, affine->operand, *number}) : std::nullopt;
}

bool is_close(const Rewriter& rewriter, double value, double wanted) {
  return std::abs(value - wanted) <= (rewriter.settings().approximate ? 1.0 / 127 : 1e-6 * std::abs(wanted));
}

bool is_single_or_half(const Model& model, ValueId id) {
  return model[id].type.elem == ElemType::float32 || model[id].type.elem == ElemType::float16;
}

std::optional<Decline> lacks_opset(const Model& model, std::string_view op, std::int64_t since) {
  if (model.opset() >= since) return std::nullopt;
  return Decline{
      fmt::format("{} needs opset {}, and the model has {}; raise it with --opset", op, since, model.opset())};
}

Change bypass(const Model& model, NodeId id, ValueId input) {
  Change change(model);
  change.absorb(id);
  change.replace(model[id].output(), input);
  return change;
}

void replace_by_reshape(Change& change, const Model& model, ValueId old, ValueId input, const Ints& shape,
                        NodeId predecessor) {
  const ValueId constant = change.add_constant(model[old].name + "_shape", Tensor::list(shape));
  change.replace(old, change.add("Reshape", {input, constant}, {}, predecessor));
}

bool needs_own_name(const Model& model, ValueId output, ValueId input) {
  const Value& value = model[input];
  return model[output].output_count > 0 &&
         (value.producer == NodeId::none || value.output_count > 0 || value.scope != model[output].scope);
}

std::size_t quick_hash(const Tensor& tensor) {
  constexpr std::size_t sample = 1024;
  const std::string_view bytes = tensor.bytes();
  std::size_t hash = bytes.size();
  for (const std::size_t start : {std::size_t{0}, bytes.size() / 2, bytes.size() - std::min(sample, bytes.size())})
    hash = hash * 31 + std::hash<std::string_view>{}(bytes.substr(start, sample));
  return hash;
}

}  // namespace bitwright
