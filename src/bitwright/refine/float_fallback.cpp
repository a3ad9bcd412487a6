// Float fallback, which is the step "sparing". It lets the few layers around the costliest roundings compute in float.
#include <algorithm>
#include <cmath>
#include <set>

#include "bitwright/core/disjoint_sets.h"
#include "bitwright/graph/operators.h"
#include "bitwright/measure/output_noise.h"
#include "bitwright/refine/step.h"

namespace bitwright {
namespace {

/// The step may spend these shares of the quantized model's time and of its multiplications.
constexpr double most_time = 0.1;
constexpr double most_products = 0.4;
/// This share of all weights may take a second byte.
constexpr double most_wide_weights = 0.05;
/// Each hundredth of the time must gain this much.
constexpr double least_db_per_percent = 0.15;

/// Integer operators without weights join rounded values into a segment. It stays rounded while any layer beside it is.
struct Segment {
  double noise = 0;
  /// These layers read or write it, each this many elements.
  std::map<NodeId, double> layers;
  /// This many elements are converted to or from floats already.
  double converted = 0;
};

struct Outcome {
  double noise = 0;
  double time = 0;
  double products = 0;
};

class FallbackSearch {
 public:
  FallbackSearch(const Model& model, const Plan& plan, const std::map<ValueId, double>& noises, const MacCounts& macs,
                 const KernelCosts& costs)
      : model_(model), macs_(macs), costs_(costs) {
    for (const Kernel& kernel : plan.kernels) {
      const Node& node = model[kernel.node];
      if (!computes_in_integers(kernel.precision) || has(node, Trait::product)) continue;
      for (const int slot : data_slots(node)) {
        if (model.constant(node.inputs[slot])) continue;
        for (const ValueId output : model[kernel.last()].outputs) joined_.join(output, node.inputs[slot]);
      }
    }
    for (const auto& [id, noise] : noises) segments_[joined_.root(id)].noise += noise;
    for (const Kernel& kernel : plan.kernels) {
      if (computes_in_integers(kernel.precision) && as_layer(model, model[kernel.node])) add_layer(kernel, plan);
    }
  }

  std::set<NodeId> choose(double total_noise, const std::function<bool(NodeId)>& may_spare) const {
    std::set<NodeId> spared;
    const Outcome start = outcome_of(spared);
    const double other_noise = std::max(total_noise - start.noise, 0.05 * start.noise);
    for (Outcome now = start;;) {
      std::set<NodeId> best;
      double best_rate = least_db_per_percent;
      for (const auto& [id, segment] : segments_) {
        std::set<NodeId> more = spared;
        for (const auto& [layer, size] : segment.layers) more.insert(layer);
        if (segment.noise < 0.02 * now.noise || more == spared || !std::ranges::all_of(more, may_spare)) continue;
        const Outcome next = outcome_of(more);
        const double gain_db = 10 * std::log10((now.noise + other_noise) / (next.noise + other_noise));
        const double rate = gain_db / std::max(100 * (next.time - now.time) / start.time, 0.5);
        if (next.time > (1 + most_time) * start.time || next.products < (1 - most_products) * start.products ||
            !(rate > best_rate))
          continue;
        best = std::move(more);
        best_rate = rate;
      }
      if (best.empty()) return spared;
      spared = std::move(best);
      now = outcome_of(spared);
    }
  }

 private:
  void add_layer(const Kernel& kernel, const Plan& plan) {
    const Node& node = model_[kernel.node];
    const ValueId result = model_[kernel.last()].output();
    const double inputs = macs_.elements_of(node.input(0));
    const double results = macs_.results_of(model_, kernel.node);
    layers_[kernel.node] = estimate_time(model_, kernel.node, macs_, costs_);
    Segment& input = segments_[joined_.root(node.input(0))];
    input.layers[kernel.node] += is_static(kernel.precision) ? inputs : 0;
    if (!plan.values.contains(node.input(0))) input.converted = inputs;
    if (!plan.values.contains(result)) return;
    Segment& output = segments_[joined_.root(result)];
    output.layers[kernel.node] += results;
    if (std::ranges::none_of(model_[result].uses, [&](Use use) { return plan.uses.contains(use); }))
      output.converted = results;
  }

  Outcome outcome_of(const std::set<NodeId>& spared) const {
    Outcome outcome;
    for (const auto& [id, times] : layers_) {
      outcome.time += spared.contains(id) ? times.as_floats : times.as_integers;
      if (!spared.contains(id)) outcome.products += macs_.multiplications_of(id);
    }
    for (const auto& [id, segment] : segments_) {
      double converted = segment.converted;
      bool is_rounded = segment.layers.empty();
      for (const auto& [layer, size] : segment.layers) {
        if (spared.contains(layer)) converted += size;
        is_rounded = is_rounded || !spared.contains(layer);
      }
      if (!is_rounded) continue;
      outcome.noise += segment.noise;
      outcome.time += costs_.conversion * converted;
    }
    return outcome;
  }

  const Model& model_;
  const MacCounts& macs_;
  const KernelCosts& costs_;
  DisjointSets<ValueId> joined_;
  std::map<ValueId, Segment> segments_;
  std::map<NodeId, LayerTime> layers_;
};

/// Returns the noise that rounding each activation alone gives the outputs.
std::map<ValueId, double> activation_noises(const StepContext& job, const Model& model, const Plan& plan,
                                            const MacCounts& macs) {
  std::map<ValueId, Perturbations> roundings;
  for (const Perturbation& rounding : all_roundings(model, plan)) {
    const Node& node = model[rounding.node];
    const bool is_output = rounding.place == Perturbation::Place::output;
    const ValueId id = is_output ? node.outputs[rounding.slot] : node.input(rounding.slot);
    if (!model.constant(id) && !(is_output ? is_rounded_earlier(model, plan, id) : has(node, Trait::recurrent)))
      roundings[id].push_back(rounding);
  }
  const auto sources = transformed(roundings, [](const auto& entry) { return entry.second; });
  // Many small sources add up to a segment's noise, so all get the same batches.
  const NoiseOptions options{.weights = std::vector(job.tasks.outputs.size(), 1.0), .budget = 1e11, .doublings = 0};
  const auto measured = output_noises(model, job.tasks, sources, job.samples.spread(32), options, macs, job.context);
  std::map<ValueId, double> noises;
  for (std::size_t i = 0; const auto& [id, own] : roundings) noises[id] = measured[i++];
  return noises;
}

/// The smallest of the layers keep their weights in half precision, and the others in 8 bits.
std::map<NodeId, Precision> with_storage(const Model& model, const Plan& plan, const std::set<NodeId>& layers) {
  const auto weights = [&](NodeId id) {
    return static_cast<double>(as_layer(model, model[id]).value_or(Layer{}).weights.size());
  };
  double room = 0;
  for (const Kernel& kernel : plan.kernels) room += most_wide_weights * weights(kernel.node);
  std::multimap<double, NodeId> by_size;
  for (const NodeId id : layers) by_size.emplace(weights(id), id);
  std::map<NodeId, Precision> spared;
  for (const auto& [size, id] : by_size) {
    room -= size;
    spared[id] = room >= 0 ? Precision::fp16 : Precision::w8;
  }
  return spared;
}

}  // namespace

std::size_t fall_back_to_float(const StepContext& job, Refinement& state, std::size_t /*variant*/) {
  // A rule that names a layer is the user's own choice.
  const auto may_spare = [&](NodeId id) {
    return job.takes(id, Step::sparing) && job.rules.at(id).kind <= RuleKind::op_type;
  };
  const auto is_candidate = [&](const Kernel& kernel, const Quantizer&) {
    return computes_in_integers(kernel.precision) && info(kernel.precision).weights.bits >= 8 && may_spare(kernel.node);
  };
  if (!job.judge || job.target.hardware == Hardware::accelerator || state.count(is_candidate) < 2) return 0;
  double noise = 0;
  const Quality quality = job.decided ? job.judge(state.model, state.plan) : state.quality;
  for (const OutputQuality& output : quality.outputs) noise += std::pow(10, -output.sqnr_db / 10);
  const MacCounts macs = count_macs(state.model, job.samples.spread(2), job.context);
  const FallbackSearch choice(state.model, state.plan, activation_noises(job, state.model, state.plan, macs), macs,
                              job.target.costs);
  state.options.spared = with_storage(state.model, state.plan, choice.choose(noise, may_spare));
  for (const auto& [id, storage] : state.options.spared) state.weights.erase(Layer::weight(id));
  return state.options.spared.size();
}

}  // namespace bitwright
