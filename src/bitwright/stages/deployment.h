/// What a target that writes TFLite needs of a model, before any work is spent on it.
#pragma once

#include "bitwright/data/dataset.h"
#include "bitwright/runtime/context.h"

namespace bitwright {

/// Returns the model with its free dimensions fixed to those of the first batch, if the target writes TFLite. A batch
/// whose rows do not depend on each other stays free, and the file takes one row.
Model with_sample_shapes(const Model& model, const Target& target, Dataset* data, const Context& context);

/// Throws `Error` naming a node that the target does not run at all.
void require_operators_of(const Target& target, const Model& model);

/// Throws `Error` naming a node of the prepared model that cannot be written, if the target writes TFLite.
void require_writable(const Model& prepared, const Target& target, const Context& context);

}  // namespace bitwright
