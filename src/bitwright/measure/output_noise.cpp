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

double noise_in(const std::vector<BatchScore>& scores, const NoiseOptions& options) {
  // An output that is wholly lost cannot get any worse.
  constexpr double most_loss = 4;
  auto weights = options.losses;
  for (std::size_t task = 0; task < options.weights.size(); ++task) {
    if (options.weights[task] > 0) weights[{task, "sqnr_db"}] = options.weights[task];
  }
  if (weights.empty()) weights[{0, "agreement"}] = 1;
  double noise = 0;
  for (const auto& [key, weight] : weights) {
    Ratio total;
    for (const BatchScore& batch : scores) {
      if (const auto own = batch.sums.find(key); own != batch.sums.end())
        total = {total.top + own->second[0], total.bottom + own->second[1]};
    }
    const double loss = total.top == 0 ? 0 : total.top / total.bottom;
    noise += weight * (loss < most_loss ? loss : most_loss);
  }
  return noise;
}

class SuccessiveHalving {
 public:
  SuccessiveHalving(const std::vector<Perturbations>& sources, Sensitivity& sensitivity, const NoiseOptions& options,
                    const Context& context)
      : sources_(sources), sensitivity_(sensitivity), options_(options), context_(context), noises_(sources.size()) {}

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
      bundle.noise = noise_in(bundle.scores, options_);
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
  const NoiseOptions& options_;
  const Context& context_;
  std::vector<double> noises_;
  std::vector<Bundle> active_;
  std::size_t batches_ = 0;
};

}  // namespace

std::vector<double> output_noises(const Model& model, const Tasks& tasks, const std::vector<Perturbations>& sources,
                                  const Samples& samples, const NoiseOptions& options, const MacCounts& macs,
                                  const Context& context) {
  if (sources.empty()) return {};
  Sensitivity sensitivity(model, tasks, samples.spread(most_batches), context);
  // The average run starts half way through the model.
  return SuccessiveHalving(sources, sensitivity, options, context)
      .run(options.budget / (macs.effort() / 2), options.doublings);
}

}  // namespace bitwright
