#include "bitwright/refine/refinery.h"

#include <malloc.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "bitwright/graph/fingerprint.h"
#include "bitwright/quant/rules.h"
#include "bitwright/quant/tables.h"
#include "bitwright/refine/balance.h"
#include "bitwright/refine/sparing.h"
#include "bitwright/refine/stage.h"

namespace bitwright {
namespace {

/// Each batch counts by the root of its error, so that a few cannot decide.
double score_db(const Quality& quality) {
  double signal = 0;
  double noise = 0;
  for (const ErrorSums& batch : quality.batches) {
    signal += std::sqrt(batch.signal);
    noise += std::sqrt(batch.noise);
  }
  constexpr double exact_db = 300;
  const double score = noise == 0 ? exact_db : 20 * std::log10(signal / noise);
  return std::isnan(score) ? -exact_db : std::clamp(score, -exact_db, exact_db);
}

/// The constant that is added to a layer's product, one element for each channel.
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

}  // namespace

class Refinery::Run {
 public:
  Run(Refinery& refinery, const RefineJob& job)
      : refinery_(refinery),
        job_(job),
        base_(refinery.model_),
        context_(refinery.context_),
        rules_(resolve_rules(base_, job.mapping, refinery.target_)),
        best_{.model = base_, .options = job.plan_options} {
    for (const auto& [table, layer] : tied_layers(base_)) tied_.insert(layer);
    if (job.calibration) best_.calibration = *job.calibration;
    best_.options.corrects_biases = false;
    replan(best_);
  }

  Refined run() && {
    std::vector<NodeId> layers;
    for (const auto& [use, quantizer] : best_.weights) {
      if (std::ranges::any_of(all_steps, [&](Step step) { return takes(use.node, step); }) && !tied_.contains(use.node))
        layers.push_back(use.node);
    }
    const bool has_four_bits =
        count([](const Kernel&, const Quantizer& own) { return own.encoding.has_four_bits(); }) > 0;
    // Before the judge opens its own copy of the model.
    refinery_.observe(layers, has_four_bits);
    if (refinery_.options_.keeps_codes) {
      for (const auto& [use, quantizer] : best_.weights) refinery_.fitted_[use.node];
    }
    judge(best_);
    if (!job_.judge || best_.quality.sqnr_db) {
      try_fitting(Step::clipping);
      with_rounding([&] {
        try_equalization();
        try_rescaling();
        try_smoothing();
        try_sparing();
      });
      try_fitting(Step::bias_correction);
      try_narrowing();
    }
    return {std::move(best_.model), std::move(best_.factors), std::move(best_.plan), std::move(steps_)};
  }

 private:
  bool takes(NodeId id, Step step) const {
    const auto rule = rules_.find(id);
    return rule != rules_.end() && rule->second.config.takes(step, refinery_.options_.effort);
  }

  bool fits(const Stage& stage, NodeId id, Step step) const {
    const Use use = Layer::weight(id);
    const Quantizer& quantizer = stage.plan[stage.plan.uses.at(use)];
    if (!stage.fittings.contains(step) || !takes(id, step) || !refinery_.moments_.contains(id)) return false;
    if (step == Step::bias_correction) return correctable_bias(stage, id).has_value();
    // Shared weights would be stored once for each reader.
    return base_[base_[id].input(1)].uses.size() == 1 &&
           (step == Step::rounding || (quantizer.encoding.has_four_bits() && quantizer.kind != Quantizer::Kind::fixed));
  }

  /// The bias of a static Add has a range of its own, which a correction could leave.
  static std::optional<Use> correctable_bias(const Stage& stage, NodeId id) {
    const auto use = bias_use(stage.model, id, as_layer(stage.model, stage.model[id]).value_or(Layer{}));
    return use && (use->node == id || !stage.plan.uses.contains(*use)) ? use : std::nullopt;
  }

  /// Of the layers with quantized weights.
  std::size_t count(const std::function<bool(const Kernel&, const Quantizer&)>& test) const {
    return std::ranges::count_if(best_.plan.kernels, [&](const Kernel& kernel) {
      const auto weights = best_.weights.find(Layer::weight(kernel.node));
      return weights != best_.weights.end() && test(kernel, weights->second);
    });
  }

  void judge(Stage& stage) const {
    if (!job_.judge) return;
    // Each thread's heap would otherwise keep what it freed, beside the session that is about to open.
    malloc_trim(0);
    stage.quality = job_.judge(stage.model, stage.plan);
    malloc_trim(0);
  }

  void make_plan_of(Stage& stage) const {
    stage.options.weights = &stage.weights;
    stage.plan = make_plan(stage.model, job_.mapping, refinery_.target_,
                           stage.calibration ? &stage.calibration->whole : nullptr, stage.options);
  }

  void fit_weights(Stage& stage, NodeId id) const {
    constexpr std::size_t most_kept = 3;
    const auto observed = observed_layer(stage.model, id, refinery_.moments_, stage.gains);
    if (!observed) return;
    Quantizer& quantizer = stage.weights.at(Layer::weight(id));
    const bool clips = fits(stage, id, Step::clipping);
    const auto fit = [&] {
      if (clips) clip_weights(*observed, quantizer.encoding, takes(id, Step::rounding));
      if (fits(stage, id, Step::rounding))
        quantizer.codes = compensated_codes(*observed, quantizer, refinery_.products_);
    };
    if (!refinery_.options_.keeps_codes) return fit();
    const std::uint64_t key = hash_of_fitting(*observed, quantizer, clips, fits(stage, id, Step::rounding));
    auto& kept = refinery_.fitted_.at(id);
    if (const auto found = std::ranges::find(kept, key, &std::pair<std::uint64_t, Quantizer>::first);
        found != kept.end()) {
      quantizer = found->second;
      kept.erase(found);
    } else {
      fit();
    }
    if (kept.size() == most_kept) kept.erase(kept.begin());
    kept.emplace_back(key, quantizer);
  }

  /// Plans the stage, and fits the weights that it has not settled yet.
  void replan(Stage& stage) const {
    make_plan_of(stage);
    std::vector<NodeId> fresh;
    for (const auto& [use, quantizer] : stage.plan.uses) {
      if (use.slot == 1 && as_layer(stage.model, stage.model[use.node]) &&
          stage.weights.try_emplace(use, stage.plan[quantizer]).second)
        fresh.push_back(use.node);
    }
    if (stage.fittings.empty()) return;
    // The largest first, so that no thread ends long after the others.
    std::ranges::stable_sort(fresh, std::greater(),
                             [&](NodeId id) { return stage.model.constant(stage.model[id].input(1))->size(); });
    for_each_task(fresh.size(), context_.workers(), "rounding", context_.monitor(),
                  [&](std::size_t i) { fit_weights(stage, fresh[i]); });
    if (!fresh.empty()) make_plan_of(stage);
    if (stage.fittings.contains(Step::bias_correction)) correct_biases(stage);
  }

  void correct_biases(Stage& stage) const {
    std::vector<std::pair<NodeId, std::vector<float>*>> biases;
    for (const auto& [use, quantizer] : stage.weights) {
      if (fits(stage, use.node, Step::bias_correction))
        biases.emplace_back(use.node, &stage.plan.corrections[correctable_bias(stage, use.node).value_or(use)]);
    }
    for_each_task(biases.size(), context_.workers(), "correcting biases", context_.monitor(), [&](std::size_t i) {
      const auto& [id, corrections] = biases[i];
      if (const auto observed = observed_layer(stage.model, id, refinery_.moments_, stage.gains))
        *corrections = lost_output_means(*observed, stage.plan[stage.plan.uses.at(Layer::weight(id))]);
    });
  }

  /// Keeps the best of the stages that `make` gives for each variant, if it gains more than `least_db`.
  void attempt(Step step, std::size_t variants, double least_db,
               const std::function<std::size_t(Stage&, std::size_t)>& change) {
    if (job_.decided) return repeat(step, change);
    std::optional<Stage> winner;
    StepReport report{step};
    for (std::size_t variant = 0; variant < variants; ++variant) {
      Stage stage = best_;
      const std::size_t layers = change(stage, variant);
      if (layers == 0) continue;
      replan(stage);
      judge(stage);
      const double gain_db = score_db(stage.quality) - score_db(best_.quality);
      if (winner && gain_db <= report.gain_db) continue;
      report = {step, gain_db > least_db || !job_.judge, gain_db, layers, variant};
      winner = std::move(stage);
    }
    if (!winner) return;
    steps_.push_back(report);
    if (report.kept) best_ = *std::move(winner);
  }

  void repeat(Step step, const std::function<std::size_t(Stage&, std::size_t)>& change) {
    const auto earlier = std::ranges::find(*job_.decided, step, &StepReport::step);
    if (earlier == job_.decided->end()) return;
    StepReport& report = steps_.emplace_back(*earlier);
    if (!report.kept) return;
    Stage stage = best_;
    report.layers = change(stage, report.variant);
    if (report.layers == 0) return steps_.pop_back();
    replan(stage);
    best_ = std::move(stage);
  }

  void try_fitting(Step step, double least_db = 0) {
    attempt(step, 1, least_db, [&](Stage& stage, std::size_t) {
      stage.fittings.insert(step);
      const std::size_t layers =
          count([&](const Kernel& kernel, const Quantizer&) { return fits(stage, kernel.node, step); });
      if (step != Step::bias_correction) stage.weights.clear();
      return layers;
    });
  }

  /// Larger errors can hide what rounding gains. If they seem to, it is judged once the `later` steps have removed
  /// them.
  void with_rounding(const std::function<void()>& later) {
    std::optional<Stage> before = best_;
    const std::size_t position = steps_.size();
    try_fitting(Step::rounding, -std::numeric_limits<double>::infinity());
    if (steps_.size() == position || steps_[position].gain_db > 0 || !job_.judge) before.reset();
    later();
    if (!before) return;
    StepReport& report = steps_[position];
    const auto later_steps = std::span(steps_).subspan(position + 1);
    if (std::ranges::any_of(later_steps, &StepReport::kept)) {
      Stage plain = best_;
      plain.fittings.erase(Step::rounding);
      plain.weights.clear();
      replan(plain);
      judge(plain);
      report.gain_db = score_db(best_.quality) - score_db(plain.quality);
      if (report.gain_db <= 0) best_ = std::move(plain);
    }
    report.kept = report.gain_db > 0;
    if (score_db(best_.quality) > score_db(before->quality)) return;
    best_ = *std::move(before);
    for (StepReport& step : std::span(steps_).subspan(position)) step.kept = false;
  }

  Balancing balancing_for(Step step) const {
    const auto may_edit = [this, step](NodeId id) {
      const auto weights = best_.weights.find(Layer::weight(id));
      const bool is_given = weights != best_.weights.end() && weights->second.kind == Quantizer::Kind::fixed;
      if (!takes(id, step) || tied_.contains(id) || is_given) return false;
      const Config& config = rules_.at(id).config;
      // Other calibrators read histograms, which would no longer be true.
      return !config.input && !config.output &&
             (step != Step::rescaling || config.calibrator.value_or(Calibrator::minmax) == Calibrator::minmax);
    };
    return {best_.model,
            best_.plan,
            refinery_.moments_,
            best_.gains,
            may_edit,
            refinery_.target_.hardware != Hardware::accelerator && !refinery_.target_.quantize_outputs,
            best_.fittings.contains(Step::rounding)};
  }

  void try_equalization() {
    const auto has_one_scale = [&](const Kernel& kernel, const Quantizer& own) {
      return !own.encoding.axis && takes(kernel.node, Step::equalization);
    };
    // Rules for tensors give ranges, which would no longer hold.
    if (count(has_one_scale) == 0 || !job_.mapping.tensors().empty() || (best_.calibration && !job_.calibrate)) return;
    attempt(Step::equalization, 1, 0, [&](Stage& stage, std::size_t) {
      const std::size_t layers = rebalance(stage, base_, equalize_weights(balancing_for(Step::equalization)));
      if (layers > 0 && stage.calibration) stage.calibration = job_.calibrate(stage.model);
      return layers;
    });
  }

  void try_rescaling() {
    if (!best_.calibration || !best_.calibration->halves) return;
    const std::array<Statistics, 2>& halves = *best_.calibration->halves;
    const bool searches = refinery_.options_.effort == Effort::high && job_.judge;
    attempt(Step::rescaling, searches ? 2 : 1, 0, [&](Stage& stage, std::size_t variant) {
      return rebalance(stage, base_,
                       rescale_activations(balancing_for(Step::rescaling), halves, variant == 0 ? 1 : 16));
    });
  }

  void try_smoothing() {
    const auto is_smoothed = [&](const Kernel& kernel, const Quantizer&) {
      return (kernel.precision == Precision::w8_dynamic || kernel.precision == Precision::w4) &&
             takes(kernel.node, Step::smoothing);
    };
    if (count(is_smoothed) == 0) return;
    attempt(Step::smoothing, 1, 0, [&](Stage& stage, std::size_t) {
      return rebalance(stage, base_, smooth_inputs(balancing_for(Step::smoothing)));
    });
  }

  void try_sparing() {
    // A rule that names a layer is the user's own choice.
    const auto may_spare = [&](NodeId id) {
      return takes(id, Step::sparing) && rules_.at(id).kind <= RuleKind::op_type;
    };
    const auto is_candidate = [&](const Kernel& kernel, const Quantizer&) {
      return computes_in_integers(kernel.precision) && kernel.precision != Precision::w4a8 && may_spare(kernel.node);
    };
    if (!job_.judge || refinery_.target_.hardware == Hardware::accelerator || count(is_candidate) < 2) return;
    // It costs speed, so a gain must be more than chance.
    constexpr double least_db = 0.3;
    attempt(Step::sparing, 1, least_db, [&](Stage& stage, std::size_t) {
      double noise = 0;
      for (const OutputQuality& output : stage.quality.outputs) noise += std::pow(10, -output.sqnr_db / 10);
      const Probes probes = probe_roundings(stage.model, stage.plan, refinery_.samples_, context_);
      stage.options.spared = layers_to_spare(stage.model, stage.plan, probes, noise, may_spare);
      for (const auto& [id, storage] : stage.options.spared) stage.weights.erase(Layer::weight(id));
      return stage.options.spared.size();
    });
  }

  /// The one step that gives accuracy up, for size.
  void try_narrowing() {
    constexpr double most_loss_db = 0.3;
    attempt(Step::narrowing, job_.judge ? 1 : 0, -most_loss_db, [&](Stage& stage, std::size_t) {
      std::size_t layers = 0;
      for (const NodeId id : vocabulary_nodes(base_)) {
        const NodeRule& rule = rules_.at(id);
        if (rule.precision() != Precision::w4 || rule.kind > RuleKind::global || !takes(id, Step::narrowing)) continue;
        stage.weights.erase(Layer::weight(id));
        ++layers;
      }
      stage.options.narrow_vocabulary = true;
      return layers;
    });
  }

  Refinery& refinery_;
  const RefineJob& job_;
  const Model& base_;
  const Context& context_;
  std::map<NodeId, NodeRule> rules_;
  std::set<NodeId> tied_;
  Stage best_;
  std::vector<StepReport> steps_;
};

bool has_steps(const Model& model, const Mapping& mapping, const Target& target, Effort effort) {
  return std::ranges::any_of(resolve_rules(model, mapping, target), [&](const auto& entry) {
    const auto& [id, rule] = entry;
    return rule.precision() != Precision::float32 && rule.precision() != Precision::fp16 &&
           as_layer(model, model[id]) && std::ranges::any_of(all_steps, [&](Step step) {
             return step != Step::attention && rule.config.takes(step, effort);
           });
  });
}

Refinery::Refinery(const Model& model, const Target& target, Samples samples, const RefineOptions& options,
                   Context context)
    : model_(model),
      target_(target),
      samples_(std::move(samples)),
      options_(options),
      context_(std::move(context)),
      products_(context_) {}

void Refinery::observe(const std::vector<NodeId>& layers, bool thoroughly) {
  std::vector<NodeId> missing;
  std::ranges::copy_if(layers, back_inserter(missing), [&](NodeId id) { return !observed_.contains(id); });
  if (missing.empty()) return;
  observed_.insert(missing.begin(), missing.end());
  MomentOptions options =
      thoroughly || options_.effort == Effort::high ? MomentOptions{128, 1536, 8192} : MomentOptions{32, 288, 2048};
  options.memory_budget = options_.memory_budget;
  // A short text gives few rows, and takes little time.
  constexpr std::size_t small_batch_bytes = 4096;
  std::size_t bytes = 0;
  for (const auto& [name, tensor] : samples_.dataset->read(samples_.indices.at(0)).inputs)
    bytes += tensor.bytes().size();
  if (bytes < small_batch_bytes) options.most_batches *= 4;
  moments_.merge(gather_moments(model_, missing, samples_, options, products_, context_));
}

Refined Refinery::refine(const RefineJob& job) { return Run(*this, job).run(); }

}  // namespace bitwright
