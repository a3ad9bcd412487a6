/// A model of the noise at a layer's output, as the channels of its input are scaled. Private to this folder.
#pragma once

#include <span>
#include <vector>

#include "bitwright/plan/plan.h"
#include "bitwright/refine/input_statistics.h"

namespace bitwright {

/// It holds the largest weight between each input channel and at most `most_columns` of its group's columns.
struct Peaks {
  std::int64_t columns = 0;
  std::vector<float> values;

  Peaks(const Layer& layer, const LayerMatrix& matrix, std::int64_t most_columns);
  std::span<const float> of(std::int64_t channel) const {
    return std::span(values).subspan(channel * columns, columns);
  }
};

/// All noise is a share of the output's energy. A channel that shrinks by s is stored as x / s, with weights w · s.
class LayerNoise {
 public:
  LayerNoise(const ObservedLayer& observed, const Quantizer& weights, bool compensated);

  /// These say what unit noise in each input channel gives, and how much of its energy the rounding of weights meets.
  std::vector<double> sensitivities;
  std::vector<double> energies;

  /// From now on, the channel and its weights are not rounded.
  void leave_out(std::int64_t channel);
  /// Returns each channel's noise from its rounded weights, times s². It is 0 where each channel has its own scale.
  std::vector<double> of_weights(std::span<const double> shrinks) const;
  /// Returns all the noise, if the input is rounded in steps of that size.
  double total(std::span<const double> shrinks, double input_step) const;

 private:
  Peaks peaks_;
  /// This many neighbouring channels share a scale.
  std::int64_t run_;
  std::int64_t per_group_;
  double noise_per_peak_;
};

}  // namespace bitwright
