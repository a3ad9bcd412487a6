/// The samples of a model with state, which each model runs in order and on its own state.
#pragma once

#include "bitwright/backend/backend.h"
#include "bitwright/data/dataset.h"

namespace bitwright {

/// Returns true if some input could take some output, or TFLite keeps a state in it. Most models can be ruled out
/// without running them.
bool may_have_state(const Model& model);

struct Streams {
  StateNames states;
  /// These are the samples with the states that the float model reaches. It is null if the model has none.
  std::shared_ptr<Dataset> recorded;
};

/// An input is a state if the user says so, if its samples are the outputs of those before them, or if the graph
/// suggests it and the samples give only zeros.
Streams record_streams(const Model& model, Dataset& data, const Executable& reference, Monitor& monitor);

}  // namespace bitwright
