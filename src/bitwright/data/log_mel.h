/// The features that Whisper takes: the logarithm of a spectrogram on the mel scale.
#pragma once

#include <span>

#include "bitwright/graph/model.h"

namespace bitwright {

struct LogMel {
  int sample_rate = 16000;
  std::int64_t window = 400;
  std::int64_t hop = 160;
  std::int64_t bands = 80;
  /// One input is made of this many samples.
  std::int64_t length = 480000;

  /// Reads the model's preprocessor_config.json. Throws `Error` if that is missing, or is not Whisper's.
  static LogMel of(const Model& model);
  /// Returns [1, bands, frames]. Shorter sound is filled with silence.
  Tensor features(std::span<const float> sound) const;
};

}  // namespace bitwright
