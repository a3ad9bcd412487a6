/// Telling the task of one output from its origin, its shape, its values and, last, its name.
#pragma once

#include "bitwright/measure/output_origin.h"

namespace bitwright {

/// These are a few batches, and the float model's tensors on each, one for each task.
struct Probes {
  std::vector<Batch> batches;
  std::vector<std::vector<Tensor>> runs;
};

/// Fills in the task at that position, unless it is a detector's. Throws `Error` if the `given` kind cannot be.
void read_output(OutputTask& task, std::size_t position, const Model& model, const OutputOrigin& origin,
                 const Probes& probes, std::optional<TaskKind> given);

}  // namespace bitwright
