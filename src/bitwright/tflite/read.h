/// Translating a TFLite file to ONNX.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "bitwright/core/monitor.h"
#include "bitwright/graph/model.h"

namespace bitwright::tflite {

inline bool is_tflite(std::string_view bytes) { return bytes.size() >= 8 && bytes.substr(4, 4) == "TFL3"; }

struct Translation {
  /// Its ports are the file's, in their order and layout. Codes go through Q and DQ.
  Model model;
  std::map<std::string, std::string> metadata;
};

/// Throws `Error` for a damaged file, and names an operator that it cannot translate.
Translation read(std::string_view bytes, Monitor& monitor);

}  // namespace bitwright::tflite
