/// Encodings that were chosen before, for a planner to keep where the target allows.
#pragma once

#include <map>
#include <set>

#include "bitwright/core/monitor.h"
#include "bitwright/plan/encodings.h"

namespace bitwright {

struct KnownEncodings {
  std::map<ValueId, Encoding> activations;
  std::map<Use, Encoding> weights;
  /// The model came with these layers in float, beside quantized ones.
  std::set<NodeId> float_layers;

  bool empty() const { return activations.empty() && weights.empty(); }
};

/// From the plan of an imported model.
KnownEncodings known_encodings(const Model& model, const Plan& imported);

/// Adds those of a file. It names the tensors of `original`, of which `model` was made. Warns of entries that go
/// unused, and throws `Error` if all do.
void add_encodings(KnownEncodings& known, const Encodings& encodings, const Model& original, const Model& model,
                   Monitor& monitor);

}  // namespace bitwright
