#include "bitwright/rewrite/shapes.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "bitwright/core/convert.h"
#include "bitwright/graph/parameters.h"
#include "bitwright/onnx/infer_node.h"
#include "bitwright/rewrite/shape_arithmetic.h"

namespace bitwright {
namespace {

/// Stands between the user's symbol, if there is one, and what makes it unique.
constexpr char identity_mark = '\x1f';

/// An extent that equals no other.
Dim unique_extent(ValueId id, std::size_t axis, const std::string& users_symbol = {}) {
  return {-1, fmt::format("{}{}{}.{}", users_symbol, identity_mark, fmt::underlying(id), axis)};
}

/// A fixed number, times the extents of some symbols.
struct Volume {
  double number = 1;
  std::map<std::string, int> powers;

  void multiply(const Dim& dim, int power) {
    if (dim.fixed()) {
      number = power > 0 ? number * static_cast<double>(dim.size) : number / static_cast<double>(dim.size);
      return;
    }
    powers[dim.symbol] += power;
    if (powers[dim.symbol] == 0) powers.erase(dim.symbol);
  }
};

/// The extent that a -1 stands for.
Dim remaining_extent(const std::vector<Dim>& input, const std::vector<Dim>& output, std::size_t axis) {
  Volume all;
  Volume others;
  for (const Dim& dim : input) all.multiply(dim, 1);
  for (std::size_t i = 0; i < output.size(); ++i) {
    if (i == axis) continue;
    if (output[i].fixed()) {
      others.multiply(output[i], 1);
    } else {
      all.multiply(output[i], -1);
    }
  }
  const double ratio = all.number / others.number;
  if (all.powers.empty() && ratio >= 0 && ratio < 0x1p53 && ratio == std::floor(ratio))
    return {static_cast<std::int64_t>(ratio)};
  const bool one_symbol = all.powers.size() == 1 && all.powers.begin()->second == 1 && ratio == 1;
  return one_symbol ? Dim{-1, all.powers.begin()->first} : Dim{};
}

ValueType reshaped(const ValueType& input, const Terms& shape, bool keeps_zeros) {
  std::vector<Dim> dims;
  for (const Term& term : shape) {
    const bool copies = term.number == 0 && !keeps_zeros;
    const bool can_copy = input.dims && dims.size() < input.dims->size();
    dims.push_back(!copies    ? Dim{term.number.value_or(-1), term.symbol}
                   : can_copy ? (*input.dims)[dims.size()]
                              : Dim{});
  }
  const auto unknown = [](const Dim& dim) { return !dim.fixed() && dim.symbol.empty(); };
  if (const auto open = std::ranges::find_if(dims, unknown); input.dims && std::ranges::count_if(dims, unknown) == 1)
    *open = remaining_extent(*input.dims, dims, open - dims.begin());
  return {input.elem, dims};
}

ValueType either(ValueType a, const ValueType& b) {
  if (!a.dims || !b.dims || a.dims->size() != b.dims->size()) return {a.elem};
  for (std::size_t axis = 0; axis < a.dims->size(); ++axis) {
    if ((*a.dims)[axis] != (*b.dims)[axis]) (*a.dims)[axis] = {};
  }
  return a;
}

std::vector<ValueType> results_of_if(const Model& model, const Node& node) {
  std::vector<ValueType> types(node.outputs.size());
  const std::vector<GraphId> branches = node.subgraphs();
  for (std::size_t i = 0; i < types.size() && branches.size() == 2; ++i) {
    const auto& first = model[branches[0]].outputs;
    const auto& second = model[branches[1]].outputs;
    if (i < first.size() && i < second.size())
      types[i] = either(model[first[i].value].type, model[second[i].value].type);
  }
  return types;
}

void restore_symbols(std::vector<Dim>& dims, const std::vector<Dim>& declared) {
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    Dim& dim = dims[axis];
    dim.symbol = dim.symbol.substr(0, dim.symbol.find(identity_mark));
    if (dim == Dim{} && declared.size() == dims.size()) dim = declared[axis];
  }
}

}  // namespace

Shapes::Shapes(Model& model) : model_(model) {
  for (std::size_t index = 0; index < model.value_count(); ++index) {
    const auto id = static_cast<ValueId>(index);
    declared_.push_back(model[id].type);
    if (!model.constant(id)) model.set_type(id, {model[id].type.elem});
  }
  for (const GraphId graph : model.graphs()) {
    for (const Port& port : model[graph].inputs) {
      ValueType type = graph == GraphId::main ? port.type : declared_rank(port.value);
      for (std::size_t axis = 0; type.dims && axis < type.dims->size(); ++axis) {
        Dim& dim = (*type.dims)[axis];
        dim = dim.fixed() ? Dim{dim.size} : unique_extent(port.value, axis, dim.symbol);
      }
      adopt(port.value, std::move(type));
    }
  }
  refresh();
}

void Shapes::refresh() {
  for (const NodeId id : model_.nodes()) infer(id);
}

ValueType Shapes::declared_rank(ValueId id) const {
  const auto index = static_cast<std::size_t>(id);
  if (id == ValueId::none || index >= declared_.size()) return {};
  ValueType type = declared_[index];
  if (type.dims) std::ranges::fill(*type.dims, Dim{});
  return type;
}

std::vector<ValueType> Shapes::derive(const Node& node) const {
  if (node.is("If")) return results_of_if(model_, node);
  if (const auto shape = node.is("Reshape") ? terms(node.input(1)) : std::nullopt)
    return {reshaped(model_[node.input(0)].type, *shape, node.get_int("allowzero") != 0)};
  auto types = infer_outputs(model_, node, [this](ValueId id) {
    PartialContents contents{numbers(id)};
    if (const auto known = terms(id)) {
      contents.extents.emplace();
      for (const Term& term : *known) contents.extents->push_back({term.number.value_or(-1), term.symbol});
    }
    return contents;
  });
  if (types) return *std::move(types);
  return transformed(node.outputs, [&](ValueId output) { return declared_rank(output); });
}

/// What was known before still holds.
void Shapes::adopt(ValueId id, ValueType derived) {
  const ValueType& known = model_[id].type;
  if (known.elem != ElemType::undefined) derived.elem = known.elem;
  if (!derived.dims) derived.dims = known.dims;
  const bool same_rank = known.dims && known.dims->size() == derived.dims.value_or(std::vector<Dim>{}).size();
  for (std::size_t axis = 0; derived.dims && axis < derived.dims->size(); ++axis) {
    Dim& dim = (*derived.dims)[axis];
    if (dim.fixed()) continue;
    if (same_rank && (dim.symbol.empty() || (*known.dims)[axis].fixed())) dim = (*known.dims)[axis];
    if (!dim.fixed()) dim = dim.symbol.empty() ? unique_extent(id, axis) : Dim{-1, dim.symbol};
  }
  model_.set_type(id, std::move(derived));
}

void Shapes::infer(NodeId id) {
  const Node& node = model_[id];
  const auto settled = [&](ValueId output) {
    if (output == ValueId::none) return true;
    const auto& dims = model_[output].type.dims;
    return dims && std::ranges::all_of(*dims, &Dim::fixed);
  };
  if (!std::ranges::all_of(node.outputs, settled)) {
    std::vector<ValueType> types = derive(node);
    for (std::size_t i = 0; i < std::min(types.size(), node.outputs.size()); ++i) {
      if (node.outputs[i] != ValueId::none) adopt(node.outputs[i], std::move(types[i]));
    }
  }
  if (auto computed = evaluate_terms(model_, node, *this)) terms_[node.output()] = *std::move(computed);
}

void Shapes::restore() {
  for (std::size_t index = 0; index < model_.value_count(); ++index) {
    const auto id = static_cast<ValueId>(index);
    if (model_.constant(id)) continue;
    const ValueType declared = index < declared_.size() ? declared_[index] : ValueType{};
    ValueType type = model_[id].type;
    if (!type.dims) type.dims = declared.dims;
    if (type.dims) restore_symbols(*type.dims, declared.dims.value_or(std::vector<Dim>{}));
    model_.set_type(id, std::move(type));
  }
}

std::optional<Terms> Shapes::terms(ValueId id) const {
  if (const auto found = terms_.find(id); found != terms_.end()) return found->second;
  if (id == ValueId::none || !holds_terms(model_[id].type)) return std::nullopt;
  Terms terms(element_count(model_[id].type.fixed_shape().value_or(Shape{})));
  if (const auto constant = integers_of(model_, id))
    std::ranges::transform(*constant, terms.begin(), [](std::int64_t number) { return Term{number}; });
  return terms;
}

std::optional<Tensor> Shapes::numbers(ValueId id) const {
  const auto found = terms_.find(id);
  if (found == terms_.end()) return std::nullopt;
  Ints numbers;
  for (const Term& term : found->second) {
    if (!term.number) return std::nullopt;
    numbers.push_back(*term.number);
  }
  return try_convert({model_[id].type.fixed_shape().value_or(Shape{}), std::move(numbers)}, model_[id].type.elem);
}

bool same_shape(const Model& model, ValueId a, ValueId b) {
  return model[a].type.dims && model[a].type.dims == model[b].type.dims;
}

std::optional<Ints> reshape_target(const ValueType& from, const ValueType& to,
                                   std::optional<std::size_t> has_minus_one) {
  if (!to.dims) return std::nullopt;
  Ints shape;
  for (const Dim& dim : *to.dims) {
    if (dim.size == 0) return std::nullopt;
    const bool copied = from.dims && shape.size() < from.dims->size() && (*from.dims)[shape.size()] == dim;
    shape.push_back(dim.fixed() ? dim.size : copied ? 0 : -1);
  }
  const auto open = std::ranges::count(shape, -1);
  const bool as_before = has_minus_one && *has_minus_one < shape.size() && shape[*has_minus_one] == -1;
  return open == 0 || (open == 1 && (as_before || std::ranges::count(shape, 0) == 0)) ? std::optional(shape)
                                                                                      : std::nullopt;
}

}  // namespace bitwright
