/// Where a model came from.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "bitwright/core/files.h"

namespace bitwright {

struct Source {
  /// For messages.
  std::string name = "the model";
  /// The model's file, then those of its external data. Empty for a model from memory.
  std::vector<Path> files;
  /// Of each file, when it was read.
  std::vector<FileStamp> stamps;
  /// What it took as it was read; 0 for a model that a job has made.
  std::uint64_t bytes = 0;
  /// Identifies the graph and weights as loaded. Rewrites keep it.
  std::string fingerprint;
  /// The model will be saved with its weights in a file of their own, which changes the memory that loading it takes.
  bool keeps_external_data = false;
  /// This is the TFLite file that the model was read from, for as long as that stands for it.
  Bytes tflite;

  bool is_tflite() const { return !tflite.view.empty(); }
  void add_file(const Path& path, std::uint64_t size);
  /// Whether reading the files again as ONNX would give this model.
  bool is_on_disk() const;
  /// Throws `Error` if external data, which is mapped and not copied, has been written to since.
  void require_intact() const;
};

}  // namespace bitwright
