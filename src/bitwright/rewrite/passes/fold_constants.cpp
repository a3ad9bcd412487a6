#include <algorithm>
#include <set>
#include <unordered_map>

#include "bitwright/core/error.h"
#include "bitwright/graph/operators.h"
#include "bitwright/graph/region.h"
#include "bitwright/rewrite/passes.h"
#include "bitwright/runtime/session.h"

namespace bitwright {
namespace {

/// A result may have this many more elements than the constants that it is made from.
constexpr double free_growth = 1024;
/// And what is computed on the way to one, this many.
constexpr double most_passing_growth = 1 << 24;

class Folder {
 public:
  explicit Folder(Rewriter& rewriter) : rewriter_(rewriter), model_(rewriter.model()) {}

  void run() {
    // Opening a session is dear, so all nodes share one unless one of them makes it fail.
    while (!rewriter_.log().stopped) {
      give_ranges_scalars();
      const std::vector<NodeId> nodes = foldable();
      if (nodes.empty()) return;
      if (fold(nodes)) continue;
      for (const NodeId id : nodes) {
        if (model_.contains(id) && reads_only_constants(id) && !fold({id})) refused_.insert(id);
      }
    }
  }

 private:
  /// The runtime takes a computed bound of shape [1], but a constant one only as a scalar.
  void give_ranges_scalars() {
    for (const NodeId id : rewriter_.nodes()) {
      for (int slot = 0; model_[id].is("Range") && slot < std::ssize(model_[id].inputs); ++slot) {
        const ValueId input = model_[id].input(slot);
        const Tensor* bound = model_.constant(input);
        if (!bound || bound->rank() == 0 || bound->size() != 1) continue;
        Change change(model_);
        change.rewire({id, slot}, change.add_constant(model_[input].name, bound->reshaped({})));
        rewriter_.offer(id, change);
      }
    }
  }

  bool may_fold(NodeId id, double elements) const {
    const Node& node = model_[id];
    if (!node.domain.empty() || node.output() == ValueId::none || !node.subgraphs().empty() || refused_.contains(id) ||
        has(node, Trait::random) || has(node, Trait::quantized)) {
      return false;
    }
    // Saving would put such an Identity back, and a rounding must not be lost.
    if ((node.is("Identity") && model_[node.output()].output_count > 0) || rewriter_.records().has_any(model_, id))
      return false;
    const auto shape = model_[node.output()].type.fixed_shape();
    if (has(node, Trait::expands)) return shape && !grows(*shape, elements);
    // Broadcasting and products can grow too.
    return !shape || !grows(*shape, elements + most_passing_growth);
  }

  static bool grows(const Shape& shape, double elements) {
    double size = 1;
    for (const auto extent : shape) size *= static_cast<double>(extent);
    return size > elements + free_growth;
  }

  /// Tied weights, as an embedding and its transpose, would be stored twice. To be quantized, a layer needs its own.
  bool copies_live_weights(NodeId id) const {
    const Node& node = model_[id];
    const Tensor* source = model_.constant(node.input(0));
    const auto shape = model_[node.output()].type.fixed_shape();
    if (!source || !shape || !grows(*shape, 0) || rewriter_.settings().for_quantizing) return false;
    return std::ranges::any_of(model_[node.input(0)].uses, [&](Use use) { return !reads_only_constants(use.node); });
  }

  bool reads_only_constants(NodeId id) const {
    return std::ranges::all_of(model_[id].inputs,
                               [&](ValueId input) { return input == ValueId::none || model_.constant(input); });
  }

  std::vector<NodeId> foldable() {
    source_elements_.clear();
    std::vector<NodeId> nodes;
    for (const NodeId id : rewriter_.nodes()) {
      double elements = 0;
      const auto known = [&](ValueId input) {
        if (const Tensor* constant = model_.constant(input)) {
          elements += static_cast<double>(constant->size());
          return true;
        }
        const auto found = source_elements_.find(input);
        if (found != source_elements_.end()) elements += found->second;
        return input == ValueId::none || found != source_elements_.end();
      };
      if (!std::ranges::all_of(model_[id].inputs, known) || !may_fold(id, elements) || is_dead(model_, id)) continue;
      if (copies_live_weights(id)) {
        refused_.insert(id);
        rewriter_.offer(id, Decline{"it reads shared weights, which would be stored twice"});
        continue;
      }
      nodes.push_back(id);
      for (const ValueId output : model_[id].outputs) {
        if (output != ValueId::none) source_elements_[output] = elements;
      }
    }
    return nodes;
  }

  /// The results of `nodes` that something else reads.
  std::vector<ValueId> frontier(const std::vector<NodeId>& nodes) const {
    const std::set<NodeId> inside(nodes.begin(), nodes.end());
    std::vector<ValueId> values;
    for (const NodeId id : nodes) {
      std::ranges::copy_if(model_[id].outputs, back_inserter(values), [&](ValueId output) {
        const auto outside = [&](Use use) { return !inside.contains(use.node); };
        return output != ValueId::none &&
               (model_[output].output_count > 0 || std::ranges::any_of(model_[output].uses, outside));
      });
    }
    return values;
  }

  /// Returns false if the runtime cannot run the nodes.
  bool fold(const std::vector<NodeId>& nodes) {
    const std::vector<ValueId> outputs = frontier(nodes);
    if (outputs.empty()) return false;
    std::vector<Tensor> results;
    try {
      results = Session(rewriter_.runtime(), cut_region(model_, nodes, outputs).model, {.optimize = false}).run({});
    } catch (const Error&) {
      return false;
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const NodeId producer = model_[outputs[i]].producer;
      if (grows(results[i].shape(), source_elements_.at(outputs[i]))) {
        if (refused_.insert(producer).second)
          rewriter_.offer(producer, Decline{"its result would make the file larger"});
      } else if (results[i].type() == ElemType::undefined) {
        refused_.insert(producer);
      }
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Value& value = model_[outputs[i]];
      if (value.producer == NodeId::none || refused_.contains(value.producer)) continue;
      Change change(model_);
      change.replace(outputs[i], change.add_constant(value.name, results[i]));
      rewriter_.offer(value.producer, change);
    }
    return true;
  }

  Rewriter& rewriter_;
  const Model& model_;
  /// For each value that needs no input: how many elements the constants behind it have.
  std::unordered_map<ValueId, double> source_elements_;
  std::set<NodeId> refused_;
};

}  // namespace

Pass fold_constants() {
  return {"fold-constants", "Computes what depends on no input, unless that is random or makes the file larger",
          [](Rewriter& rewriter) { Folder(rewriter).run(); }};
}

}  // namespace bitwright
