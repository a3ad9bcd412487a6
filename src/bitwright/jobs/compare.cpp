#include "bitwright/compare.h"

#include <algorithm>
#include <cmath>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/diagnose/remedies.h"
#include "bitwright/diagnose/survey.h"
#include "bitwright/onnx/metadata.h"
#include "bitwright/quant/integer_ports.h"
#include "bitwright/quant/prepare.h"

namespace bitwright {
namespace {

/// Picks a few samples from all over, and the worst, since a rare fault shows only there.
Samples close_look(const Samples& samples, const Diagnosis& diagnosis) {
  Samples few = samples.spread(3);
  if (!diagnosis.worst_samples.empty() && std::ranges::count(few.indices, diagnosis.worst_samples[0].index) == 0)
    few.indices.push_back(diagnosis.worst_samples[0].index);
  std::ranges::sort(few.indices);
  return few;
}

/// Scales the float model's channels as the other's metadata says that its own were, so that layers compare.
std::optional<Model> rescaled_like(const Model& model, const Model& other, const Context& context) {
  const auto text = metadata(other, rescaling_key);
  if (!text) return std::nullopt;
  return within(fmt::format("{}, metadata '{}'", other.source.name, rescaling_key), [&]() -> std::optional<Model> {
    const Rescaling rescaling = parse_rescaling(*text);
    if (rescaling.fingerprint == model.source.fingerprint)
      return prepare(model, rescaling.preparation, context.runtime).model;
    if (metadata(model, rescaling_key) != text)
      context.monitor().warn(
          fmt::format("{} has rescaled channels, so only its outputs compare with those of {}; give the very model "
                      "that it was made from",
                      other.source.name, model.source.name));
    return std::nullopt;
  });
}

class Comparison {
 public:
  Comparison(const Model& a, const Model& b, const CompareOptions& options, const Context& context)
      : options_(options),
        context_(context_for(options.target, context)),
        backend_(backend_for(options.target, context)),
        a_(with_float_ports(a, b)),
        b_(with_inputs_of(a_, with_float_ports(b, a), context.monitor())),
        rescaled_(rescaled_like(a_, b_, context_)),
        first_(rescaled_ ? *rescaled_ : a_, context_.runtime),
        second_(b_, context_.runtime),
        matching_(match(first_.canonical(), second_.canonical(), options.matching, options.extractors, context_)),
        result_{.a = a.source.name,
                .b = b.source.name,
                .verdict = unmeasured_verdict(a, b, *backend_),
                .layers = compare_weights(first_, second_, matching_, options.extractors, options.logging, context_),
                .unmatched_a = matching_.unmatched_a,
                .unmatched_b = matching_.unmatched_b} {
    if (b.source.bytes > 0) result_.verdict.bytes = b.source.bytes;
  }

  void run(const Samples& samples, const Provenance& provenance) {
    const SideBySide models(first_, second_, matching_, options_.logging.inputs, context_);
    const std::vector<BatchScore> scores = measure(models, samples);
    if (options_.profile && !result_.verdict.simulated) {
      const Feeds feeds = samples.dataset->read(samples.indices.at(0)).inputs;
      result_.times_a = profile_kernels(a_, feeds, *backend_);
      result_.times_b = profile_kernels(b_, feeds, *backend_);
    }
    if (!options_.diagnose) return;
    Diagnosis& diagnosis = result_.diagnosis.emplace();
    find_worst_samples(diagnosis, result_.verdict.quality.value_or(Quality{}).batches, samples);
    const Samples few = close_look(samples, diagnosis);
    const Survey surveyed = survey(models, few, context_);
    diagnosis.distributions = surveyed.distributions;
    if (first_.is_quantized())
      return context_.monitor().note("causes and remedies need the float model as the first of the two");
    diagnosis.findings = find_culprits(models, result_.layers, surveyed, few, context_);
    name_causes(diagnosis.findings, models, result_.layers, few, context_);
    try_remedies(diagnosis, a_, models, result_.layers, samples, scores, provenance, context_);
  }

  CompareResult finish() && {
    for (const auto& [model, origins] :
         {std::tie(result_.a, result_.unmatched_a), std::tie(result_.b, result_.unmatched_b)}) {
      const auto names = transformed(origins, &Origin::name);
      if (!names.empty())
        result_.warnings.push_back(fmt::format("nothing matches {} of {}", quoted_list(names, 3), model));
    }
    std::map<std::string, std::vector<std::string>> notices;
    for (const LayerComparison& layer : result_.layers) {
      if (!layer.notice.empty()) notices[layer.notice].push_back(layer.a.name);
    }
    for (const auto& [notice, names] : notices)
      result_.warnings.push_back(fmt::format("{}: {}", quoted_list(names, 3), notice));
    for (const std::string& warning : result_.warnings) context_.monitor().warn(warning);
    return std::move(result_);
  }

 private:
  /// The verdict is of B as it is. Taps seldom change a bit of its outputs, and only then does it run twice.
  std::vector<BatchScore> measure(const SideBySide& models, const Samples& samples) {
    const auto second = backend_->load(b_, {.is_input = true});
    const auto untapped = [&](const Batch& batch) { return in_order_of(a_, b_, second->run(batch.inputs)); };
    const auto taps_change = [&](std::size_t index) {
      const Batch batch = samples.dataset->read(index);
      return within(batch.source,
                    [&] { return models.run(batch.inputs, [](std::size_t, const PairRun&) {}).b != untapped(batch); });
    };
    const bool taps_matter =
        b_.graphs().size() > 1 || first_.is_quantized() || std::ranges::any_of(samples.spread(2).indices, taps_change);
    // A Clip cuts a rescaled channel off sooner.
    const bool has_clips = rescaled_ && std::ranges::any_of(a_.nodes(), [&](NodeId id) { return a_[id].is("Clip"); });
    // Taps change what the runtime fuses, and a quantizer turns a change in the last bit into a whole step.
    const bool reruns_a = has_clips || first_.is_quantized();
    const auto reference = backend_->load(a_, {.is_input = true});
    std::vector<BatchScore> scores(samples.indices.size());
    std::vector<BatchScore> tapped(scores.size());
    compare_activations(result_.layers, models, samples, options_.logging, context_,
                        [&](std::size_t position, const Batch& batch, const Outputs& outputs) {
                          tapped[position] = score_batch(outputs.a, outputs.b, batch);
                          scores[position] = score_batch(reruns_a ? reference->run(batch.inputs) : outputs.a,
                                                         taps_matter ? untapped(batch) : outputs.b, batch);
                        });
    Verdict& verdict = result_.verdict;
    verdict.loaded = true;
    const double real_db = verdict.quality.emplace(quality_of(scores, a_.outputs())).sqnr_db.value_or(0);
    const double tapped_db = quality_of(tapped, a_.outputs()).sqnr_db.value_or(0);
    warn_if_taps_mislead(real_db, tapped_db);
    if (!verdict.simulated) verdict.speed = time_against(*reference, *second, samples, context_.monitor());
    return scores;
  }

  void warn_if_taps_mislead(double real_db, double tapped_db) {
    constexpr double exact_db = 80;
    if (std::abs(std::min(real_db, exact_db) - std::min(tapped_db, exact_db)) > 3) {
      result_.warnings.push_back(fmt::format(
          "with its layers watched, {} has {:.1f} dB and not {:.1f}, as the runtime fuses it differently; the figures "
          "by layer are of that run",
          result_.b, tapped_db, real_db));
    }
  }

  const CompareOptions& options_;
  Context context_;
  std::unique_ptr<Backend> backend_;
  Model a_;
  Model b_;
  std::optional<Model> rescaled_;
  View first_;
  View second_;
  Matching matching_;
  CompareResult result_;
};

}  // namespace

CompareResult compare(const Model& a, const Model& b, Dataset* data, const CompareOptions& options,
                      const Context& context) {
  Comparison comparison(a, b, options, context);
  if (data) comparison.run(Samples::all_of(*data), {options.target});
  return std::move(comparison).finish();
}

CompareResult explain(const Model& model, const QuantizeResult& result, const CalibrationData& given,
                      const QuantizeOptions& options, const Context& context) {
  constexpr std::size_t most_batches = 64;
  QuantizeOptions in_float = options;
  in_float.integer_io = false;
  const Request request(model, in_float, silent());
  CompareOptions settings;
  settings.matching.needs_pairs = false;
  settings.target = request.target;
  settings.profile = true;
  Comparison comparison(model, result.model, settings, context);
  Provenance provenance{request.target, {}, request.rewrites, given.data, given.statistics};
  if (!options.encodings) provenance.mapping = result.config;
  if (Dataset* data = given.eval_data ? given.eval_data : given.data)
    comparison.run(Samples::all_of(*data).spread(most_batches), provenance);
  return std::move(comparison).finish();
}

ShadowResult shadow(const Model& model, const CalibrationData& given, const ShadowOptions& options,
                    const Context& context) {
  Dataset* scored = given.eval_data ? given.eval_data : given.data;
  if (!scored) fail("there are no samples to score the candidates on; give --data, or --eval-data beside --stats");
  ShadowOptions observed = options;
  observed.rewrites = as_observed(options.rewrites, given.statistics);
  Shadows shadows(model, std::move(observed), context);
  if (given.statistics) {
    shadows.calibrate(*given.statistics);
  } else if (shadows.needs_calibration()) {
    shadows.calibrate(Samples::all_of(given.data ? *given.data : *scored).stream(), context);
  }
  shadows.convert(context);
  shadows.run(Samples::all_of(*scored).stream(), context);
  ShadowResult result = shadows.extract();
  for (const std::string& warning : result.warnings) context.monitor().warn(warning);
  return result;
}

}  // namespace bitwright
