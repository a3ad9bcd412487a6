/// Watching, and changing, the values inside a running model.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "bitwright/data/dataset.h"
#include "bitwright/runtime/context.h"

namespace bitwright {

/// It may keep the tensor. It returns nothing, or a replacement of the same type and shape, which flows on.
using ValueCallback = std::function<std::optional<Tensor>(const std::string& name, const Tensor& tensor)>;
/// The model's outputs, in order.
using OutputsCallback = std::function<void(const std::vector<Tensor>& outputs)>;

/// Runs the model as it is, and calls back with each float input and computed value: once per iteration of a loop, and
/// never from a branch that is not taken. Calls come in order, on this thread, and what they throw comes through.
void observe(const Model& model, const BatchStream& batches, const ValueCallback& on_value, const Context& context = {},
             const OutputsCallback& on_outputs = {});
void observe(const Model& model, Dataset& data, const ValueCallback& on_value, const Context& context = {},
             const OutputsCallback& on_outputs = {});

struct ObserverOptions {
  /// Its inputs, outputs and name are ignored.
  Node prototype{.op = "Identity"};
  /// The attribute in which a custom operator gets its value's name; empty for none.
  std::string name_attribute = "value_name";
  /// The version of the prototype's domain, if the model does not import it yet.
  std::int64_t opset = 1;
  /// Also makes each value of the main graph an output, under its own name.
  bool as_outputs = false;
};

/// The model with a copy of the prototype after each value that `observe` reports. Its output, `<value>.observed`,
/// takes the value's place. Values that already have such an observer get no second one.
[[nodiscard]] Model with_observers(const Model& model, const ObserverOptions& options = {},
                                   Monitor& monitor = silent());

}  // namespace bitwright
