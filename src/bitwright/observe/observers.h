/// Which values are observed, and the placing of observers on them.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bitwright/core/monitor.h"
#include "bitwright/graph/model.h"

namespace bitwright {

struct ObservedValue {
  ValueId value;
  /// Its name in statistics, or for a callback.
  std::string key;
  std::optional<int> channel_axis;
};

/// Whether `insert_observers` added the node, in this model or before it was saved.
bool is_observer(const Model& model, NodeId id);

/// The Relu or Clip with constant bounds that alone reads the node's output, if there is one.
NodeId following_clamp(const Model& model, NodeId node);

/// The float values that a plan for any target can need, in running order, in sub-graphs too. A value on its way
/// into a clamp is left out: it can share the quantizer of the clamp's output, and a tap would split the two.
std::vector<ObservedValue> values_to_calibrate(const Model& model);

/// Every float input and result of a node, in sub-graphs too, but for those of observers. Each has its own name or, if
/// another graph uses that too, its qualified one.
std::vector<ObservedValue> float_values(const Model& model, Monitor& monitor);

/// Puts the node that `make` gives for each position after that value's definition, to read it and stand in for it
/// under the name `<value>.observed`. Values that already have such an observer are skipped.
void insert_observers(Model& model, std::span<const ObservedValue> values,
                      const std::function<Node(std::size_t)>& make);

/// Returns the observer that a session's listener hears by that number.
Node tap_node(std::size_t number);
/// Returns such an observer that reads the value, and has a new output in `scope`.
Node tap_of(Model& model, ValueId id, std::size_t number, GraphId scope);

/// Observers that a session's listener hears, by their positions.
void insert_taps(Model& model, std::span<const ObservedValue> values);

}  // namespace bitwright
