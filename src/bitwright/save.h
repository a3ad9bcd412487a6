/// Writing a model in the format that its name asks for.
#pragma once

#include "bitwright/onnx/save.h"
#include "bitwright/runtime/context.h"

namespace bitwright {

/// A name in ".tflite" gets that format, one in ".h" a header for firmware, and any other ONNX. The first two need ONNX
/// Runtime, which without a `context` is the default one.
void stage_model(StagedFiles& files, const Model& model, const Path& path, const SaveOptions& options = {},
                 const Context* context = nullptr);

/// Writes the model whole or not at all, and never over one of the files that it was loaded from.
void save_model(const Model& model, const Path& path, const SaveOptions& options = {},
                const Context* context = nullptr);

}  // namespace bitwright
