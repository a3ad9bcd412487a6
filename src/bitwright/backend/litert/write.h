/// Writing a model as a TFLite file.
#pragma once

#include <string>
#include <vector>

#include "bitwright/graph/model.h"
#include "bitwright/runtime/runtime.h"

namespace bitwright::litert {

struct WrittenFile {
  std::string bytes;
  /// Each says whether the file has that port's channels last, where the model has them first.
  std::vector<bool> moved_inputs;
  std::vector<bool> moved_outputs;
};

/// Takes a float model or a quantized one, and gives a free batch the size 1. The runtime folds what is then constant.
/// The file keeps TFLite's rules whatever the model's encodings, at the cost of conversions. Throws `Error` naming a
/// node that cannot be written.
WrittenFile write(const Model& model, const Runtime& runtime);

}  // namespace bitwright::litert
