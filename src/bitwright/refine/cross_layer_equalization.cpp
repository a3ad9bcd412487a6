// Cross-layer equalization (Nagel et al., 2019), which is the step "equalization". Where a layer has one scale for
// all its weights, this evens out its channels with those of its neighbours.
#include <algorithm>
#include <cmath>

#include "bitwright/refine/layer_noise.h"
#include "bitwright/refine/step.h"

namespace bitwright {
namespace {

struct Link {
  LayerMatrix matrix;
  Peaks peaks;
  std::vector<std::int32_t> inputs;
  std::vector<std::int32_t> outputs;
};

/// These are the largest weight that writes a channel group, and the largest that reads it.
struct Reach {
  double written = 0;
  double read = 0;
};

std::vector<Reach> reaches_of(const std::vector<Link>& links, const std::vector<double>& gains) {
  std::vector<Reach> reaches(gains.size());
  for (const Link& link : links) {
    const std::int64_t per_group = link.matrix.input_channels() / link.matrix.groups;
    for (std::int64_t channel = 0; channel < link.matrix.input_channels(); ++channel) {
      const std::int32_t input = link.inputs.empty() ? 0 : link.inputs[channel];
      const auto peaks = link.peaks.of(channel);
      for (std::int64_t column = 0; column < link.matrix.width; ++column) {
        const std::int32_t output =
            link.outputs.empty() ? 0 : link.outputs[link.matrix.output_channel(channel / per_group, column)];
        const double peak = peaks[column] * gains[output] / gains[input];
        reaches[output].written = std::max(reaches[output].written, peak);
        reaches[input].read = std::max(reaches[input].read, peak);
      }
    }
  }
  return reaches;
}

ChannelScaling equalize_weights(const ScalingProblem& problem) {
  const Model& model = problem.model;
  ChannelScaling scaling{group_channels(model, {problem.may_edit, [](NodeId) { return false; }})};
  const ChannelGroups& groups = scaling.groups;
  std::vector<Link> links;
  std::vector<bool> matters(groups.count);
  for (const NodeId id : model.nodes()) {
    const Quantizer* weights = problem.weights(id);
    const auto layer = weights ? as_layer(model, model[id]) : std::nullopt;
    const auto matrix = layer ? LayerMatrix::of(*layer) : std::nullopt;
    if (!layer || !matrix) continue;
    const auto group_ids = [&](const auto& all) { return all.contains(id) ? all.at(id) : std::vector<std::int32_t>{}; };
    const Link& link = links.emplace_back(*matrix, Peaks(*layer, *matrix, matrix->width), group_ids(groups.inputs),
                                          group_ids(groups.outputs));
    if (weights->encoding.axis) continue;
    for (const std::int32_t group : link.inputs) matters[group] = true;
    for (const std::int32_t group : link.outputs) matters[group] = true;
  }
  // Each sweep goes half the way, since a layer's two sides move at once.
  constexpr int sweeps = 24;
  constexpr double most_gain = 256;
  std::vector<double> gains(groups.count, 1);
  for (int sweep = 0; sweep < sweeps; ++sweep) {
    const std::vector<Reach> reaches = reaches_of(links, gains);
    for (std::int32_t group = 1; group < groups.count; ++group) {
      const auto [written, read] = reaches[group];
      if (matters[group] && written > 0 && read > 0)
        gains[group] = std::clamp(gains[group] * std::pow(read / written, 0.25), 1 / most_gain, most_gain);
    }
  }
  for (const double gain : gains) scaling.exponents.push_back(exponent_for(1 / gain));
  return scaling;
}

}  // namespace

std::size_t equalize_across_layers(const StepContext& job, Refinement& state, std::size_t /*variant*/) {
  const auto has_one_scale = [&](const Kernel& kernel, const Quantizer& own) {
    return !own.encoding.axis && job.takes(kernel.node, Step::equalization);
  };
  // Rules for tensors give ranges, which would no longer hold.
  if (state.count(has_one_scale) == 0 || !job.mapping.tensors().empty() || (state.ranges && !job.judge)) return 0;
  const std::size_t layers = job.apply(state, equalize_weights(job.scaling_problem(state, Step::equalization)));
  if (layers > 0 && state.ranges) state.ranges = job.calibration.collect(state.model);
  return layers;
}

}  // namespace bitwright
