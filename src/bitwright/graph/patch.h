/// A change to a graph, as data: a rewrite describes it without touching the model, and the driver applies it.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "bitwright/graph/model.h"

namespace bitwright {

/// New values get the ids that they will have once the patch is applied, so apply it before any other edit.
class Patch {
 public:
  explicit Patch(const Model& model) : first_new_value_(model.value_count()) {}

  ValueId add_constant(std::string name, Tensor tensor);
  /// Adds a node with one output. It takes the name, metadata and origins of `successor_of`, if that is given.
  ValueId add(std::string op, std::vector<ValueId> inputs, Attributes attributes = {},
              NodeId successor_of = NodeId::none);
  /// Readers of `old` will read `replacement`, which takes its name if it is new.
  void replace(ValueId old, ValueId replacement);
  /// Rules that name `node` will select the last node added.
  void absorb(NodeId node);

  /// New nodes go before `anchor`. Nodes that nothing reads any more are removed.
  void apply(Model& model, NodeId anchor) const;

 private:
  struct Addition {
    std::string name;
    std::optional<Tensor> constant;
    Node node;
    NodeId successor_of = NodeId::none;
    std::vector<NodeId> absorbed;
  };

  ValueId next_value() const { return static_cast<ValueId>(first_new_value_ + additions_.size()); }

  std::size_t first_new_value_;
  std::vector<Addition> additions_;
  std::vector<std::pair<ValueId, ValueId>> replacements_;
};

/// Removes `node` if nothing reads it, then its producers likewise. Returns whether it was removed.
bool remove_if_dead(Model& model, NodeId node);

}  // namespace bitwright
