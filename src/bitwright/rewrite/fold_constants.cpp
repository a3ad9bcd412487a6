#include "bitwright/rewrite/fold_constants.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "bitwright/core/error.h"
#include "bitwright/graph/operators.h"
#include "bitwright/graph/patch.h"
#include "bitwright/graph/region.h"
#include "bitwright/runtime/session.h"

namespace bitwright {
namespace {

/// A result may have this many more elements than the constants that it is made from.
constexpr double free_growth = 1024;

class Folder {
 public:
  Folder(Model& model, const Runtime& runtime) : model_(model), runtime_(runtime) {}

  std::size_t run() {
    // Opening a session is dear, so all nodes share one unless one of them makes it fail.
    for (std::vector<NodeId> nodes = foldable(); !nodes.empty(); nodes = foldable()) {
      if (fold(nodes)) continue;
      for (const NodeId id : nodes) {
        const auto is_constant = [&](ValueId input) { return input == ValueId::none || model_.constant(input); };
        if (model_.contains(id) && std::ranges::all_of(model_[id].inputs, is_constant) && !fold({id}))
          refused_.insert(id);
      }
    }
    return folded_;
  }

 private:
  bool may_fold(NodeId id, double elements) const {
    const Node& node = model_[id];
    if (!node.domain.empty() || node.output() == ValueId::none || !node.subgraphs().empty() || refused_.contains(id) ||
        has(node, Trait::random) || has(node, Trait::quantized)) {
      return false;
    }
    if (!has(node, Trait::expands)) return true;
    const auto shape = model_[node.output()].type.fixed_shape();
    double size = 1;
    for (const auto extent : shape.value_or(Shape{})) size *= static_cast<double>(extent);
    return shape && size <= elements + free_growth;
  }

  std::vector<NodeId> foldable() {
    source_elements_.clear();
    std::vector<NodeId> nodes;
    for (const NodeId id : model_.nodes()) {
      double elements = 0;
      const auto known = [&](ValueId input) {
        if (const Tensor* constant = model_.constant(input))
          source_elements_[input] = static_cast<double>(constant->size());
        const auto found = source_elements_.find(input);
        if (found != source_elements_.end()) elements += found->second;
        return input == ValueId::none || found != source_elements_.end();
      };
      if (!std::ranges::all_of(model_[id].inputs, known) || !may_fold(id, elements) || remove_if_dead(model_, id))
        continue;
      nodes.push_back(id);
      for (const ValueId output : model_[id].outputs) {
        if (output != ValueId::none) source_elements_[output] = elements;
      }
    }
    std::erase_if(nodes, [&](NodeId id) { return !model_.contains(id); });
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
    std::vector<Tensor> results;
    try {
      results = Session(runtime_, cut_region(model_, nodes, outputs).model, {.optimize = false}).run({});
    } catch (const Error&) {
      return false;
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const bool grows = static_cast<double>(results[i].size()) > source_elements_.at(outputs[i]) + free_growth;
      if (results[i].type() == ElemType::undefined || grows) refused_.insert(model_[outputs[i]].producer);
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Value& value = model_[outputs[i]];
      if (refused_.contains(value.producer)) continue;
      model_.replace_uses(outputs[i], model_.add_constant(value.scope, value.name, results[i]));
      ++folded_;
    }
    for (const NodeId id : nodes) remove_if_dead(model_, id);
    return true;
  }

  Model& model_;
  const Runtime& runtime_;
  /// For each value that needs no input: how many elements the constants behind it have.
  std::unordered_map<ValueId, double> source_elements_;
  std::set<NodeId> refused_;
  std::size_t folded_ = 0;
};

}  // namespace

std::size_t fold_constants(Model& model, const Runtime& runtime) { return Folder(model, runtime).run(); }

}  // namespace bitwright
