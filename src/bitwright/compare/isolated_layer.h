/// A few nodes of a planned graph, which run by themselves.
#pragma once

#include <optional>
#include <vector>

#include "bitwright/plan/records.h"
#include "bitwright/runtime/context.h"

namespace bitwright {

struct IsolatedLayer {
  /// It is in float, with one output. Its values have the names that statistics know them by.
  Model model;
  /// It rounds its inputs as its nodes saw them in the whole graph.
  Plan plan;
  /// Each of the model's inputs has this position among those that the layer was cut at.
  std::vector<std::size_t> inputs;
};

/// Returns nothing if `output` does not follow from `inputs` alone.
std::optional<IsolatedLayer> isolate_layer(const Model& model, const Records& records,
                                           const std::vector<ValueId>& inputs, ValueId output);

class LayerRunner {
 public:
  /// Lowers the layer, and loads it. Throws `Error` if the runtime refuses it.
  LayerRunner(const IsolatedLayer& isolated, const Context& context, bool exact_products = false);

  /// Floats are converted to the types that it takes. Throws `Error` if the tensors do not fit it.
  Tensor run(const std::vector<Tensor>& inputs) const;

 private:
  std::vector<Port> ports_;
  std::vector<std::size_t> positions_;
  Session session_;
};

}  // namespace bitwright
