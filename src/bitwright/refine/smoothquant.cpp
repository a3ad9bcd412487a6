// SmoothQuant (Xiao et al., 2022), which is the step "smoothing". It moves range between each input and the weights
// that read it, as far as that pays. For 4-bit weights only their own noise counts, much as in AWQ.
#include <algorithm>
#include <cmath>
#include <set>

#include "bitwright/refine/layer_noise.h"
#include "bitwright/refine/step.h"

namespace bitwright {
namespace {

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

  /// Returns the shrinks with the least noise, if that is less than `share` of the noise without any.
  std::optional<std::vector<double>> best(double share) const {
    double least = share * noise(std::vector<double>(ranges_.size(), 1));
    std::optional<std::vector<double>> chosen;
    constexpr int strengths = 16;
    for (int strength = 0; strength < strengths; ++strength) {
      for (std::vector<double> shrinks : {by_power(0.025 * (strength + 1)), by_range(std::exp2(-0.5 * strength))}) {
        const double top = std::ranges::max(shrinks);
        for (double& shrink : shrinks) shrink = std::max(shrink / top, 0x1p-8);
        if (const double own = noise(shrinks); own < least) {
          least = own;
          chosen = std::move(shrinks);
        }
      }
    }
    return chosen;
  }

 private:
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
    const auto reach = [](const Range& range) {
      return static_cast<double>(std::max({-range.min, range.max, 1e-30F}));
    };
    const double farthest = reach(std::ranges::max(ranges_, {}, reach));
    std::vector<double> shrinks = by_power(0.25);
    for (std::size_t i = 0; i < shrinks.size(); ++i)
      shrinks[i] = std::max(shrinks[i] * level, reach(ranges_[i]) / farthest);
    return shrinks;
  }

  double noise(const std::vector<double>& shrinks) const {
    double low = 0;
    double high = 0;
    for (std::size_t i = 0; i < shrinks.size(); ++i) {
      low = std::min(low, ranges_[i].min / shrinks[i]);
      high = std::max(high, ranges_[i].max / shrinks[i]);
    }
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

/// Marks the groups of values that a static kernel rounds, whose ranges would no longer hold.
std::vector<bool> rounded_groups(const ScalingProblem& problem, const ChannelGroups& groups) {
  std::vector<bool> rounded(groups.count);
  rounded[0] = true;
  for (const auto& [id, labels] : groups.values) {
    const auto is_read_rounded = [&](Use use) { return problem.plan.uses.contains(use); };
    if (!problem.plan.values.contains(id) && std::ranges::none_of(problem.model[id].uses, is_read_rounded)) continue;
    for (const std::int32_t group : labels.values<std::int32_t>()) rounded[group] = true;
  }
  return rounded;
}

/// Beside 8-bit weights in blocks, the rounding of the input counts as much as it does in a dynamic layer.
bool rounds_input_to_8_bits(Precision precision) { return is_dynamic(precision) || precision == Precision::w8_blocks; }

ChannelScaling smooth_inputs(const ScalingProblem& problem) {
  // A Mul must gain a decibel.
  constexpr double share_with_a_node = 0.8;
  constexpr double share_for_free = 0.97;
  const Model& model = problem.model;
  ChannelScaling scaling{group_channels(model, {problem.may_edit, [](NodeId) { return false; }})};
  ChannelGroups& groups = scaling.groups;
  std::vector<bool> taken = rounded_groups(problem, groups);
  const auto adopt = [&](NodeId reader, const std::vector<double>& shrinks) {
    scaling.exponents.resize(groups.count);
    for (std::size_t i = 0; i < shrinks.size(); ++i)
      scaling.exponents[groups.inputs.at(reader)[i]] = exponent_for(shrinks[i]);
  };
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
    if (const auto shrinks = Smoother(problem, readers, key.second).best(share_for_free)) adopt(readers[0], *shrinks);
  }
  for (const auto& readers : problem.unfed_readers(groups, rounds_input_to_8_bits)) {
    const auto shrinks = Smoother(problem, readers, true).best(share_with_a_node);
    if (!shrinks) continue;
    groups.feed(model, readers);
    adopt(readers[0], *shrinks);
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
