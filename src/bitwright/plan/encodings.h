/// Encodings by the names of their tensors, as other tools exchange them.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "bitwright/core/files.h"
#include "bitwright/plan/plan.h"

namespace bitwright {

struct Encodings {
  /// For messages.
  std::string source = "the encodings";
  /// An encoding with several scales may have no axis: that is its layer's.
  std::map<std::string, Encoding> tensors;
  /// Which of those are constants, where that is known.
  std::set<std::string> parameters;
  /// Tensors whose encodings Bitwright cannot hold: floats, blocks, widths other than 8 and 16 bits, and scales that
  /// are 0 or not finite.
  std::vector<std::string> skipped;
};

/// Read AIMET's encodings of versions 0.6.1, 1.0 and 2, or a TensorRT calibration cache. They throw `Error` naming the
/// tensor or line, and the remedy.
Encodings load_encodings(const Path& path);
Encodings parse_encodings(std::string_view text);

/// Those of the plan's activations and weights. Biases follow from them.
Encodings encodings_of(const Model& model, const Plan& plan);

/// As AIMET's version 1.0.0.
std::string serialize(const Encodings& encodings);

}  // namespace bitwright
