/// What a diagnosis finds, as plain data.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "bitwright/measure/detections.h"
#include "bitwright/plan/encoding.h"
#include "bitwright/plan/mapping.h"

namespace bitwright {

enum class Cause : std::uint8_t {
  clipping,
  rounding,
  outlier_channels,
  weight_error,
  bias_drift,
  mixed_ranges,
  saturation,
  kernel_mismatch,
};

std::string to_string(Cause cause);

struct Remedy {
  /// These name rules are added to `Diagnosis::config`.
  Mapping rules;
  /// With them the model's worst output has this SQNR, which is this far above the baseline.
  double sqnr_db = 0;
  double gain_db = 0;
  /// This is its speed as a share of B's. A simulated target has none.
  std::optional<double> speed;
};

struct Finding {
  /// This is its position among the compared layers.
  std::size_t layer = 0;
  /// The model's worst output would have this SQNR if this layer's local error were the only one.
  double output_sqnr_db = 0;
  Cause cause = Cause::rounding;
  std::string evidence;
  /// The fault is in the quantizer of its output, which its readers share.
  bool is_in_output = false;
  /// These are the ones that gain. The best comes first.
  std::vector<Remedy> remedies;
  std::string name;
  std::string op;
};

/// A layer's output before it is rounded.
struct Distribution {
  Range range;
  /// The bins are equal parts of `range`. There are none if no finite value was seen.
  std::vector<double> counts;
  /// Neighbours are united if there are many.
  std::vector<Range> channels;
  /// B's quantizer covers this range.
  std::optional<Range> covered;
};

/// It shows what one model made of a sample. Which fields are filled depends on the task.
struct SampleView {
  /// This is a PNG file: the input, with the mask on it if there is one, or else an output that is a picture.
  std::string picture;
  /// The corners are shares of the picture's width and height.
  std::vector<Detection> boxes;
  std::string text;
  std::vector<float> signal;
};

struct WorstSample {
  std::size_t index = 0;
  std::string source;
  double sqnr_db = 0;
  /// It has this share of the noise in the model's worst output.
  double share = 0;
  /// These are the float model's and then B's.
  std::array<SampleView, 2> views;
};

struct Diagnosis {
  /// These layers hurt the output most, in this order.
  std::vector<Finding> findings;
  /// Each compared layer has one.
  std::vector<Distribution> distributions;
  std::vector<WorstSample> worst_samples;
  /// This many batches hold most of the noise, if a twentieth of them do.
  std::optional<std::size_t> noisy_batches;

  /// If remedies were tried, they were added to these rules. The baseline says what those gain over B alone.
  std::optional<Mapping> config;
  std::optional<Remedy> baseline;
  std::uint64_t remedy_samples = 0;
  /// Its rules are a whole config, with the remedies that helped together. Its gain is over B.
  std::optional<Remedy> cure;
  /// It applies the cure, once that is saved under the name that it gives.
  std::string cure_command = "bitwright quantize MODEL --data DATA --config cure.yaml -o cured.onnx";
};

}  // namespace bitwright
