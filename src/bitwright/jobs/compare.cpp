#include "bitwright/compare.h"

#include <algorithm>
#include <cmath>

#include "bitwright/core/error.h"
#include "bitwright/core/spill.h"
#include "bitwright/core/text.h"
#include "bitwright/diagnose/remedies.h"
#include "bitwright/diagnose/sample_views.h"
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
        a_(with_float_ports(a, b)),
        b_(with_inputs_of(a_, with_float_ports(b, a), context.monitor())),
        evaluator_(a_, options.target, context, {.is_original_exact = false}),
        rescaled_(rescaled_like(a_, b_, context_)),
        first_(rescaled_ ? *rescaled_ : a_, context_.runtime),
        second_(b_, context_.runtime),
        matching_(match(first_.canonical(), second_.canonical(), options.matching, options.extractors, context_)),
        result_{.a = a.source.name,
                .b = b.source.name,
                .verdict = unmeasured_verdict(a, b, evaluator_.backend()),
                .layers = compare_weights(first_, second_, matching_, options.extractors, options.logging, context_),
                .unmatched_a = matching_.unmatched_a,
                .unmatched_b = matching_.unmatched_b} {
    context_.borrows_weights = a.source.bytes > 2 * least_spilled_bytes;
    if (b.source.bytes > 0) result_.verdict.bytes = b.source.bytes;
  }

  /// Tasks that are `known` are not inferred again.
  void run(Dataset& data, std::size_t most_batches, const Tasks& known, const Provenance& provenance) {
    Monitor& monitor = context_.monitor();
    monitor.phase(options_.diagnose ? 0.25 : 1, 5);
    Dataset* streamed = evaluator_.with_states(&data, known.outputs.empty() ? monitor : silent());
    const Samples samples = Samples::all_of(*streamed).spread(most_batches);
    known.outputs.empty() ? evaluator_.infer_tasks(options_.tasks, samples, {streamed}) : evaluator_.set_tasks(known);
    if (context_.borrows_weights) evaluator_.unload_original();
    const SideBySide models(first_, second_, matching_, options_.logging.inputs, context_);
    const auto second = evaluator_.load(b_, {.is_input = true});
    const Quality quality = measure(models, *second, samples, known.outputs.empty());
    if (options_.profile && evaluator_.times_screened()) {
      const Feeds feeds = samples.dataset->read(samples.indices.at(0)).inputs;
      result_.times_a = profile_kernels(a_, feeds, evaluator_.backend());
      result_.times_b = profile_kernels(b_, feeds, evaluator_.backend());
    }
    if (!options_.diagnose) return;
    Diagnosis& diagnosis = result_.diagnosis.emplace();
    monitor.phase(1, 60);
    find_worst_samples(diagnosis, quality, samples);
    add_sample_views(diagnosis, evaluator_, *second, samples, quality);
    const Samples few = close_look(samples, diagnosis);
    const Survey surveyed = survey(models, few, context_);
    diagnosis.distributions = surveyed.distributions;
    if (first_.is_quantized()) return monitor.note("causes and remedies need the float model as the first of the two");
    diagnosis.findings = find_culprits(models, evaluator_.tasks(), result_.layers, surveyed, few, context_);
    name_causes(diagnosis.findings, models, result_.layers, few, context_);
    try_remedies(diagnosis, a_, b_, evaluator_.tasks(), models, result_.layers, samples, provenance, context_);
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
  /// Taps seldom change a bit of the outputs, and only then must the models run again for the verdict.
  bool taps_matter(const SideBySide& models, const JudgedModel& second, const Samples& samples) const {
    // A Clip cuts a rescaled channel off sooner.
    const bool has_clips = rescaled_ && std::ranges::any_of(a_.nodes(), [&](NodeId id) { return a_[id].is("Clip"); });
    // Taps change what the runtime fuses, and a quantizer turns a change in the last bit into a whole step.
    return has_clips || first_.is_quantized() || b_.graphs().size() > 1 ||
           std::ranges::any_of(samples.spread(2).indices, [&](std::size_t index) {
             const Batch batch = samples.dataset->read(index);
             return within(batch.source, [&] {
               return models.run(batch.inputs, [](std::size_t, const PairRun&) {}).b != second.run(batch.inputs);
             });
           });
  }

  Quality measure(const SideBySide& models, const JudgedModel& second, const Samples& samples, bool measures_memory) {
    // The evaluator scores fewer batches than this in parts, for the sake of the intervals.
    constexpr std::size_t least_whole_batches = 17;
    Verdict& verdict = result_.verdict;
    verdict.loaded = true;
    const Tasks& tasks = verdict.tasks = evaluator_.tasks();
    const bool is_plain = tasks.states.empty() && tasks.outputs.size() == a_.outputs().size();
    std::vector<BatchScore> scores(samples.indices.size());
    compare_activations(result_.layers, models, samples, options_.logging, context_,
                        [&](std::size_t position, const Batch& batch, const Outputs& outputs) {
                          if (is_plain) scores[position] = score_batch(tasks, outputs.a, outputs.b, batch);
                        });
    const Quality tapped = quality_of(std::move(scores), tasks);
    const bool is_host =
        verdict.backend == default_backend && context_.runtime.on_cpu() && !evaluator_.backend().has_arena();
    const bool reruns = !is_plain || !is_host || second.shares_ranges() ||
                        samples.indices.size() < least_whole_batches || taps_matter(models, second, samples);
    const Quality& quality = verdict.quality.emplace(reruns ? evaluator_.score(second, samples, "verifying") : tapped);
    if (is_plain && !quality.batching && !quality.is_streamed)
      warn_if_taps_mislead(quality.sqnr_db.value_or(0), tapped.sqnr_db.value_or(0));
    if (is_plain && quality.is_streamed && accuracy_db(quality) < accuracy_db(tapped) - 3)
      result_.warnings.emplace_back(
          "a stream loses more than the figures by layer and their causes show, as those start from zeros; quantize "
          "the model with these streams as --data");
    verdict.run = second.report();
    verdict.speed = evaluator_.time(second, samples);
    if (context_.borrows_weights) evaluator_.unload_original();
    if (measures_memory) verdict.memory = evaluator_.memory(b_, samples);
    return quality;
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
  Model a_;
  Model b_;
  Evaluator evaluator_;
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
  if (data) comparison.run(*data, SIZE_MAX, {}, {.target = options.target, .given = {data}});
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
  settings.tasks = options.tasks;
  Comparison comparison(model, result.model, settings, context);
  Provenance provenance{request.target,   {},
                        request.rewrites, {given.data, given.eval_data, given.statistics},
                        options.refining, result.steps};
  if (!given.data && !given.statistics) provenance.given = {given.eval_data};
  if (!options.encodings) provenance.mapping = result.config;
  if (Dataset* data = given.eval_data ? given.eval_data : given.data)
    comparison.run(*data, most_batches, result.verdict.tasks, provenance);
  return std::move(comparison).finish();
}

ShadowResult shadow(const Model& model, const CalibrationData& given, const ShadowOptions& options,
                    const Context& context) {
  Dataset* scored = given.eval_data ? given.eval_data : given.data;
  if (!scored) fail("there are no samples to score the candidates on; give --data, or --eval-data beside --stats");
  context.monitor().phase(1, 3);
  Evaluator evaluator(model, options.target, context);
  scored = evaluator.with_states(scored, context.monitor());
  ShadowOptions observed = options;
  observed.rewrites = as_observed(options.rewrites, given.statistics);
  Shadows shadows(model, std::move(observed), context);
  if (given.statistics) {
    shadows.calibrate(*given.statistics);
  } else if (shadows.needs_calibration()) {
    shadows.calibrate(
        Samples::all_of(given.data ? *evaluator.with_states(given.data, context.monitor()) : *scored).stream(),
        context);
  }
  shadows.convert(context);
  shadows.run(Samples::all_of(*scored).stream(), context);
  ShadowResult result = shadows.extract();
  for (const std::string& warning : result.warnings) context.monitor().warn(warning);
  return result;
}

}  // namespace bitwright
