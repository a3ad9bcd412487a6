/// Taking tensors between the ports of a model and those of its TFLite file.
#pragma once

#include "bitwright/backend/backend.h"
#include "bitwright/backend/litert/write.h"
#include "bitwright/tflite/summary.h"

namespace bitwright::litert {

/// The file's ports may be codes, may have their channels last, and take one row of a batch at a time.
class FilePorts {
 public:
  /// Unless the model is the very file that it was read from, this writes it.
  FilePorts(const Model& model, const Runtime& runtime);

  /// It has the file's ports and bytes, and no nodes.
  const Model& file() const { return file_; }
  const tflite::Summary& summary() const { return summary_; }

  /// Returns the feeds of each run.
  std::vector<Feeds> runs_for(const Feeds& feeds) const;
  /// Returns the model's outputs, from the file's of each run.
  std::vector<Tensor> outputs_of(const std::vector<std::vector<Tensor>>& runs) const;
  /// Returns feeds that will do to load and measure the file.
  Feeds blank_feeds() const;

 private:
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  WrittenFile written_;
  tflite::Summary summary_;
  Model file_;
};

}  // namespace bitwright::litert
