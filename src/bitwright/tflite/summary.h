/// What firmware needs to know of a TFLite file.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bitwright/core/tensor.h"
#include "bitwright/plan/encoding.h"

namespace bitwright::tflite {

struct FilePort {
  std::string name;
  ElemType type = ElemType::float32;
  Shape shape;
  std::optional<Encoding> encoding;
};

struct Summary {
  std::vector<FilePort> inputs;
  std::vector<FilePort> outputs;
  /// Each is listed once, as in "CONV_2D".
  std::vector<std::string> operators;
  /// It gives the operator that writes each tensor, by the tensor's name.
  std::map<std::string, std::string> writers;
  /// The tensors that are live at once take at most this, while the operator that writes `peak_tensor` runs.
  std::uint64_t peak_bytes = 0;
  std::string peak_tensor;
  std::size_t tensor_count = 0;
  std::size_t scale_count = 0;
};

/// Throws `Error` for a damaged file.
Summary summarize(std::string_view file);

}  // namespace bitwright::tflite
