#include "bitwright/refine/step.h"

#include <algorithm>

#include "bitwright/core/convert.h"
#include "bitwright/core/spill.h"
#include "bitwright/graph/fingerprint.h"
#include "bitwright/observe/observers.h"
#include "bitwright/quant/bias_correction.h"
#include "bitwright/quant/tables.h"

namespace bitwright {
namespace {

/// Values of one name are told apart by their order, so a new Mul can take the key that an earlier one's range has.
void renew_range_keys(Refinement& state, const std::vector<ObservedValue>& before) {
  if (!state.ranges) return;
  auto& tensors = state.ranges->whole.tensors;
  std::map<ValueId, decltype(tensors.extract(""))> moved;
  for (const ObservedValue& value : before) moved[value.value] = tensors.extract(value.key);
  for (const ObservedValue& value : values_to_calibrate(state.model)) {
    auto entry = std::move(moved[value.value]);
    if (!entry) continue;
    entry.key() = value.key;
    tensors.insert(std::move(entry));
  }
}

void write_ranges(Refinement& state, const ChannelScaling& scaling) {
  if (!state.ranges) return;
  std::map<ValueId, Range> ranges;
  for (const auto& [id, range] : scaling.ranges) {
    const auto labels = scaling.groups.values.at(id).values<std::int32_t>();
    if (std::ranges::any_of(labels, [&](std::int32_t group) { return scaling.exponents[group] != 0; }))
      ranges[id] = range;
  }
  for (const auto& [id, range] : scaling.fed_ranges) {
    const auto& group_ids = scaling.groups.inputs.at(id);
    if (std::ranges::any_of(group_ids, [&](std::int32_t group) { return scaling.exponents[group] != 0; }))
      ranges[state.model[id].input(0)] = range;
  }
  for (const ObservedValue& value : values_to_calibrate(state.model)) {
    if (ranges.contains(value.value)) state.ranges->whole.tensors[value.key].whole.range = ranges.at(value.value);
  }
}

/// Finds the constant that is added to a layer's product, if it has one element for each channel.
std::optional<Use> bias_use(const Model& model, NodeId id, const Layer& layer) {
  if (!layer.plain || model[id].is("ConvTranspose")) return std::nullopt;
  if (model[id].input(2) != ValueId::none) return Layer::bias(id);
  const NodeId reader = model.sole_consumer(model[id].output());
  if (reader == NodeId::none || !model[reader].is("Add") || layer.convolves) return std::nullopt;
  const Use use{reader, model[reader].input(0) == model[id].output() ? 1 : 0};
  const Tensor* bias = model.constant(model[reader].inputs[use.slot]);
  const bool fits =
      bias && bias->size() == layer.channels && (bias->rank() == 0 || bias->shape().back() == layer.channels);
  return fits ? std::optional(use) : std::nullopt;
}

/// The bias of a static Add has a range of its own, which a correction could leave.
std::optional<Use> correctable_bias(const Refinement& state, NodeId id) {
  const auto use = bias_use(state.model, id, as_layer(state.model, state.model[id]).value_or(Layer{}));
  return use && (use->node == id || !state.plan.uses.contains(*use)) ? use : std::nullopt;
}

std::uint64_t hash_of_fitting(const ObservedLayer& observed, const Quantizer& quantizer, bool clips, bool rounds) {
  const auto floats = [](std::span<const float> values) {
    return std::string_view(reinterpret_cast<const char*>(values.data()), values.size_bytes());
  };
  const Encoding& encoding = quantizer.encoding;
  const std::string settings = fmt::format("{} {} {} {} {} {} {}", clips, rounds, quantizer.pair_sum_limit.value_or(0),
                                           encoding.codes.min, encoding.codes.max, encoding.zero_point, encoding.block);
  return hash_of(observed.layer.weights.bytes(),
                 hash_of(floats(observed.gains), hash_of(floats(encoding.scales), hash_of(settings))));
}

void fit_weights(const StepContext& job, Refinement& state, NodeId id) {
  constexpr std::size_t most_kept = 3;
  const auto observed = observed_layer(state.model, id, job.calibration.inputs(), state.gains);
  if (!observed) return;
  Quantizer& quantizer = state.weights.at(Layer::weight(id));
  const bool clips = job.fits(state, id, Step::clipping);
  const bool rounds = job.fits(state, id, Step::rounding);
  const auto fit = [&] {
    if (clips) clip_weights(*observed, quantizer.encoding, job.takes(id, Step::rounding));
    if (rounds) quantizer.codes = gptq_codes(*observed, quantizer, job.calibration.products(), job.sweeps());
  };
  Calibration::FittedWeights* kept = job.calibration.fitted_weights(id);
  if (!kept) return fit();
  const std::uint64_t key = hash_of_fitting(*observed, quantizer, clips, rounds);
  if (const auto found = std::ranges::find(*kept, key, &std::pair<std::uint64_t, Quantizer>::first);
      found != kept->end()) {
    quantizer = found->second;
    kept->erase(found);
  } else {
    fit();
  }
  if (kept->size() == most_kept) kept->erase(kept->begin());
  kept->emplace_back(key, quantizer);
}

void correct_biases(const StepContext& job, Refinement& state) {
  std::vector<std::pair<NodeId, std::vector<float>*>> biases;
  for (const auto& [use, quantizer] : state.weights) {
    if (job.fits(state, use.node, Step::bias_correction))
      biases.emplace_back(use.node, &state.plan.corrections[correctable_bias(state, use.node).value_or(use)]);
  }
  for_each_task(biases.size(), job.context.workers(), "correcting biases", job.context.monitor(), [&](std::size_t i) {
    const auto& [id, corrections] = biases[i];
    const auto observed = observed_layer(state.model, id, job.calibration.inputs(), state.gains);
    if (!observed) return;
    std::vector<float> means = observed->statistics.means;
    for (std::int64_t row = 0; row < std::ssize(means); ++row) means[row] *= observed->gain(0, row);
    *corrections = lost_output_means(observed->layer, state.plan[state.plan.uses.at(Layer::weight(id))], means);
  });
}

}  // namespace

std::size_t Refinement::count(const std::function<bool(const Kernel&, const Quantizer&)>& test) const {
  return std::ranges::count_if(plan.kernels, [&](const Kernel& kernel) {
    const auto own = weights.find(Layer::weight(kernel.node));
    return own != weights.end() && test(kernel, own->second);
  });
}

StepContext::StepContext(const RefineJob& job) : RefineJob(job), rules(resolve_rules(model, mapping, target)) {
  for (const auto& [table, layer] : tied_layers(model)) tied.insert(layer);
}

bool StepContext::takes(NodeId id, Step step) const {
  const auto rule = rules.find(id);
  // The other steps take the codes to be evenly spaced.
  return rule != rules.end() && (step == Step::bias_correction || !is_float8(rule->second.precision())) &&
         rule->second.config.takes(step, calibration.options().effort);
}

bool StepContext::fits(const Refinement& state, NodeId id, Step step) const {
  const Quantizer& quantizer = state.plan[state.plan.uses.at(Layer::weight(id))];
  if (!state.fittings.contains(step) || !takes(id, step) || !calibration.inputs().contains(id)) return false;
  if (step == Step::bias_correction) return correctable_bias(state, id).has_value();
  // Shared weights would be stored once for each reader.
  return model[model[id].input(1)].uses.size() == 1 &&
         (step == Step::rounding || (quantizer.encoding.has_four_bits() && quantizer.kind != Quantizer::Kind::fixed));
}

void StepContext::replan(Refinement& state) const {
  const auto plan = [&] {
    state.options.weights = &state.weights;
    state.plan = make_plan(state.model, mapping, target, state.ranges ? &state.ranges->whole : nullptr, state.options);
  };
  plan();
  std::vector<NodeId> fresh;
  for (const auto& [use, quantizer] : state.plan.uses) {
    if (use.slot == 1 && as_layer(state.model, state.model[use.node]) &&
        state.weights.try_emplace(use, state.plan[quantizer]).second)
      fresh.push_back(use.node);
  }
  if (state.fittings.empty()) return;
  // The largest go first, so that no thread ends long after the others.
  std::ranges::stable_sort(fresh, std::greater(),
                           [&](NodeId id) { return state.model.constant(state.model[id].input(1))->size(); });
  for_each_task(fresh.size(), context.workers(), "rounding", context.monitor(),
                [&](std::size_t i) { fit_weights(*this, state, fresh[i]); });
  if (!fresh.empty()) plan();
  if (state.fittings.contains(Step::bias_correction)) correct_biases(*this, state);
}

std::size_t StepContext::start_fitting(Refinement& state, Step step) const {
  state.fittings.insert(step);
  const std::size_t layers =
      state.count([&](const Kernel& kernel, const Quantizer&) { return fits(state, kernel.node, step); });
  if (step != Step::bias_correction) state.weights.clear();
  return layers;
}

ScalingProblem StepContext::scaling_problem(const Refinement& state, Step step) const {
  const auto may_edit = [this, &state, step](NodeId id) {
    const auto weights = state.weights.find(Layer::weight(id));
    const bool is_given = weights != state.weights.end() && weights->second.kind == Quantizer::Kind::fixed;
    if (!takes(id, step) || tied.contains(id) || is_given) return false;
    const Config& config = rules.at(id).config;
    // Other calibrators read histograms, which would no longer be true.
    return !config.input && !config.output &&
           (step != Step::rescaling || config.calibrator.value_or(Calibrator::minmax) == Calibrator::minmax);
  };
  return {state.model,
          state.plan,
          calibration.inputs(),
          state.gains,
          may_edit,
          target.hardware != Hardware::accelerator && !target.quantize_outputs,
          state.fittings.contains(Step::rounding)};
}

std::size_t StepContext::apply(Refinement& state, const ChannelScaling& scaling) const {
  std::vector<Factor> factors = scaling.groups.factors(model, scaling.exponents);
  const std::vector<NodeId> nodes = model.nodes();
  for (const auto& [id, marks] : scaling.outliers) {
    const auto position = static_cast<std::size_t>(std::ranges::find(nodes, id) - nodes.begin());
    factors.push_back({position, Factor::outliers, Tensor::list(marks)});
  }
  if (factors.empty()) return 0;
  std::ranges::copy(factors, back_inserter(state.factors));
  const std::vector<ObservedValue> observed = values_to_calibrate(state.model);
  state.model = model;
  apply_factors(state.model, state.factors, model.source.bytes > 2 * least_spilled_bytes);
  const std::vector<float> gains = to_vector<float>(multipliers_of(Tensor::list(scaling.exponents)));
  for (const auto& [id, group_ids] : scaling.groups.inputs) {
    std::vector<float>& own = state.gains.try_emplace(id, group_ids.size(), 1.0F).first->second;
    for (std::size_t i = 0; i < group_ids.size(); ++i) own[i] *= gains[group_ids[i]];
  }
  renew_range_keys(state, observed);
  write_ranges(state, scaling);
  std::size_t layers = 0;
  for (const Factor& factor : factors) layers += state.weights.erase({nodes[factor.node], factor.slot});
  for (const auto& [id, marks] : scaling.outliers) layers += state.weights.erase(Layer::weight(id));
  return layers;
}

}  // namespace bitwright
