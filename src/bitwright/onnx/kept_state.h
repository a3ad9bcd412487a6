/// The state that TFLite keeps in an LSTM from one run to the next. In ONNX, each run starts from zeros.
#pragma once

#include "bitwright/graph/model.h"

namespace bitwright {

/// Returns true for an LSTM from a TFLite file, which keeps its state if it stays one node.
bool keeps_state(const Model& model, const Node& node);
bool keeps_state(const Model& model);
/// Returns true if such an LSTM takes one step in a run. With more, a program may just as well reset it.
bool needs_kept_state(const Model& model);

/// Such an LSTM is known by its name, so this tells the metadata too.
void rename_node(Model& model, NodeId id, const std::string& name);

/// It gives the state inputs and outputs, after the model's own, so that ONNX Runtime can follow a stream.
class StatePorts {
 public:
  using Tensors = std::map<std::string, Tensor>;

  explicit StatePorts(Model model);

  const Model& model() const { return model_; }
  /// Each of these two returns a tensor for each new input.
  Tensors zeros() const { return zeros_; }
  /// It removes the state from the outputs of a run.
  Tensors take_from(std::vector<Tensor>& outputs) const;

 private:
  void add_ports(NodeId id, float cell_bound);

  Model model_;
  Tensors zeros_;
};

}  // namespace bitwright
