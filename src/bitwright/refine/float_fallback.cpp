// Float fallback, which is the step "sparing". It lets the few layers around the costliest roundings compute in float.
#include <algorithm>
#include <cmath>
#include <set>

#include "bitwright/graph/operators.h"
#include "bitwright/refine/probes.h"
#include "bitwright/refine/step.h"

namespace bitwright {
namespace {

/// Times are in multiplications of a wide float layer.
constexpr double time_per_integer_product = 0.48;
constexpr double time_per_depthwise_product = 5;
constexpr double time_per_integer_result = 12;
constexpr double time_per_conversion = 30;

/// What may be spent, as shares of the quantized model's time and of its multiplications.
constexpr double most_time = 0.1;
constexpr double most_products = 0.4;
/// The share of all weights that may take a second byte.
constexpr double most_wide_weights = 0.05;
/// What a hundredth of the time must gain.
constexpr double least_db_per_percent = 0.15;

/// Rounded values that integer operators without weights join. They stay rounded while any layer beside them does.
struct Segment {
  double noise = 0;
  /// The layers that read or write it, and how many elements each does.
  std::map<NodeId, double> layers;
  /// Of the conversions that it has with floats already.
  double converted = 0;
};

struct Outcome {
  double noise = 0;
  double time = 0;
  double products = 0;
};

class Sparer {
 public:
  Sparer(const Model& model, const Plan& plan, const Probes& probes) : model_(model), probes_(probes) {
    for (const Kernel& kernel : plan.kernels) {
      const Node& node = model[kernel.node];
      if (!computes_in_integers(kernel.precision) || has(node, Trait::product)) continue;
      for (const int slot : data_slots(node)) {
        for (const ValueId output : model[kernel.absorbed == NodeId::none ? kernel.node : kernel.absorbed].outputs)
          join(node.inputs[slot], output);
      }
    }
    for (const auto& [id, noise] : probes.noise) segments_[root(id)].noise += noise;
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
  struct Times {
    double products;
    double as_integers;
    double as_floats;
  };

  ValueId root(ValueId id) const {
    while (parents_.contains(id)) id = parents_.at(id);
    return id;
  }

  void join(ValueId a, ValueId b) {
    if (!model_.constant(a) && root(a) != root(b)) parents_[root(b)] = root(a);
  }

  double size_of(ValueId id) const { return probes_.sizes.contains(id) ? probes_.sizes.at(id) : 0; }

  void add_layer(const Kernel& kernel, const Plan& plan) {
    const Node& node = model_[kernel.node];
    const Layer layer = as_layer(model_, node).value_or(Layer{});
    const ValueId result = model_[kernel.absorbed == NodeId::none ? kernel.node : kernel.absorbed].output();
    const double products = multiplications_of(model_, kernel.node, probes_);
    const double as_floats = layer.depthwise() ? time_per_depthwise_product * products : products;
    const double as_integers = layer.depthwise() ? as_floats : time_per_integer_product * products;
    layers_[kernel.node] = {products, as_integers + time_per_integer_result * size_of(result), as_floats};
    Segment& input = segments_[root(node.input(0))];
    input.layers[kernel.node] += is_static(kernel.precision) ? size_of(node.input(0)) : 0;
    if (!plan.values.contains(node.input(0))) input.converted = size_of(node.input(0));
    if (!plan.values.contains(result)) return;
    Segment& output = segments_[root(result)];
    output.layers[kernel.node] += size_of(result);
    if (std::ranges::none_of(model_[result].uses, [&](Use use) { return plan.uses.contains(use); }))
      output.converted = size_of(result);
  }

  Outcome outcome_of(const std::set<NodeId>& spared) const {
    Outcome outcome;
    for (const auto& [id, times] : layers_) {
      outcome.time += spared.contains(id) ? times.as_floats : times.as_integers;
      if (!spared.contains(id)) outcome.products += times.products;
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
      outcome.time += time_per_conversion * converted;
    }
    return outcome;
  }

  const Model& model_;
  const Probes& probes_;
  std::map<ValueId, ValueId> parents_;
  std::map<ValueId, Segment> segments_;
  std::map<NodeId, Times> layers_;
};

std::map<NodeId, Precision> layers_to_spare(const Model& model, const Plan& plan, const Probes& probes,
                                            double total_noise, const std::function<bool(NodeId)>& may_spare) {
  const auto weights = [&](NodeId id) {
    return static_cast<double>(as_layer(model, model[id]).value_or(Layer{}).weights.size());
  };
  double room = 0;
  for (const Kernel& kernel : plan.kernels) room += most_wide_weights * weights(kernel.node);
  std::multimap<double, NodeId> by_size;
  for (const NodeId id : Sparer(model, plan, probes).choose(total_noise, may_spare)) by_size.emplace(weights(id), id);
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
  const Probes probes = probe_roundings(state.model, state.plan, job.samples, job.context);
  state.options.spared = layers_to_spare(state.model, state.plan, probes, noise, may_spare);
  for (const auto& [id, storage] : state.options.spared) state.weights.erase(Layer::weight(id));
  return state.options.spared.size();
}

}  // namespace bitwright
