#include "bitwright/rewrite/shape_arithmetic.h"

#include <algorithm>
#include <limits>

#include "bitwright/graph/operators.h"
#include "bitwright/graph/parameters.h"

namespace bitwright {
namespace {

constexpr std::int64_t most_terms = 64;

Terms cut_out(const Terms& terms, const Cut& cut) {
  const auto [first, count] = positions_of(cut, std::ssize(terms));
  Terms part;
  for (std::int64_t i = 0; i < count; ++i) part.push_back(terms[first + i * cut.step]);
  return part;
}

std::optional<Terms> read_shape(const Model& model, const Node& node) {
  const ValueType& type = model[node.input(0)].type;
  if (!type.dims) return std::nullopt;
  Terms extents;
  std::int64_t size = 1;
  for (const Dim& dim : *type.dims) {
    extents.push_back(dim.fixed() ? Term{dim.size} : Term{std::nullopt, dim.symbol});
    if (size >= 0 && (!dim.fixed() || __builtin_mul_overflow(size, dim.size, &size))) size = -1;
  }
  if (node.is("Size")) return size < 0 ? std::nullopt : std::optional(Terms{{size}});
  return cut_out(extents, {0, node.get_int("start"), node.get_int("end", std::ssize(extents)), 1});
}

std::optional<Terms> gathered(const Terms& table, const Terms& indices) {
  Terms picked;
  for (const Term& index : indices) {
    if (!index.number || *index.number < -std::ssize(table) || *index.number >= std::ssize(table)) return std::nullopt;
    picked.push_back(table[*index.number < 0 ? *index.number + std::ssize(table) : *index.number]);
  }
  return picked;
}

Term compared(const Term& a, const Term& b) {
  if (a.number && b.number) return {a.number == b.number ? 1 : 0};
  if (!a.symbol.empty() && a.symbol == b.symbol) return {1};
  const bool negative_extent =
      (!a.symbol.empty() && b.number.value_or(0) < 0) || (!b.symbol.empty() && a.number.value_or(0) < 0);
  return negative_extent ? Term{0} : Term{};
}

Term calculated(const std::string& op, const Term& a, const Term& b) {
  if (op == "Equal") return compared(a, b);
  const std::int64_t neutral = op == "Mul" || op == "Div" ? 1 : 0;
  if (b.number == neutral) return a;
  if (a.number == neutral && (op == "Mul" || op == "Add")) return b;
  // What could overflow is left to the runtime.
  constexpr std::int64_t limit = std::numeric_limits<std::int32_t>::max();
  if (!a.number || !b.number) return {};
  const auto [x, y] = std::pair{*a.number, *b.number};
  if (std::min(x, y) < -limit || std::max(x, y) > limit) return {};
  if (op == "Div") return y == 0 ? Term{} : Term{x / y};
  return {op == "Add" ? x + y : op == "Sub" ? x - y : x * y};
}

std::optional<Terms> each_element(const Node& node, const std::vector<Terms>& operands, std::size_t count) {
  const auto fits = [&](const Terms& operand) { return operand.size() == 1 || operand.size() == count; };
  if (!std::ranges::all_of(operands, fits)) return std::nullopt;
  Terms results;
  for (std::size_t i = 0; i < count; ++i) {
    const auto at = [&](std::size_t slot) { return operands.at(slot)[i % operands[slot].size()]; };
    if (node.is("Where")) {
      results.push_back(!at(0).number ? Term{} : at(at(0).number != 0 ? 1 : 2));
    } else {
      results.push_back(node.is("Not") ? compared(at(0), {0}) : calculated(node.op, at(0), at(1)));
    }
  }
  return results;
}

Terms cast(Terms terms, ElemType type) {
  constexpr std::int64_t limit = std::numeric_limits<std::int32_t>::max();
  for (Term& term : terms) {
    if (type == ElemType::boolean) term = term.number ? Term{term.number != 0 ? 1 : 0} : Term{};
    if (type == ElemType::int32 && term.number && (*term.number > limit || *term.number < -limit)) term = {};
  }
  return terms;
}

std::optional<Terms> evaluate(const Model& model, const Node& node, const Shapes& shapes, std::size_t count) {
  if (has(node, Trait::reads_shape)) return read_shape(model, node);
  std::vector<Terms> operands;
  for (const ValueId input : node.inputs) {
    auto terms = input == ValueId::none ? Terms{} : shapes.terms(input);
    if (!terms) return std::nullopt;
    operands.push_back(*std::move(terms));
  }
  if (has(node, Trait::reshapes) || node.is("Identity")) return operands[0];
  if (node.is("Cast")) return cast(operands[0], model[node.output()].type.elem);
  if (node.is("Gather")) return gathered(operands[0], operands[1]);
  if (const auto cuts = cuts_of(model, node); cuts && cuts->size() == 1) return cut_out(operands[0], cuts->front());
  if (has(node, Trait::arithmetic) || node.is("Equal") || node.is("Not") || node.is("Where"))
    return each_element(node, operands, count);
  if (!node.is("Concat")) return std::nullopt;
  Terms joined;
  for (const Terms& part : operands) std::ranges::copy(part, back_inserter(joined));
  return joined;
}

}  // namespace

bool holds_terms(const ValueType& type) {
  const bool whole = type.elem == ElemType::int64 || type.elem == ElemType::int32 || type.elem == ElemType::boolean;
  return whole && type.dims &&
         (type.dims->empty() ||
          (type.dims->size() == 1 && type.dims->front().fixed() && type.dims->front().size <= most_terms));
}

std::optional<Terms> evaluate_terms(const Model& model, const Node& node, const Shapes& shapes) {
  if (!node.domain.empty() || node.output() == ValueId::none || !holds_terms(model[node.output()].type))
    return std::nullopt;
  const auto count = static_cast<std::size_t>(element_count(model[node.output()].type.fixed_shape().value_or(Shape{})));
  const auto terms = evaluate(model, node, shapes, count);
  return terms && terms->size() == count ? terms : std::nullopt;
}

}  // namespace bitwright
