#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "bitwright/rewrite/passes.h"
#include "bitwright/rewrite/pattern.h"
#include "bitwright/rewrite/propagate.h"

namespace bitwright {
namespace {

/// Kernels that pad with the code 0 need that code to stand for zero.
class ZeroPointChooser {
 public:
  explicit ZeroPointChooser(Rewriter& rewriter)
      : rewriter_(rewriter), model_(rewriter.model()), records_(rewriter.records()) {
    for (const auto& [value, id] : records_.plan.values) holders_[id].insert(value);
    for (const auto& [use, id] : records_.plan.uses) {
      if (model_.contains(use.node) &&
          !(model_.constant(model_[use.node].input(use.slot)) && !model_[use.node].is("Add")))
        holders_[id].insert(model_[use.node].input(use.slot));
    }
  }

  void run() {
    std::set<QuantizerId> judged;
    for (const auto& [id, values] : holders_) {
      const auto source = std::ranges::find_if(values, [&](ValueId value) { return is_source(value); });
      if (judged.contains(id) || source == values.end()) continue;
      const std::set<QuantizerId> family = family_of(id);
      judged.insert(family.begin(), family.end());
      const NodeId producer = model_[*source].producer;
      const std::string name = producer == NodeId::none ? model_[*source].name : model_.label(producer);
      const std::string op = producer == NodeId::none ? "" : model_.user_op(producer);
      if (auto reason = obstacle(family)) {
        rewriter_.decline(name, op, *std::move(reason));
      } else if (std::ranges::any_of(
                     family, [&](QuantizerId member) { return affine(member) != records_.plan[member].encoding; })) {
        rewriter_.edit_records(name, op, [&](Records& records) { convert(records, family); });
      }
    }
  }

 private:
  bool is_source(ValueId id) const {
    const NodeId producer = model_[id].producer;
    return model_[id].used() &&
           (producer == NodeId::none || model_[producer].is("Add") || has(model_[producer], Trait::product));
  }

  Encoding affine(QuantizerId id) const {
    const Quantizer& quantizer = records_.plan[id];
    return choose_encoding(quantizer.range,
                           {.type = quantizer.encoding.type, .custom_codes = quantizer.encoding.codes});
  }

  void convert(Records& records, const std::set<QuantizerId>& family) const {
    for (const QuantizerId id : family) {
      records.plan.quantizers.at(static_cast<std::size_t>(id)).encoding = affine(id);
      for (const ValueId value : holders_.at(id)) {
        if (model_.constant(value)) continue;
        for (const Use use : model_[value].uses) follow_with_bias(model_, records, use);
      }
    }
  }

  /// With the quantizers of the Concats that it enters or leaves.
  std::set<QuantizerId> family_of(QuantizerId first) const {
    std::set<QuantizerId> family{first};
    std::vector pending{first};
    const auto join = [&](NodeId id) {
      if (id == NodeId::none || !model_[id].is("Concat")) return;
      std::vector members{records_.written(model_[id].output())};
      for (const int slot : data_slots(model_[id])) members.push_back(records_.read({id, slot}));
      for (const auto& member : members) {
        if (member && holders_.contains(*member) && family.insert(*member).second) pending.push_back(*member);
      }
    };
    while (!pending.empty()) {
      const QuantizerId id = pending.back();
      pending.pop_back();
      for (const ValueId value : holders_.at(id)) {
        join(model_[value].producer);
        for (const Use use : model_[value].uses) join(use.node);
      }
    }
    return family;
  }

  /// The first node that cannot take an offset.
  NodeId refuser(ValueId value) {
    std::set<ValueId> reached{value};
    for (std::vector pending{value}; !pending.empty();) {
      const ValueId id = pending.back();
      pending.pop_back();
      for (const Use use : model_[id].uses) {
        const Node& node = model_[use.node];
        const bool passes = has(node, Trait::pools) || has(node, Trait::activation) ||
                            has(node, Trait::type_agnostic) || node.is("Concat");
        const bool ends = node.is("Add") || has(node, Trait::reads_shape) || (use.slot == 0 && as_layer(model_, node));
        if ((!passes && !ends) || pads_input(model_, node)) return use.node;
        if (passes && !accepted_.contains(node.output()) && reached.insert(node.output()).second)
          pending.push_back(node.output());
      }
    }
    accepted_.insert(reached.begin(), reached.end());
    return NodeId::none;
  }

  std::optional<std::string> obstacle(const std::set<QuantizerId>& family) {
    for (const QuantizerId id : family) {
      if (records_.plan[id].kind == Quantizer::Kind::fixed || !records_.plan[id].range) return "its encoding is fixed";
      for (const ValueId value : holders_.at(id)) {
        const NodeId node = model_.constant(value) ? NodeId::none : refuser(value);
        if (node != NodeId::none)
          return fmt::format("'{}' {}", model_.label(node),
                             pads_input(model_, model_[node]) ? "pads it" : "takes no zero point");
      }
    }
    return std::nullopt;
  }

  Rewriter& rewriter_;
  const Model& model_;
  const Records& records_;
  std::map<QuantizerId, std::set<ValueId>> holders_;
  std::set<ValueId> accepted_;
};

}  // namespace

Pass make_asymmetric() {
  return {.name = "make-asymmetric",
          .description = "Gives a zero point to tensors that reach only unpadded layers, Adds and outputs",
          .run = [](Rewriter& rewriter) { ZeroPointChooser(rewriter).run(); },
          .groups = {"scaled"},
          .before = {"*"},
          .records_only = true};
}

}  // namespace bitwright
