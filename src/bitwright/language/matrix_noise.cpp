#include "bitwright/language/matrix_noise.h"

#include <algorithm>
#include <cmath>

#include "bitwright/core/convert.h"
#include "bitwright/core/kernels.h"

namespace bitwright {
namespace {

/// The kernels round each block of their input to 8 bits. Returns the noise that this adds to one output channel.
double input_noise(const Tensor& channels, const Tensor& inputs, int block) {
  const std::int64_t depth = channels.shape()[1];
  double noise = 0;
  for (std::int64_t first = 0; first < depth; first += block) {
    const auto blocks_of = [&](const Tensor& rows, const auto& measure) {
      double sum = 0;
      for (std::int64_t row = 0; row < rows.shape()[0]; ++row)
        sum += measure(rows.values<float>().subspan(row * depth + first, std::min<std::int64_t>(block, depth - first)));
      return sum / static_cast<double>(rows.shape()[0]);
    };
    noise += blocks_of(channels, [](std::span<const float> weights) { return sum_errors(weights, weights).signal; }) *
             blocks_of(inputs, [](std::span<const float> values) {
               const auto [low, high] = std::ranges::minmax(values);
               return std::pow(std::max(-low, high) / 127, 2) / 12;
             });
  }
  return noise;
}

}  // namespace

Tensor some_channels(const Matrix& matrix) {
  const std::int64_t count = std::min<std::int64_t>(matrix.channels(), 192);
  const Tensor floats = convert(matrix.weights, ElemType::float32);
  const auto values = floats.values<float>();
  std::vector<float> some;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t channel = i * matrix.channels() / count;
    for (std::int64_t input = 0; input < matrix.depth(); ++input)
      some.push_back(
          values[matrix.channel_axis == 0 ? channel * matrix.depth() + input : input * matrix.channels() + channel]);
  }
  return {{count, matrix.depth()}, std::move(some)};
}

double noise_of(const FittingJob& job, const Tensor& channels, const Config& format, const Hessian& hessian,
                const Tensor& inputs) {
  if (!has_blocks(format.precision_or_float())) return 0;
  const BlockFitting fitting = job.fitting_for(format);
  const auto fitted = fit_blocks(channels, 0, hessian, fitting, job.products, 1);
  return fitted ? fitted->noise + input_noise(channels, inputs, fitting.format.size) : 0;
}

}  // namespace bitwright
