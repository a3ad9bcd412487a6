/// A model as optimum, onnxruntime-genai and the model hub lay it out: ONNX files, configs and a tokenizer.
#pragma once

#include <map>
#include <vector>

#include "bitwright/core/monitor.h"
#include "bitwright/graph/model.h"

namespace bitwright {

struct ModelFolder {
  struct File {
    /// Its path is within the folder.
    Path name;
    Model model;
    /// Its weights are in the file of this name beside it. Without one, they are inside it.
    std::string data_file;
  };

  /// It was loaded from here, which is a file if it `is_one_file`.
  Path path;
  bool is_one_file = false;
  /// The last is the main one, which for a language model is the decoder.
  std::vector<File> files;
  /// These are the configs, the tokenizer and the like. Each key is a path within the folder, and says where to copy
  /// to.
  std::map<Path, Path> companions;

  const Model& main() const { return files.back().model; }
  /// Returns the folder with `model` as its main one.
  [[nodiscard]] ModelFolder with_main(Model model) const;
  /// Returns all files that it was loaded from.
  std::vector<Path> sources() const;
};

/// Loads the float models in a folder or in its `onnx/`, or else one ONNX file. Throws `Error` naming what is missing.
ModelFolder load_folder(const Path& path, Monitor& monitor = silent());

/// Returns the config or tokenizer of this name that lies beside the model's file, or beside the `onnx/` that holds it.
/// The path is empty if there is none.
Path file_beside(const Model& model, std::string_view name);

/// The folder gets the same file names. Other files in one that exists already are left as they are.
void stage_folder(StagedFiles& files, const ModelFolder& folder, const Path& path, bool external_data = false);
/// Writes it whole or not at all.
void save_folder(const ModelFolder& folder, const Path& path);

}  // namespace bitwright
