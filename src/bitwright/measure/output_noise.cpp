#include "bitwright/measure/output_noise.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "bitwright/measure/sensitivity.h"

namespace bitwright {
namespace {

constexpr std::size_t most_batches = 64;

/// Neighbouring sources of noise are measured as one until they prove to matter.
struct Bundle {
  std::size_t first = 0;
  std::size_t count = 1;
  std::vector<BatchScore> scores;
  double noise = 0;
};

double noise_in(const std::vector<BatchScore>& scores, const std::vector<double>& weights) {
  // An output that is wholly lost cannot get any worse.
  constexpr double most_noise = 4;
  double noise = 0;
  const auto total = [&](std::size_t output, const char* metric) {
    Sums sums(4);
    for (const BatchScore& batch : scores) {
      if (const auto own = batch.sums.find({output, metric}); own != batch.sums.end())
        std::ranges::transform(own->second, sums, sums.begin(), std::plus());
    }
    return sums;
  };
  if (const Sums rows = total(0, "agreement"); std::ranges::count(weights, 0.0) == std::ssize(weights))
    return rows[1] > 0 ? 1 - rows[0] / rows[1] : 0;
  for (std::size_t output = 0; output < weights.size(); ++output) {
    const ErrorSums sums = as_errors(total(output, "sqnr_db"));
    const double share = sums.noise == 0 ? 0 : sums.noise / sums.signal;
    noise += weights[output] * (share < most_noise ? share : most_noise);
  }
  return noise;
}

class SuccessiveHalving {
 public:
  SuccessiveHalving(const std::vector<Perturbations>& sources, Sensitivity& sensitivity,
                    const std::vector<double>& weights, const Context& context)
      : sources_(sources), sensitivity_(sensitivity), weights_(weights), context_(context), noises_(sources.size()) {}

  /// `runs` is how many runs of one batch the budget allows.
  std::vector<double> run(double runs, int most_doublings) && {
    const double per_round = runs / (most_doublings + 1);
    const std::size_t count = std::min(sources_.size(), static_cast<std::size_t>(std::clamp(per_round, 24.0, 96.0)));
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t first = i * sources_.size() / count;
      active_.push_back({first, (i + 1) * sources_.size() / count - first});
    }
    batches_ = sensitivity_.prepare(static_cast<std::size_t>(
        std::clamp(per_round / static_cast<double>(count), 1.0, std::ldexp(most_batches, -most_doublings))));
    measure();
    for (int doublings = 0;;) {
      std::ranges::stable_sort(active_, std::greater(), &Bundle::noise);
      active_.resize((active_.size() + 1) / 2);
      if (split()) {
        measure();
      } else if (++doublings > most_doublings || !double_batches()) {
        return std::move(noises_);
      }
    }
  }

 private:
  double active_noise() const {
    return std::transform_reduce(active_.begin(), active_.end(), 0.0, std::plus(), std::mem_fn(&Bundle::noise));
  }

  void measure() {
    for_each_task(active_.size(), sensitivity_.width(), "probing", context_.monitor(), [&](std::size_t i) {
      Bundle& bundle = active_[i];
      if (bundle.scores.size() == batches_) return;
      Perturbations roundings;
      for (const Perturbations& source : std::span(sources_).subspan(bundle.first, bundle.count))
        std::ranges::copy(source, back_inserter(roundings));
      std::ranges::move(sensitivity_.run(roundings, bundle.scores.size(), batches_), back_inserter(bundle.scores));
      bundle.noise = noise_in(bundle.scores, weights_);
    });
    record();
  }

  void record() {
    for (const Bundle& bundle : active_)
      std::ranges::fill(std::span(noises_).subspan(bundle.first, bundle.count),
                        bundle.noise / static_cast<double>(bundle.count));
  }

  bool split() {
    const std::size_t before = active_.size();
    for (std::size_t i = 0; i < before; ++i) {
      const std::size_t first = active_[i].first;
      const std::size_t count = active_[i].count;
      if (count == 1) continue;
      active_[i] = {first, count / 2};
      active_.push_back({first + count / 2, count - count / 2});
    }
    return active_.size() > before;
  }

  bool double_batches() {
    const double before = active_noise();
    const std::size_t more = sensitivity_.prepare(2 * batches_);
    if (std::exchange(batches_, more) == more) return false;
    measure();
    // Some samples are more sensitive than others, to every rounding alike.
    for (double& noise : noises_) noise *= before > 0 ? active_noise() / before : 1;
    record();
    return true;
  }

  const std::vector<Perturbations>& sources_;
  Sensitivity& sensitivity_;
  const std::vector<double>& weights_;
  const Context& context_;
  std::vector<double> noises_;
  std::vector<Bundle> active_;
  std::size_t batches_ = 0;
};

}  // namespace

std::vector<double> output_noises(const Model& model, const std::vector<Perturbations>& sources, const Samples& samples,
                                  const NoiseOptions& options, const MacCounts& macs, const Context& context) {
  if (sources.empty()) return {};
  Sensitivity sensitivity(model, samples.spread(most_batches), context);
  // The average run starts half way through the model.
  return SuccessiveHalving(sources, sensitivity, options.weights, context)
      .run(options.budget / (macs.effort() / 2), options.doublings);
}

}  // namespace bitwright
