/// How sure the samples make a figure. Each figure is one sum over another, to which every batch adds its part.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>

namespace bitwright {

constexpr double normal_quantile = 1.96;
/// A loss that is larger than it seems does the harm, so its interval leaves out 1% on that side and 4% on the other.
constexpr double worse_side = 1.2;
constexpr double better_side = 0.9;

struct Ratio {
  double top = 0;
  double bottom = 0;
};

struct Scatter {
  double standard_error = 0;
  /// A 95% interval reaches this many standard errors to each side.
  double quantile = normal_quantile;
  /// This many parts count as independent.
  double parts = 0;
};

/// Batches are taken to be independent, unless neighbours are clearly alike, as in a stream or in windows of one
/// picture. Runs of them are then the independent parts.
Scatter scatter_of(std::span<const Ratio> batches);

using Interval = std::pair<double, double>;

/// Returns the 95% interval of a loss, such as the power of noise over that of the signal.
Interval loss_interval(std::span<const Ratio> batches, const Scatter& scatter);
/// Returns that of a share of things that are counted.
Interval share_interval(std::span<const Ratio> batches, const Scatter& scatter, std::uint64_t samples);

Interval wilson_interval(double share, double count, double quantile = normal_quantile);

}  // namespace bitwright
