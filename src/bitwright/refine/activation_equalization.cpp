// Activation equalization, which is the step "rescaling". It lets each channel of a static kernel's activation fill
// its tensor's range, with the headroom that the two halves of the samples call for.
#include <algorithm>
#include <cmath>
#include <limits>

#include "bitwright/graph/parameters.h"
#include "bitwright/observe/observers.h"
#include "bitwright/refine/layer_noise.h"
#include "bitwright/refine/step.h"

namespace bitwright {
namespace {

/// About half of what follows a Relu is zero, which rounds exactly.
constexpr double noise_per_square_step = 0.6 / 12;

/// A frame is a rounded value whose range stays while its channels grow into it.
struct Frame {
  std::vector<std::int32_t> group_ids;
  Range range;
  double step = 0;
  std::array<const std::vector<Extent>*, 2> halves{};
  /// A frame that costs a Mul has this step without one.
  std::optional<double> plain_step;

  /// Returns the share of the range that the channel takes in one half of the samples.
  double need(std::size_t half, std::size_t channel) const {
    const Range own = (*halves.at(half))[channel].range.value_or(Range{});
    return std::max({own.max > 0 ? own.max / range.max : 0, own.min < 0 ? own.min / range.min : 0});
  }

  /// Returns the root of the mean square, over the channels.
  double difference_of_halves() const {
    double squares = 0;
    for (std::size_t channel = 0; channel < group_ids.size(); ++channel)
      squares += std::pow(need(0, channel) - need(1, channel), 2);
    return std::sqrt(squares / static_cast<double>(group_ids.size()));
  }
};

/// A channel that takes `need` of the range shrinks to margin · need^power.
struct Headroom {
  double margin;
  double power;

  double shrink(double need, double least) const {
    return need <= 0 ? 1 : std::min(1.0, std::max({margin * std::pow(need, power), least, 0x1p-8}));
  }
};

class Rescaler {
 public:
  Rescaler(const ScalingProblem& problem, const std::array<Statistics, 2>& halves, std::size_t sources,
           double clipping_weight)
      : problem_(problem),
        model_(problem.model),
        plan_(problem.plan),
        halves_(halves),
        sources_(static_cast<double>(sources)),
        clipping_weight_(clipping_weight) {
    for (const ObservedValue& value : values_to_calibrate(model_)) observed_.emplace(value.value, value);
    for (const Kernel& kernel : plan_.kernels) {
      if (is_static(kernel.precision)) static_.insert({kernel.node, kernel.absorbed});
    }
    const auto may_edit = [&](NodeId id) {
      const Quantizer* weights = problem.weights(id);
      return problem.may_edit(id) &&
             (weights ? weights->encoding.scales.size() > 1 || single_column(id) : !static_.contains(id));
    };
    scaling_.groups =
        group_channels(model_, {may_edit, [&](NodeId id) { return plan_.values.contains(model_[id].output()); }});
  }

  ChannelScaling run() && {
    const ChannelGroups& groups = scaling_.groups;
    add_drains();
    for (const auto& [id, labels] : groups.values) add_frame(id, labels);
    add_feeds();
    for (const auto& [id, group_ids] : groups.inputs) {
      const auto observed = observed_layer(model_, id, problem_.statistics, problem_.gains);
      if (observed && problem_.weights(id) && !is_pinned(group_ids))
        readers_.emplace_back(&group_ids, LayerNoise(*observed, *problem_.weights(id), problem_.compensated));
    }
    shrinks_.assign(groups.count, 1);
    // The weights' scales follow the shrinks, and so their noise does.
    for (int round = 0; round < 3; ++round) choose_shrinks();
    for (const Frame& frame : frames_) {
      if (!frame.plain_step || pays_for_its_node(frame)) continue;
      for (const std::int32_t group : frame.group_ids) shrinks_[group] = 1;
    }
    for (const double shrink : shrinks_) scaling_.exponents.push_back(exponent_for(shrink));
    return std::move(scaling_);
  }

 private:
  bool single_column(NodeId id) const { return as_layer(model_, model_[id]).value_or(Layer{}).channels == 1; }

  const Quantizer* quantizer_of(ValueId id) const {
    if (plan_.values.contains(id)) return &plan_[plan_.values.at(id)];
    for (const Use use : model_[id].uses) {
      if (plan_.uses.contains(use)) return &plan_[plan_.uses.at(use)];
    }
    return nullptr;
  }

  /// Returns a frame without channel groups, if the value has a range from statistics that know its channels.
  std::optional<Frame> frame_of(ValueId id) const {
    const Quantizer* quantizer = quantizer_of(id);
    const auto observed = observed_.find(id);
    if (!quantizer || !quantizer->range || observed == observed_.end()) return std::nullopt;
    Frame frame{.range = quantizer->range->united({}), .step = quantizer->encoding.scales[0]};
    for (const std::size_t half : {0, 1}) {
      const auto found = halves_.at(half).tensors.find(observed->second.key);
      if (found == halves_.at(half).tensors.end() || found->second.channels.empty()) return std::nullopt;
      frame.halves.at(half) = &found->second.channels;
    }
    return frame.halves[0]->size() == frame.halves[1]->size() ? std::optional(frame) : std::nullopt;
  }

  void add_frame(ValueId id, const Tensor& labels) {
    const NodeId producer = model_[id].producer;
    const Quantizer* quantizer = quantizer_of(id);
    if (!quantizer || following_clamp(model_, producer) != NodeId::none) return;
    if (quantizer->range) scaling_.ranges[id] = *quantizer->range;
    std::optional<Frame> frame = frame_of(id);
    if (frame) {
      const int axis = observed_.at(id).channel_axis.value_or(0);
      const int from_end = axis < 0 ? -1 - axis : rank_of(model_, id).value_or(labels.rank() + 1) - 1 - axis;
      if (from_end >= 0) frame->group_ids = groups_along(labels, from_end, std::ssize(*frame->halves[0]));
      if (drained_.contains(id)) frame->plain_step = frame->step;
    }
    const auto is_rounded = [&](int slot) { return plan_.values.contains(model_[producer].inputs[slot]); };
    const bool only_moved = has(model_[producer], Trait::moves_values) && quantizer->range &&
                            std::ranges::all_of(data_slots(model_[producer]), is_rounded);
    if (frame && !frame->group_ids.empty()) {
      frames_.push_back(*std::move(frame));
    } else if (!only_moved) {
      pinned_.insert(labels.values<std::int32_t>().begin(), labels.values<std::int32_t>().end());
    }
  }

  /// Returns true if all that reads the value in integers only moves it, on the way to floats.
  bool ends_in_floats(ValueId id) const {
    return std::ranges::all_of(model_[id].uses, [&](Use use) {
      const Node& reader = model_[use.node];
      return !static_.contains(use.node) ||
             (has(reader, Trait::moves_values) && !reader.is("Concat") &&
              std::ranges::all_of(reader.outputs, [&](ValueId next) { return ends_in_floats(next); }));
    });
  }

  void add_drains() {
    for (const Kernel& kernel : plan_.kernels) {
      const auto group_ids = scaling_.groups.outputs.find(kernel.node);
      const NodeId last = kernel.last();
      const ValueId result = model_[last].output();
      if (!problem_.may_add_nodes || group_ids == scaling_.groups.outputs.end() || !is_pinned(group_ids->second) ||
          !plan_.values.contains(result) || model_[last].is("Clip") || !ends_in_floats(result) || !frame_of(result))
        continue;
      scaling_.groups.drain(model_, kernel.node, last);
      drained_.insert(result);
    }
  }

  void add_feeds() {
    for (const auto& readers : problem_.unfed_readers(scaling_.groups, is_static)) {
      std::optional<Frame> frame = frame_of(model_[readers[0]].input(0));
      if (!frame || frame->halves[0]->size() != scaling_.groups.inputs.at(readers[0]).size()) continue;
      scaling_.groups.feed(model_, readers);
      frame->group_ids = scaling_.groups.inputs.at(readers[0]);
      frame->plain_step = frame->step;
      // After a HardSwish or its like, all channels reach the same shallow floor, and none could grow.
      const float width = frame->range.max - frame->range.min;
      if (frame->range.min < 0) frame->range.min = std::min(frame->range.min, -frame->range.max / 6);
      if (width > 0) frame->step *= (frame->range.max - frame->range.min) / width;
      for (const NodeId id : readers) scaling_.fed_ranges[id] = frame->range;
      frames_.push_back(*std::move(frame));
    }
  }

  /// Returns what a headroom would cost each half of the samples, had the other half set the ranges.
  double cost_of(const Frame& frame, const Headroom& headroom, const std::vector<double>& floors) const {
    const double reach = std::max(-frame.range.min, frame.range.max);
    double cost = 0;
    for (std::size_t i = 0; i < frame.group_ids.size(); ++i) {
      const std::int32_t group = frame.group_ids[i];
      for (const std::size_t half : {0, 1}) {
        const double shrink = headroom.shrink(frame.need(1 - half, i), floors[group]);
        const double clipped = reach * std::max(0.0, std::min(frame.need(half, i), 1.0) - shrink);
        const auto count = static_cast<double>((*frame.halves.at(half))[i].count);
        // A peak has neighbours that are nearly as high. Where sources are few, much of one source is near its peak.
        const double elements_per_peak = std::max(3.0, sources_ > 0 ? 0.2 * count / sources_ : 0);
        cost += sensitivity(group) * (count * noise_per_square_step * std::pow(shrink * frame.step, 2) +
                                      clipping_weight_ * elements_per_peak * clipped * clipped);
      }
    }
    return cost;
  }

  double sensitivity(std::int32_t group) const {
    return sensitivities_[group] > 0 ? sensitivities_[group] : unread_sensitivity;
  }

  /// Returns each channel group's shrink below which its readers' weights would add more noise than its own rounding
  /// loses.
  std::vector<double> floors() {
    std::vector<double> of_values(shrinks_.size());
    sensitivities_.assign(shrinks_.size(), 0);
    weight_noise_.assign(shrinks_.size(), 0);
    for (const auto& [group_ids, noise] : readers_) {
      const auto own = transformed(*group_ids, [&](std::int32_t group) { return shrinks_[group]; });
      const std::vector<double> weights = noise.of_weights(own);
      for (std::size_t i = 0; i < own.size(); ++i) {
        weight_noise_[(*group_ids)[i]] += weights[i];
        sensitivities_[(*group_ids)[i]] += noise.sensitivities[i];
      }
    }
    for (const Frame& frame : frames_) {
      for (const std::int32_t group : frame.group_ids)
        of_values[group] += noise_per_square_step * frame.step * frame.step;
    }
    std::vector<double> least(shrinks_.size());
    for (std::size_t group = 0; group < least.size(); ++group) {
      const double noise = of_values[group] * sensitivities_[group];
      least[group] = noise > 0 ? std::pow(weight_noise_[group] / noise, 0.25) : 0;
    }
    return least;
  }

  void choose_shrinks() {
    const std::vector<double> least = floors();
    std::vector<double> demands(shrinks_.size());
    for (const Frame& frame : frames_) {
      Headroom best{1, 0};
      double lowest = std::numeric_limits<double>::infinity();
      for (const double margin : {1.15, 1.4, 1.8, 2.5}) {
        for (const double power : {1.0, 0.75, 0.5, 0.25, sources_ > 0 ? 0 : 0.25}) {
          if (const double cost = cost_of(frame, {margin, power}, least); cost < lowest)
            std::tie(best, lowest) = std::pair(Headroom{margin, power}, cost);
        }
      }
      // A channel may be quiet in a few sources by chance. How the others differ shows how loud the next may make it.
      const double reserve = sources_ > 0 ? 2.5 * frame.difference_of_halves() : 0;
      for (std::size_t i = 0; i < frame.group_ids.size(); ++i) {
        const std::int32_t group = frame.group_ids[i];
        const double need = std::max(frame.need(0, i), frame.need(1, i));
        demands[group] =
            std::max(demands[group], best.shrink(need, std::max(least[group], reserve > 0 ? need + reserve : 0)));
      }
    }
    for (std::int32_t group = 1; group < std::ssize(shrinks_); ++group)
      shrinks_[group] = demands[group] > 0 && !pinned_.contains(group) ? demands[group] : 1;
  }

  bool pays_for_its_node(const Frame& frame) const {
    constexpr double most_share = 0.7;
    double before = 0;
    double after = 0;
    for (const std::int32_t group : frame.group_ids) {
      const double rounding = sensitivity(group) * noise_per_square_step;
      before += rounding * std::pow(frame.plain_step.value_or(0), 2) + weight_noise_[group];
      after +=
          rounding * std::pow(shrinks_[group] * frame.step, 2) + weight_noise_[group] / std::pow(shrinks_[group], 2);
    }
    return after < most_share * before;
  }

  /// This is far below any layer's, so that it counts only in a frame that no layer reads.
  static constexpr double unread_sensitivity = 1e-20;

  const ScalingProblem& problem_;
  const Model& model_;
  const Plan& plan_;
  const std::array<Statistics, 2>& halves_;
  double sources_;
  double clipping_weight_;
  ChannelScaling scaling_;
  std::map<ValueId, ObservedValue> observed_;
  std::set<NodeId> static_;
  std::set<ValueId> drained_;
  std::set<std::int32_t> pinned_;
  std::vector<Frame> frames_;
  std::vector<std::pair<const std::vector<std::int32_t>*, LayerNoise>> readers_;
  /// These have an entry for each channel group.
  std::vector<double> shrinks_;
  std::vector<double> sensitivities_;
  std::vector<double> weight_noise_;
};

}  // namespace

/// The second variant counts clipping 16 times as much.
std::size_t equalize_activations(const StepContext& job, Refinement& state, std::size_t variant) {
  const bool searches = job.calibration.options().effort == Effort::high && job.judge;
  if (!state.ranges || !state.ranges->halves || (variant > 0 && !searches)) return 0;
  const ScalingProblem problem = job.scaling_problem(state, Step::rescaling);
  const std::size_t clipped = clip_residual_terms(problem, *state.ranges);
  if (clipped > 0) job.replan(state);
  const double clipping_weight = variant == 0 ? 1 : 16;
  return std::max(
      clipped,
      job.apply(state, Rescaler(problem, *state.ranges->halves, state.ranges->sources, clipping_weight).run()));
}

}  // namespace bitwright
