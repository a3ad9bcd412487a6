#include "bitwright/measure/interval.h"

#include <algorithm>
#include <cmath>

namespace bitwright {
namespace {

Ratio total_of(std::span<const Ratio> batches) {
  Ratio total;
  for (const Ratio& own : batches) total = {total.top + own.top, total.bottom + own.bottom};
  return total;
}

/// Returns Student's quantile for a two-sided 95%, to within 2%.
double t_quantile(double parts) {
  const double freedom = std::max(parts, 2.0) - 1;
  return normal_quantile + 2.4 / freedom + 3 / std::pow(freedom, 2) + 5.3 / std::pow(freedom, 4);
}

Scatter scatter_of_runs(std::span<const Ratio> batches, std::size_t runs) {
  const Ratio total = total_of(batches);
  double squares = 0;
  for (std::size_t run = 0; run < runs; ++run) {
    const std::size_t first = run * batches.size() / runs;
    const Ratio own = total_of(batches.subspan(first, (run + 1) * batches.size() / runs - first));
    squares += std::pow(own.top - total.top / total.bottom * own.bottom, 2);
  }
  const auto parts = static_cast<double>(runs);
  const double error = std::sqrt(squares * parts / (parts - 1)) / total.bottom;
  return {std::isfinite(error) ? error : 0, t_quantile(parts), parts};
}

}  // namespace

Scatter scatter_of(std::span<const Ratio> batches) {
  constexpr std::size_t runs = 8;
  // Independent batches give a ratio above this once in twenty times.
  constexpr double chance_ratio = 1.4;
  const Scatter single = scatter_of_runs(batches, batches.size());
  if (batches.size() < 2 * runs) return single;
  const Scatter by_run = scatter_of_runs(batches, runs);
  if (!(by_run.standard_error > chance_ratio * single.standard_error)) return single;
  // If the scatter still grows with the length of the runs, even those are alike, as in samples sorted by their kind.
  const Scatter by_long_run = scatter_of_runs(batches, runs / 2);
  return by_long_run.standard_error > 1.2 * by_run.standard_error ? by_long_run : by_run;
}

Interval loss_interval(std::span<const Ratio> batches, const Scatter& scatter) {
  const Ratio total = total_of(batches);
  const double loss = total.top / total.bottom;
  if (!(loss > 0 && std::isfinite(loss))) return {loss, loss};
  // A loss often sits in a few samples, and a small set tends to miss those. So the worst counts twice on that side.
  double worst = 0;
  for (const Ratio& own : batches) worst = std::max(worst, own.top - loss * own.bottom);
  const double reach = scatter.quantile * scatter.standard_error / loss;
  // Even if one part of eight or more holds all of the loss, that part turns up no more than this much too seldom.
  const double most_factor = batches.size() >= 8 ? 12 : INFINITY;
  return {loss / std::exp(better_side * reach),
          loss * std::min(std::exp(worse_side * reach) * (1 + worst / total.top), most_factor)};
}

Interval share_interval(std::span<const Ratio> batches, const Scatter& scatter, std::uint64_t samples) {
  const Ratio total = total_of(batches);
  const double share = std::min(total.top / total.bottom, 1.0);
  // This many independent things would scatter as these do.
  const double count = scatter.standard_error > 0 ? share * (1 - share) / std::pow(scatter.standard_error, 2)
                                                  : static_cast<double>(samples);
  const auto [low, high] = wilson_interval(share, std::min(std::max(count, scatter.parts), total.bottom));
  return {std::min(low, share), std::max(high, total.top / total.bottom)};
}

Interval wilson_interval(double share, double count, double quantile) {
  const double spread = quantile * quantile / count;
  const double centre = (share + spread / 2) / (1 + spread);
  const double reach = std::sqrt(spread * share * (1 - share) + spread * spread / 4) / (1 + spread);
  return {std::max(centre - reach, 0.0), std::min(centre + reach, 1.0)};
}

}  // namespace bitwright
