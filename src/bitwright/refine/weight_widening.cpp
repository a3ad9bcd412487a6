// The step "sparing" where weights have 4 bits. It gives 8 to the few layers whose rounding costs most for their size.
#include <algorithm>

#include "bitwright/measure/output_noise.h"
#include "bitwright/refine/step.h"

namespace bitwright {

std::size_t widen_noisy_weights(const StepContext& job, Refinement& state, std::size_t /*variant*/) {
  constexpr double most_weights = 0.115;
  const Precision wide = job.target.first_static();
  std::vector<NodeId> layers;
  std::vector<double> sizes;
  double room = 0;
  for (const Kernel& kernel : state.plan.kernels) {
    if (!is_static(kernel.precision) || info(kernel.precision).weights.bits >= 8 ||
        !state.weights.contains(Layer::weight(kernel.node)))
      continue;
    const auto size = static_cast<double>(state.model.constant(state.model[kernel.node].input(1))->size());
    room += most_weights * size;
    // A rule that names a layer is the user's own choice.
    if (!job.takes(kernel.node, Step::sparing) || job.rules.at(kernel.node).kind > RuleKind::op_type) continue;
    layers.push_back(kernel.node);
    sizes.push_back(size);
  }
  if (!job.judge || layers.size() < 2) return 0;
  const auto sources = transformed(
      layers, [&](NodeId id) { return Perturbations{weight_rounding(state.model, state.plan, Layer::weight(id))}; });
  const NoiseOptions options{.weights = std::vector(job.tasks.outputs.size(), 1.0), .budget = 3e11, .doublings = 0};
  const MacCounts macs = count_macs(state.model, job.samples.spread(2), job.context);
  const auto noises =
      output_noises(state.model, job.tasks, sources, job.samples.spread(32), options, macs, job.context);
  std::multimap<double, std::size_t, std::greater<>> by_gain;
  for (std::size_t i = 0; i < layers.size(); ++i) by_gain.emplace(noises[i] / sizes[i], i);
  std::size_t widened = 0;
  for (const auto& [gain, i] : by_gain) {
    if (sizes[i] > room) continue;
    room -= sizes[i];
    state.options.spared[layers[i]] = wide;
    widened += state.weights.erase(Layer::weight(layers[i]));
  }
  return widened;
}

}  // namespace bitwright
