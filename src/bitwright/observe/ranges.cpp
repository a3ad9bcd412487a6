#include "bitwright/observe/ranges.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "bitwright/core/error.h"

namespace bitwright {
namespace {

using Bins = std::vector<Histogram::Bin>;

constexpr int equal_bin_count = 2048;

/// The value below which `share` of all lie.
double quantile(const Bins& bins, double total, double share) {
  double wanted = share * total;
  for (const auto& [low, high, count] : bins) {
    if (wanted <= count) return std::lerp(low, high, wanted / count);
    wanted -= count;
  }
  return bins.back().high;
}

/// Spreads each bin evenly over the equal bins from `low` to `high` that it overlaps.
std::vector<double> equal_bins(const Bins& bins, double low, double high) {
  std::vector<double> counts(equal_bin_count);
  const auto position = [&](double value) {
    return std::clamp((value - low) / (high - low), 0.0, 1.0) * equal_bin_count;
  };
  for (const Histogram::Bin& bin : bins) {
    const double begin = position(bin.low);
    const double end = position(bin.high);
    const int first = std::min(static_cast<int>(begin), equal_bin_count - 1);
    if (end <= begin) counts[first] += bin.count;
    for (int i = first; i < end && end > begin; ++i) {
      counts[i] += bin.count * (std::min(end, i + 1.0) - std::max<double>(begin, i)) / (end - begin);
    }
  }
  return counts;
}

/// The squared error of rounding to `levels` cells that span bins `first` to `last`, in units of a bin's width.
double rounding_error(const std::vector<double>& counts, int first, int last, int levels) {
  const double cell = static_cast<double>(last - first + 1) / levels;
  // The integral of the squared error from the start of the cells up to x.
  const auto error_until = [&](double x) {
    const double index = std::clamp(std::floor(x / cell), 0.0, levels - 1.0);
    const double offset = x - (index + 0.5) * cell;
    return (index + 0.5) * cell * cell * cell / 12 + offset * offset * offset / 3;
  };
  double error = 0;
  for (int i = 0; i < equal_bin_count; ++i) {
    if (counts[i] > 0) error += counts[i] * (error_until(i - first + 1) - error_until(i - first));
  }
  return error;
}

/// Moves both quantiles inwards in small steps, trimming the side that loses more bins, while the error falls.
std::pair<double, double> least_error_range(const Bins& bins, const Range& seen, int levels) {
  constexpr double step = 1e-5;
  const std::vector<double> counts = equal_bins(bins, seen.min, seen.max);
  std::vector<double> cumulative(counts.size());
  std::partial_sum(counts.begin(), counts.end(), cumulative.begin());
  int first = 0;
  int last = equal_bin_count - 1;
  double least_error = std::numeric_limits<double>::infinity();
  for (double lower = 0, upper = 1; lower < upper;) {
    int left = first;
    int right = last;
    while (left < last && cumulative[left] < (lower + step) * cumulative.back()) ++left;
    while (right > first && cumulative[right] > (upper - step) * cumulative.back()) --right;
    if (left - first > last - right) {
      lower += step;
      right = last;
    } else {
      upper -= step;
      left = first;
    }
    if (left == first && right == last) continue;
    const double error = rounding_error(counts, left, right, levels);
    if (error > least_error) break;
    least_error = error;
    first = left;
    last = right;
  }
  const auto edge = [&](int bin) {
    return std::lerp<double>(seen.min, seen.max, static_cast<double>(bin) / equal_bin_count);
  };
  return {edge(first), edge(last + 1)};
}

double times_log(double count) { return count > 0 ? count * std::log(count) : 0; }

/// Of the bins before some bin, so that any cell's share takes one subtraction.
struct RunningSums {
  double count = 0;
  double occupied = 0;
  double times_log = 0;
};

std::vector<RunningSums> running_sums(const std::vector<double>& counts) {
  std::vector<RunningSums> sums(1);
  for (const double count : counts) {
    const RunningSums last = sums.back();
    sums.push_back({last.count + count, last.occupied + (count > 0 ? 1 : 0), last.times_log + times_log(count)});
  }
  return sums;
}

/// The divergence between the magnitudes clipped at bin `end`, and those below it merged into `levels` cells.
double divergence(const std::vector<RunningSums>& before, int end, int levels) {
  const double total = before.back().count;
  const double kept = before[end].count;
  if (kept <= 0) return std::numeric_limits<double>::infinity();
  // An outlier that is clipped into an empty cell must cost much, but not infinitely much.
  constexpr double least_count = 1e-4;
  double sum = before[end - 1].times_log + times_log(total - before[end - 1].count) - times_log(total);
  for (int cell = 0; cell < levels; ++cell) {
    const RunningSums& low = before[cell * end / levels];
    const RunningSums& high = before[(cell + 1) * end / levels];
    const double merged = std::max((high.count - low.count) / std::max(high.occupied - low.occupied, 1.0), least_count);
    const double count = (cell + 1 == levels ? total : high.count) - low.count;
    if (count > 0) sum -= count * std::log(merged / kept);
  }
  return sum / total;
}

/// The clipping of magnitudes that loses least information. Zeros are exact at any scale, so they take no part.
std::pair<double, double> least_divergence_range(Bins bins, const Range& seen, int levels) {
  constexpr int stride = 8;
  std::erase_if(bins, [](const Histogram::Bin& bin) { return bin.high == bin.low; });
  for (Histogram::Bin& bin : bins) {
    if (bin.low < 0) bin = {-bin.high, -bin.low, bin.count};
  }
  const double largest = std::max(-seen.min, seen.max);
  const std::vector<RunningSums> sums = running_sums(equal_bins(bins, 0, largest));
  const int cells = std::min(seen.min < 0 && seen.max > 0 ? levels / 2 : levels, equal_bin_count);
  int best_end = equal_bin_count;
  double least = std::numeric_limits<double>::infinity();
  // With one bin to a cell nothing is merged, and any clipping would look free.
  for (int end = equal_bin_count; end >= 2 * cells; end -= stride) {
    if (const double loss = divergence(sums, end, cells); loss < least) {
      least = loss;
      best_end = end;
    }
  }
  const double limit = largest * best_end / equal_bin_count;
  return {-limit, limit};
}

}  // namespace

bool needs_histogram(Calibrator calibrator) {
  return calibrator != Calibrator::minmax && calibrator != Calibrator::moving_average;
}

std::optional<Range> choose_range(const TensorStatistics& statistics, Calibrator calibrator, double percentile,
                                  int levels) {
  const std::optional<Range>& seen = statistics.whole.range;
  if (!seen || calibrator == Calibrator::minmax) return seen;
  if (calibrator == Calibrator::moving_average) {
    if (!statistics.whole.moving_average)
      fail("the statistics hold no moving averages; calibrate with --calibrator moving-average");
    return statistics.whole.moving_average;
  }
  if (!statistics.histogram)
    fail("the statistics hold no histograms, which {} needs; make them with 'bitwright calibrate'",
         to_string(calibrator));
  if (seen->min == seen->max) return seen;

  const Bins bins = statistics.histogram->bins(statistics.whole.count);
  const auto total = static_cast<double>(statistics.whole.count);
  std::pair<double, double> range{quantile(bins, total, 1 - percentile / 100), quantile(bins, total, percentile / 100)};
  if (calibrator == Calibrator::mse) range = least_error_range(bins, *seen, levels);
  if (calibrator == Calibrator::entropy) range = least_divergence_range(bins, *seen, levels);
  const auto within_seen = [&](double value) {
    return static_cast<float>(std::clamp<double>(value, seen->min, seen->max));
  };
  return Range{within_seen(range.first), within_seen(range.second)};
}

}  // namespace bitwright
