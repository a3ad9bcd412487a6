#include "bitwright/refine/layer_noise.h"

#include <algorithm>
#include <cmath>

#include "bitwright/core/convert.h"
#include "bitwright/core/kernels.h"

namespace bitwright {

Peaks::Peaks(const Layer& layer, const LayerMatrix& matrix, std::int64_t most_columns)
    : columns(std::min(matrix.width, most_columns)), values(matrix.input_channels() * columns) {
  const Tensor floats = convert(layer.weights, ElemType::float32);
  const auto weights = floats.values<float>();
  Ints chosen;
  for (std::int64_t i = 0; i < columns; ++i) chosen.push_back(i * matrix.width / columns);
  for (std::int64_t group = 0; group < matrix.groups; ++group) {
    for (std::int64_t row = 0; row < matrix.depth; ++row) {
      float* peaks = &values[matrix.input_channel(group, row) * columns];
      for (std::int64_t i = 0; i < columns; ++i)
        peaks[i] = std::max(peaks[i], std::abs(weights[matrix.index(group, row, chosen[i])]));
    }
  }
}

LayerNoise::LayerNoise(const ObservedLayer& observed, const Quantizer& weights, bool compensated)
    : sensitivities(observed.matrix.input_channels()),
      energies(sensitivities.size()),
      peaks_(observed.layer, observed.matrix, 128),
      per_group_(observed.matrix.depth / observed.matrix.rows_per_channel) {
  const LayerMatrix& matrix = observed.matrix;
  const Encoding& encoding = weights.encoding;
  run_ = encoding.block == 0 ? per_group_ : encoding.block;
  const Tensor floats = observed.arranged_weights();
  double signal = 1e-30;
  for (std::int64_t row = 0; row < matrix.groups * matrix.depth; ++row) {
    const auto own = floats.values<float>().subspan(row * matrix.width, matrix.width);
    const double squares = sum_errors(own, own).signal;
    const double gain = std::pow(observed.gain(0, row), 2);
    sensitivities[matrix.input_channel(0, row)] += squares;
    energies[matrix.input_channel(0, row)] +=
        gain * (compensated ? observed.statistics.innovations : observed.statistics.energies)[row];
    signal += squares * gain * observed.statistics.energies[row];
  }
  for (double& sensitivity : sensitivities) sensitivity /= signal;
  const double step = (weights.pair_sum_limit ? 2.3 : 2.0) / (encoding.codes.max - encoding.codes.min);
  noise_per_peak_ = step * step / 12 * static_cast<double>(matrix.width) / static_cast<double>(peaks_.columns) / signal;
}

void LayerNoise::leave_out(std::int64_t channel) {
  sensitivities[channel] = energies[channel] = 0;
  std::fill_n(peaks_.values.begin() + channel * peaks_.columns, peaks_.columns, 0);
}

std::vector<double> LayerNoise::of_weights(std::span<const double> shrinks) const {
  std::vector<double> noise(energies.size());
  for (std::int64_t first = 0; first < std::ssize(noise) && per_group_ > 1; first += run_) {
    const std::int64_t end = std::min(first + run_, std::ssize(noise));
    std::vector<float> largest(peaks_.columns);
    for (std::int64_t channel = first; channel < end; ++channel) {
      const auto shrink = static_cast<float>(shrinks[channel]);
      std::ranges::transform(largest, peaks_.of(channel), largest.begin(),
                             [&](float most, float peak) { return std::max(most, peak * shrink); });
    }
    const double steps = noise_per_peak_ * sum_errors(largest, largest).signal;
    for (std::int64_t channel = first; channel < end; ++channel) noise[channel] = steps * energies[channel];
  }
  return noise;
}

double LayerNoise::total(std::span<const double> shrinks, double input_step) const {
  const std::vector<double> weights = of_weights(shrinks);
  double sum = 0;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const double square = shrinks[i] * shrinks[i];
    sum += weights[i] / square + sensitivities[i] * square * input_step * input_step / 12;
  }
  return sum;
}

}  // namespace bitwright
