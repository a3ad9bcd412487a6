#include "bitwright/refine/probes.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "bitwright/core/convert.h"
#include "bitwright/core/kernels.h"
#include "bitwright/graph/operators.h"
#include "bitwright/observe/observers.h"

namespace bitwright {
namespace {

struct Probe {
  ValueId value;
  /// Those that see it rounded; all, if this is empty.
  std::vector<Use> readers;
  /// Null where the range is found at run time.
  const Encoding* encoding = nullptr;
  bool rounds = false;
};

/// Taps are heard on the thread that runs the batch.
thread_local std::optional<std::size_t> running_probe;

/// Of what integer kernels round as they read it. Their outputs get a probe for their size.
std::map<ValueId, Probe> probes_of_kernels(const Model& model, const Plan& plan) {
  std::map<ValueId, Probe> probes;
  for (const Kernel& kernel : plan.kernels) {
    const Node& node = model[kernel.node];
    if (!computes_in_integers(kernel.precision) || node.is("LSTM") || is_fused_attention(node)) continue;
    for (const int slot : data_slots(node)) {
      const Use use{kernel.node, slot};
      const ValueId input = node.inputs[slot];
      const auto planned = plan.uses.find(use);
      if (model.constant(input) || plan.values.contains(input) ||
          (is_static(kernel.precision) && planned == plan.uses.end()))
        continue;
      Probe& probe = probes.try_emplace(input, input).first->second;
      probe.readers.push_back(use);
      probe.encoding = planned == plan.uses.end() ? nullptr : &plan[planned->second].encoding;
      probe.rounds = true;
    }
    if (as_layer(model, node)) probes.try_emplace(node.output(), node.output());
  }
  return probes;
}

std::vector<Probe> probes_of(const Model& model, const Plan& plan) {
  std::map<ValueId, Probe> probes = probes_of_kernels(model, plan);
  for (const auto& [id, quantizer] : plan.values) {
    const NodeId producer = model[id].producer;
    const auto source = producer == NodeId::none ? plan.uses.end() : plan.uses.find({producer, 0});
    const bool is_moved =
        source != plan.uses.end() && source->second == quantizer && has(model[producer], Trait::moves_values);
    probes.insert_or_assign(id, Probe{id, {}, &plan[quantizer].encoding, !is_moved});
  }
  std::vector<Probe> all;
  for (auto& [id, probe] : probes) {
    // Its result has the same size, and a tap would part the two.
    const NodeId clamp = model[id].producer == NodeId::none ? NodeId::none : following_clamp(model, model[id].producer);
    if (clamp == NodeId::none || !probes.contains(model[clamp].output())) all.push_back(std::move(probe));
  }
  return all;
}

Model with_probes(Model model, const std::vector<Probe>& probes) {
  model.opsets.emplace(tap_domain, 1);
  for (std::size_t i = 0; i < probes.size(); ++i) {
    const Value& value = model[probes[i].value];
    Node tap = tap_node(i);
    tap.inputs = {probes[i].value};
    tap.outputs = {model.add_value(value.scope, value.name + ".probed", value.type)};
    const NodeId added = model.insert_after_definition(probes[i].value, tap);
    if (probes[i].readers.empty()) model.replace_uses(probes[i].value, tap.output(), added);
    for (const Use use : probes[i].readers) model.set_input(use, tap.output());
  }
  return model;
}

Tensor rounded(const Tensor& tensor, const Encoding* fixed) {
  std::vector<float> values = to_vector<float>(single_precision(tensor));
  const Summary summary = summarize(values);
  const Encoding encoding = fixed ? *fixed : choose_encoding(Range{summary.min, summary.max}, {});
  const float scale = encoding.scales[0];
  const Range range = encoding.range();
  constexpr float shift = 0x1.8p23F;
  for (float& value : values) value = ((std::clamp(value, range.min, range.max) / scale + shift) - shift) * scale;
  return try_convert({tensor.shape(), std::move(values)}, tensor.type()).value_or(tensor);
}

/// `of_one` has the sizes of one batch, which is run once for each rounding and once without.
std::size_t affordable_batches(const Model& model, const Probes& of_one, std::ptrdiff_t roundings) {
  // About five seconds of one core.
  constexpr double most_work = 2e11;
  double work = 1;
  for (const NodeId id : model.nodes()) work += multiplications_of(model, id, of_one);
  for (const auto& [id, size] : of_one.sizes) work += 100 * size;
  return static_cast<std::size_t>(std::clamp(most_work / work / static_cast<double>(roundings + 1), 1.0, 32.0));
}

/// Noise over signal, summed over the outputs.
double output_noise(const Session& session, const std::vector<Feeds>& batches,
                    const std::vector<std::vector<Tensor>>& expected) {
  std::vector<ErrorSums> outputs(expected[0].size());
  for (std::size_t i = 0; i < batches.size(); ++i) {
    const std::vector<Tensor> actual = run_on_samples(session, batches[i]);
    for (std::size_t output = 0; output < outputs.size(); ++output) {
      if (actual[output].shape() == expected[i][output].shape())
        outputs[output].merge(error_between(expected[i][output], actual[output]).value_or(ErrorSums{}));
    }
  }
  double noise = 0;
  for (const ErrorSums& sums : outputs)
    noise += sums.signal > 0 && std::isfinite(sums.noise) ? sums.noise / sums.signal : 0;
  return noise;
}

}  // namespace

double multiplications_of(const Model& model, NodeId id, const Probes& probes) {
  const auto layer = as_layer(model, model[id]);
  if (!layer) return 0;
  const NodeId clamp = following_clamp(model, id);
  auto size = probes.sizes.find(model[id].output());
  if (size == probes.sizes.end() && clamp != NodeId::none) size = probes.sizes.find(model[clamp].output());
  return size == probes.sizes.end()
             ? 0
             : size->second * static_cast<double>(layer->weights.size()) / static_cast<double>(layer->channels);
}

Probes probe_roundings(const Model& model, const Plan& plan, const Samples& samples, const Context& context) {
  const std::vector<Probe> probes = probes_of(model, plan);
  Probes found;
  const Session session = context.open(
      with_probes(model, probes), {.editor = [&](std::size_t tap, const Tensor& tensor) {
        if (!running_probe) found.sizes[probes[tap].value] += static_cast<double>(tensor.size());
        return running_probe == tap && tensor.size() > 0 ? std::optional(rounded(tensor, probes[tap].encoding))
                                                         : std::nullopt;
      }});
  std::vector<Feeds> batches;
  std::vector<std::vector<Tensor>> expected;
  const auto add_batch = [&](std::size_t index) {
    running_probe.reset();
    expected.push_back(run_on_samples(session, batches.emplace_back(samples.dataset->read(index).inputs)));
  };
  add_batch(samples.indices.at(0));
  const Samples chosen =
      samples.spread(affordable_batches(model, found, std::ranges::count(probes, true, &Probe::rounds)));
  std::for_each(chosen.indices.begin() + 1, chosen.indices.end(), add_batch);
  for (auto& [id, size] : found.sizes) size /= static_cast<double>(batches.size());

  std::vector<double> noise(probes.size());
  for_each_task(probes.size(), context.workers(), "probing", context.monitor(), [&](std::size_t tap) {
    running_probe = tap;
    if (probes[tap].rounds) noise[tap] = output_noise(session, batches, expected);
  });
  for (std::size_t tap = 0; tap < probes.size(); ++tap) found.noise[probes[tap].value] = noise[tap];
  return found;
}

}  // namespace bitwright
