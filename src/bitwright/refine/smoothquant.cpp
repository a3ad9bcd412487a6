// SmoothQuant (Xiao et al., 2022), which is the step "smoothing". It moves range between each input and the weights
// that read it, as far as that pays. For 4-bit weights only their own noise counts, much as in AWQ.
// A channel that is too large for both is multiplied in float, as in LLM.int8() (Dettmers et al., 2022).
#include <algorithm>
#include <cmath>
#include <set>

#include "bitwright/refine/layer_noise.h"
#include "bitwright/refine/step.h"

namespace bitwright {
namespace {

struct Smoothing {
  std::vector<double> shrinks;
  double noise = 0;
  /// It has 1 for each channel that is multiplied in float, and is empty if none is.
  std::vector<std::int8_t> outliers;
};

/// It chooses the shrinks for the layers that read one value.
class Smoother {
 public:
  Smoother(const ScalingProblem& problem, std::span<const NodeId> readers, bool rounds_input)
      : rounds_input_(rounds_input) {
    for (const NodeId id : readers) {
      const auto observed = observed_layer(problem.model, id, problem.statistics, problem.gains);
      if (!observed) continue;
      layers_.emplace_back(*observed, *problem.weights(id), problem.compensated);
      ranges_ = observed->statistics.ranges;
      for (std::size_t i = 0; i < observed->gains.size(); ++i)
        ranges_[i] = {ranges_[i].min * observed->gains[i], ranges_[i].max * observed->gains[i]};
    }
  }

  /// Returns the smoothing with the least noise, if that is less than `share` of the noise without any. Up to
  /// `most_outliers` channels are left out, if each pays for its nodes.
  std::optional<Smoothing> best(double share, int most_outliers) && {
    const double plain = noise(std::vector<double>(ranges_.size(), 1));
    const std::vector<Range> whole = ranges_;
    Smoothing chosen = best_shrinks();
    // A channel in float costs a few passes over the output, which counts less in a deep layer.
    const double least_gain = std::pow(10, 0.1 * (1 + 1200.0 / static_cast<double>(ranges_.size())));
    double to_beat = chosen.noise;
    std::vector<std::size_t> outliers;
    while (std::ssize(outliers) < most_outliers && has_outlier()) {
      outliers.push_back(leave_out_worst());
      to_beat /= least_gain;
      Smoothing next = best_shrinks();
      if (next.noise >= to_beat) continue;
      to_beat = next.noise;
      next.outliers.resize(ranges_.size());
      // The kernel still reads these channels, so they must not widen its range.
      const Range rest = range_after(next.shrinks);
      for (const std::size_t channel : outliers) {
        next.outliers[channel] = 1;
        next.shrinks[channel] = 4 * reach(whole[channel]) / reach(rest);
      }
      chosen = std::move(next);
    }
    return chosen.noise < share * plain ? std::optional(chosen) : std::nullopt;
  }

 private:
  static double reach(const Range& range) { return std::max({-range.min, range.max, 1e-30F}); }

  Smoothing best_shrinks() const {
    Smoothing chosen{.noise = INFINITY};
    constexpr int strengths = 16;
    for (int strength = 0; strength < strengths; ++strength) {
      for (std::vector<double> shrinks : {by_power(0.025 * (strength + 1)), by_range(std::exp2(-0.5 * strength))}) {
        const double top = std::ranges::max(shrinks);
        for (double& shrink : shrinks) shrink = std::max(shrink / top, 0x1p-8);
        if (const double own = noise(shrinks); own < chosen.noise) chosen = {std::move(shrinks), own};
      }
    }
    return chosen;
  }

  /// Returns how far each channel can move the outputs. No factor changes that, so smoothing cannot cure it.
  std::vector<double> effects() const {
    std::vector<double> all;
    for (std::size_t i = 0; i < ranges_.size(); ++i) {
      double sensitivity = 0;
      for (const LayerNoise& layer : layers_) sensitivity += layer.sensitivities[i];
      all.push_back(reach(ranges_[i]) * std::sqrt(sensitivity));
    }
    return all;
  }

  bool has_outlier() const {
    constexpr std::ptrdiff_t few = 16;
    std::vector<double> all = effects();
    if (std::ssize(all) < 4 * few) return false;
    std::ranges::partial_sort(all, all.begin() + few, std::greater());
    return all[0] > 2 * all[few - 1];
  }

  std::size_t leave_out_worst() {
    const std::vector<double> all = effects();
    const auto channel = std::ranges::max_element(all) - all.begin();
    ranges_[channel] = {0, 0};
    for (LayerNoise& layer : layers_) layer.leave_out(channel);
    return channel;
  }

  /// Returns a power of each channel's energy over that of its weights. A quarter balances their two kinds of noise.
  std::vector<double> by_power(double power) const {
    std::vector<double> ratios;
    for (std::size_t i = 0; i < ranges_.size(); ++i) {
      double energy = 0;
      double sensitivity = 1e-30;
      for (const LayerNoise& layer : layers_) {
        energy += layer.energies[i];
        sensitivity += layer.sensitivities[i];
      }
      ratios.push_back(energy / sensitivity);
    }
    std::vector<double> sorted = ratios;
    std::ranges::sort(sorted);
    const double usual = std::max(sorted[sorted.size() / 2], 1e-30);
    for (double& ratio : ratios) ratio = std::pow(std::clamp(ratio / usual, 1e-3, 1e6), power);
    return ratios;
  }

  /// Returns the balanced shrinks, but larger for the channels that reach beyond `level` times the farthest.
  std::vector<double> by_range(double level) const {
    const double farthest = reach(std::ranges::max(ranges_, {}, reach));
    std::vector<double> shrinks = by_power(0.25);
    for (std::size_t i = 0; i < shrinks.size(); ++i)
      shrinks[i] = std::max(shrinks[i] * level, reach(ranges_[i]) / farthest);
    return shrinks;
  }

  Range range_after(const std::vector<double>& shrinks) const {
    Range all{0, 0};
    for (std::size_t i = 0; i < shrinks.size(); ++i) {
      all.min = std::min(all.min, static_cast<float>(ranges_[i].min / shrinks[i]));
      all.max = std::max(all.max, static_cast<float>(ranges_[i].max / shrinks[i]));
    }
    return all;
  }

  double noise(const std::vector<double>& shrinks) const {
    const auto [low, high] = range_after(shrinks);
    // One batch seldom has the extremes of all.
    const double step = rounds_input_ ? 0.8 * (high - low) / 255 : 0;
    double sum = 0;
    for (const LayerNoise& layer : layers_) sum += layer.total(shrinks, step);
    return sum;
  }

  bool rounds_input_;
  std::vector<LayerNoise> layers_;
  std::vector<Range> ranges_;
};

bool is_rounded(const ScalingProblem& problem, ValueId id) {
  const auto is_read_rounded = [&](Use use) { return problem.plan.uses.contains(use); };
  return problem.plan.values.contains(id) || std::ranges::any_of(problem.model[id].uses, is_read_rounded);
}

/// Marks the groups of values that a static kernel rounds, whose ranges would no longer hold.
std::vector<bool> rounded_groups(const ScalingProblem& problem, const ChannelGroups& groups) {
  std::vector<bool> rounded(groups.count);
  rounded[0] = true;
  for (const auto& [id, labels] : groups.values) {
    if (!is_rounded(problem, id)) continue;
    for (const std::int32_t group : labels.values<std::int32_t>()) rounded[group] = true;
  }
  return rounded;
}

/// Beside 8-bit weights in blocks, the rounding of the input counts as much as it does in a dynamic layer.
bool rounds_input_to_8_bits(Precision precision) { return is_dynamic(precision) || precision == Precision::w8_blocks; }

bool has_other_readers(const ChannelGroups& groups, const std::vector<NodeId>& readers) {
  const std::set own(groups.inputs.at(readers[0]).begin(), groups.inputs.at(readers[0]).end());
  return std::ranges::any_of(groups.inputs, [&](const auto& entry) {
    return std::ranges::count(readers, entry.first) == 0 &&
           std::ranges::any_of(entry.second, [&](std::int32_t group) { return own.contains(group); });
  });
}

int most_outliers(const ScalingProblem& problem, const std::map<NodeId, Kernel>& kernels,
                  const std::vector<NodeId>& readers) {
  const Model& model = problem.model;
  const auto can_separate = [&](NodeId id) {
    return is_dynamic(kernels.at(id).precision) && model.constant(model[id].input(1))->rank() == 2 &&
           !is_rounded(problem, model[id].output()) && !is_rounded(problem, output_past_bias(model, id));
  };
  return problem.may_add_nodes && std::ranges::all_of(readers, can_separate) ? 4 : 0;
}

void adopt(ChannelScaling& scaling, const std::vector<NodeId>& readers, const Smoothing& smoothing) {
  scaling.exponents.resize(scaling.groups.count);
  for (std::size_t i = 0; i < smoothing.shrinks.size(); ++i) {
    // An outlier's weights stay in float, so they can take any factor.
    const bool is_outlier = !smoothing.outliers.empty() && smoothing.outliers[i] != 0;
    scaling.exponents[scaling.groups.inputs.at(readers[0])[i]] =
        is_outlier ? exponent_for(smoothing.shrinks[i], 15) : exponent_for(smoothing.shrinks[i]);
  }
  if (smoothing.outliers.empty()) return;
  for (const NodeId reader : readers) scaling.outliers[reader] = smoothing.outliers;
}

ChannelScaling smooth_inputs(const ScalingProblem& problem) {
  // A Mul must gain a decibel.
  constexpr double share_with_a_node = 0.8;
  constexpr double share_for_free = 0.97;
  const Model& model = problem.model;
  ChannelScaling scaling{group_channels(model, {problem.may_edit, [](NodeId) { return false; }})};
  ChannelGroups& groups = scaling.groups;
  std::vector<bool> taken = rounded_groups(problem, groups);
  const std::map<NodeId, Kernel> kernels = problem.plan.kernels_by_node();
  std::map<std::pair<ValueId, bool>, std::vector<NodeId>> by_input;
  for (const Kernel& kernel : problem.plan.kernels) {
    const bool rounds_input = is_dynamic(kernel.precision);
    if ((rounds_input || info(kernel.precision).has_blocks) && groups.inputs.contains(kernel.node) &&
        problem.statistics.contains(kernel.node))
      by_input[{model[kernel.node].input(0), rounds_input}].push_back(kernel.node);
  }
  for (const auto& [key, readers] : by_input) {
    const std::vector<std::int32_t>& group_ids = groups.inputs.at(readers[0]);
    if (std::ranges::any_of(group_ids, [&](std::int32_t group) { return taken[group]; }) ||
        std::set(group_ids.begin(), group_ids.end()).size() < group_ids.size())
      continue;
    for (const std::int32_t group : group_ids) taken[group] = true;
    // Any other layer that these channels reach would have to round the outliers' weights.
    const int outliers = has_other_readers(groups, readers) ? 0 : most_outliers(problem, kernels, readers);
    if (const auto smoothing = Smoother(problem, readers, key.second).best(share_for_free, outliers))
      adopt(scaling, readers, *smoothing);
  }
  for (const auto& readers : problem.unfed_readers(groups, rounds_input_to_8_bits)) {
    const auto smoothing =
        Smoother(problem, readers, true).best(share_with_a_node, most_outliers(problem, kernels, readers));
    if (!smoothing) continue;
    groups.feed(model, readers);
    adopt(scaling, readers, *smoothing);
  }
  scaling.exponents.resize(groups.count);
  return scaling;
}

}  // namespace

std::size_t smooth_quant(const StepContext& job, Refinement& state, std::size_t /*variant*/) {
  const auto is_smoothed = [&](const Kernel& kernel, const Quantizer&) {
    return (is_dynamic(kernel.precision) || info(kernel.precision).has_blocks) &&
           job.takes(kernel.node, Step::smoothing);
  };
  if (state.count(is_smoothed) == 0) return 0;
  return job.apply(state, smooth_inputs(job.scaling_problem(state, Step::smoothing)));
}

}  // namespace bitwright
