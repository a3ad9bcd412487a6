/// Writing ONNX files.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "bitwright/graph/model.h"
#include "bitwright/onnx/load.h"

namespace bitwright {

/// Whether the model fits in one file. One that does not is saved with its weights in `NAME.data` beside it.
bool fits_one_file(const Model& model);

/// A ModelProto. Throws `Error` unless the model fits in one file.
std::string serialize(const Model& model);

/// A ModelProto whose larger main-graph weights are marked as external, and those weights.
struct SplitModel {
  std::string proto;
  std::vector<NamedTensor> weights;
};
SplitModel serialize_without_weights(const Model& model);

/// The bytes that `save_model` writes.
std::uint64_t saved_size(const Model& model);

void stage_model(StagedFiles& files, const Model& model, const Path& path);

/// Writes the model whole or not at all, and never over one of the files that it was loaded from.
void save_model(const Model& model, const Path& path);

}  // namespace bitwright
