/// Writing ONNX files.
#pragma once

#include <cstdint>
#include <set>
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
  /// These of them go only into products and table lookups.
  std::set<std::string> of_layers;
};
SplitModel serialize_without_weights(const Model& model);

struct SaveOptions {
  /// Puts the weights in a file beside the model's, even if they would fit in that.
  bool external_data = false;
  /// That file's name; if empty, the model's with ".data" added.
  std::string data_file;
  /// Smaller weights stay in the model's file.
  std::size_t least_external_bytes = 1024;
  /// Writes down the inferred type and shape of every value.
  bool declare_types = false;
};

/// The bytes that `stage_onnx` writes.
std::uint64_t saved_size(const Model& model, const SaveOptions& options = {});

void stage_onnx(StagedFiles& files, const Model& model, const Path& path, const SaveOptions& options = {});

}  // namespace bitwright
