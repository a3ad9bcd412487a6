#include "bitwright/rewrite/propagate.h"

#include <fmt/format.h>

#include <set>
#include <vector>

#include "bitwright/graph/operators.h"

namespace bitwright {
namespace {

/// Whether the use belongs to an operator that passes the codes of its one data input on as they are.
bool passes_codes(const Model& model, const Records& records, Use use) {
  const Node& node = model[use.node];
  return use.slot == 0 && has(node, Trait::moves_values) && data_slots(node).size() == 1 &&
         records.written(node.output()) && records.same(records.seen(model, use), records.written(node.output()));
}

/// Calls `visit(use, passes)` for each reader of the value, and of what type-agnostic operators make of it.
template <class Visit>
void walk_down(const Model& model, const Records& records, ValueId value, const Visit& visit) {
  for (std::vector<ValueId> pending{value}; !pending.empty();) {
    const ValueId id = pending.back();
    pending.pop_back();
    for (const Use use : model[id].uses) {
      const Node& node = model[use.node];
      if (has(node, Trait::reads_shape)) continue;
      const auto own = records.written(node.output());
      const bool requantizes = own && records.seen(model, use) && !records.same(own, records.seen(model, use));
      const bool passes = use.slot == 0 && has(node, Trait::type_agnostic) && !requantizes;
      visit(use, passes);
      if (passes) pending.push_back(node.output());
    }
  }
}

}  // namespace

void propagate_up(const Model& model, Records& records, Use use, Quantizer quantizer) {
  Plan& plan = records.plan;
  const auto old = records.seen(model, use);
  const QuantizerId id = plan.add(std::move(quantizer));
  std::set<Use> readers{use};
  std::vector<ValueId> values;
  if (old && plan[*old].kind != Quantizer::Kind::fixed) {
    ValueId source = model[use.node].input(use.slot);
    const auto shares = [&](ValueId value) { return records.same(records.written(value), old); };
    while (model[source].producer != NodeId::none && shares(source) &&
           passes_codes(model, records, {model[source].producer, 0}))
      source = model[model[source].producer].input(0);
    values.push_back(source);
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    for (const Use reader : model[values[i]].uses) {
      if (!records.read(reader) || !records.same(records.read(reader), old)) continue;
      readers.insert(reader);
      if (passes_codes(model, records, reader)) std::ranges::copy(model[reader.node].outputs, back_inserter(values));
    }
  }
  for (const ValueId value : values) {
    if (records.same(records.written(value), old)) plan.values[value] = id;
  }
  for (const Use reader : readers) {
    plan.uses[reader] = id;
    follow_with_bias(model, records, reader);
  }
}

std::optional<std::string> obstacle_below(const Model& model, const Records& records, ValueId value) {
  std::optional<std::string> obstacle;
  walk_down(model, records, value, [&](Use use, bool passes) {
    if (!passes && !records.read(use) && !obstacle)
      obstacle = fmt::format("'{}' needs it as floats", model.label(use.node));
  });
  return obstacle;
}

void propagate_down(const Model& model, Records& records, ValueId value, QuantizerId quantizer) {
  std::vector<Use> passing;
  walk_down(model, records, value, [&](Use use, bool passes) {
    if (passes) passing.push_back(use);
  });
  records.plan.values[value] = quantizer;
  for (const Use use : passing) {
    records.plan.uses[use] = records.plan.values[model[use.node].output()] = quantizer;
    if (!is_static(records.precision(use.node))) records.kernels[use.node].reason = {"it only moves codes"};
    records.settle_precision(model, use.node);
  }
}

void follow_with_bias(const Model& model, Records& records, Use use) {
  if (use == Layer::input(use.node) && records.read(Layer::bias(use.node))) records.derive_bias(model, use.node);
}

}  // namespace bitwright
