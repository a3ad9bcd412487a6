#include "bitwright/language/builder.h"

#include <algorithm>
#include <cmath>

#include "bitwright/core/error.h"
#include "bitwright/graph/fingerprint.h"
#include "bitwright/graph/operators.h"
#include "bitwright/language/awq.h"
#include "bitwright/language/matrix_sensitivity.h"
#include "bitwright/language/rotation.h"
#include "bitwright/observe/collect.h"
#include "bitwright/onnx/metadata.h"
#include "bitwright/quant/tables.h"
#include "bitwright/stages/build.h"

namespace bitwright {
namespace {

/// Returns the runs of one file, for prompts and for a few tokens after each.
std::vector<Feeds> recorded_feeds(const Generator& reference, std::size_t file, std::span<const Sequence> sequences) {
  constexpr std::size_t steps = 4;
  std::vector<Feeds> feeds;
  for (const Sequence& sequence : sequences) {
    std::vector<Call> calls;
    Decoding decoding = reference.begin(sequence.source, &calls);
    const std::span<const std::int64_t> tokens = sequence.tokens;
    const std::size_t stepped =
        reference.architecture().encoder ? tokens.size() - sequence.prompt : std::min(steps, tokens.size() - 1);
    reference.advance(decoding, tokens.first(tokens.size() - stepped));
    for (const std::int64_t& token : tokens.last(stepped)) reference.advance(decoding, {&token, 1});
    for (Call& call : calls) {
      if (call.file == file) feeds.push_back(std::move(call.feeds));
    }
  }
  return feeds;
}

bool has_few_bits(const Config& config) {
  return has_blocks(config.precision_or_float()) && BlockFormat::of(config).bits < 8;
}

}  // namespace

LanguageBuilder::LanguageBuilder(const ModelFolder& original, const Architecture& architecture, LanguageRecipe recipe,
                                 SequenceSplit& split, LanguageJudge& judge, const Context& context)
    : architecture_(architecture),
      recipe_(std::move(recipe)),
      split_(split),
      judge_(judge),
      context_(context_for(recipe_.target, context)),
      products_(context_),
      prepared_(original) {
  if (recipe_.int8_cache) require_quantizable_cache(original.main(), architecture);
  if (recipe_.int8_cache && split.fitting.empty())
    fail("--int8-cache needs the ranges of the cache; give text with --data");
  // These would part a head from its table, or a file's weights from another's.
  recipe_.rewrites.disable.insert(recipe_.rewrites.disable.end(), {"fold-input-affine", "fold-output-scale"});
  for (std::size_t done = 0; ModelFolder::File& file : prepared_.files) {
    context.monitor().progress("rewriting", done++, prepared_.files.size());
    if (is_quantized(file.model)) fail("{} is quantized already; give the float model", file.model.source.name);
    Prepared own = prepare_model(file.model, recipe_.target, recipe_.rewrites, context_);
    file.model = std::move(own.model);
    preparations_.push_back(std::move(own.preparation));
    std::ranges::move(own.changes, back_inserter(changes_));
  }
  rewritten_ = prepared_;
  restart();
  rules_by_file(recipe_.mapping);
}

void LanguageBuilder::restart() {
  matrices_ = matrices_of(prepared_);
  staged_.reset();
  observed_.reset();
  statistics_.clear();
}

std::vector<std::map<NodeId, NodeRule>> LanguageBuilder::rules_by_file(const Mapping& mapping) const {
  if (!mapping.tensors().empty()) fail("rules for tensors do not serve a language model; name its layers instead");
  for (const Config& config : mapping.configs()) recipe_.target.require(config.precision_or_float());
  std::vector<Origin> origins;
  for (const ModelFolder::File& file : prepared_.files) std::ranges::copy(file.model.origins, back_inserter(origins));
  const std::vector<Match> matches = mapping.resolve(origins);
  std::vector<std::map<NodeId, NodeRule>> rules;
  for (auto first = matches.begin(); const ModelFolder::File& file : prepared_.files) {
    rules.push_back(
        rules_of_matches(file.model, {first, first + std::ssize(file.model.origins)}, mapping.global_config()));
    first += std::ssize(file.model.origins);
  }
  return rules;
}

std::vector<NodeRule> LanguageBuilder::rules_under(const Mapping& mapping) const {
  const auto rules = rules_by_file(mapping);
  return transformed(matrices_, [&](const Matrix& matrix) {
    const auto own = transformed(matrix.readers,
                                 [&](const Matrix::Reader& reader) { return rules[reader.file].at(reader.use.node); });
    return std::ranges::max(own, {}, &NodeRule::kind);
  });
}

bool LanguageBuilder::is_vocabulary(const Matrix& matrix) const {
  const Model& model = prepared_.files[matrix.readers[0].file].model;
  const auto has_its_shape = [&](const Matrix& other) {
    return other.is_table() && other.channels() == matrix.channels();
  };
  // The matrix that a rotation puts before a tied head is none of the user's.
  return matrix.is_table() || model[matrix.readers[0].use.node].origins.empty() ||
         (&matrix == &matrices_.back() && std::ranges::any_of(matrices_, has_its_shape));
}

Formats LanguageBuilder::formats_under(const Mapping& mapping) const {
  Formats formats;
  for (std::size_t i = 0; const NodeRule& rule : rules_under(mapping)) {
    const Matrix& matrix = matrices_[i++];
    Config& config = formats.emplace_back(rule.config);
    if (has_few_bits(config) && rule.kind <= RuleKind::global && is_vocabulary(matrix) &&
        config.step(Step::narrowing) != true)
      config.precision = Precision::w8_blocks;
    while (has_blocks(config.precision_or_float()) && !matrix.takes_blocks_of(BlockFormat::of(config).size))
      config.block_size = BlockFormat::of(config).size / 2;
  }
  return formats;
}

Mapping LanguageBuilder::mapping_for(const Formats& formats) const {
  std::map<Precision, std::size_t> counts;
  for (const Config& config : formats) ++counts[config.precision_or_float()];
  if (counts.empty()) return recipe_.mapping;
  Mapping mapping = with_precision(
      recipe_.mapping, std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first);
  const Formats implied = formats_under(mapping);
  for (std::size_t i = 0; i < formats.size(); ++i) {
    for (const Matrix::Reader& reader :
         formats[i] == implied[i] ? std::vector<Matrix::Reader>{} : matrices_[i].readers) {
      const Model& model = prepared_.files[reader.file].model;
      if (!model[reader.use.node].origins.empty()) mapping.set_name(model.label(reader.use.node), formats[i]);
    }
  }
  return mapping;
}

std::span<const Sequence> LanguageBuilder::fitting_sequences() {
  if (std::ranges::any_of(split_.fitting, &Ints::empty, &Sequence::tokens))
    complete_sequences(split_.fitting, judge_.reference(), context_);
  return split_.fitting;
}

FittingJob LanguageBuilder::fitting_job() {
  fitting_sequences();
  judge_.unload();
  if (!staged_) staged_.emplace(prepared_, architecture_, matrices_);
  return {*staged_, matrices_, products_, recipe_.refining, context_};
}

const TiedHessians& LanguageBuilder::observed() {
  const FittingJob job = fitting_job();
  return observed_ ? *observed_ : observed_.emplace(observe_tied_matrices(job, some_sequences(32)));
}

void LanguageBuilder::transform(bool few_bits) {
  const Config global = recipe_.mapping.global_config();
  if (split_.fitting.empty()) return;
  if (!transformations_.empty()) {
    transformations_.clear();
    for (Preparation& preparation : preparations_) preparation.factors.clear();
    prepared_ = rewritten_;
    restart();
  }
  // Other files and branches would have to be rotated too.
  const bool is_one_graph = prepared_.files.size() == 1 && std::ranges::all_of(matrices_, [&](const Matrix& matrix) {
                              return prepared_.main()[matrix.readers[0].use.node].scope == GraphId::main;
                            });
  if (few_bits && is_one_graph && global.takes(Step::rotation, recipe_.refining.effort))
    adopt(Step::rotation, rotate_residual_stream(prepared_.files[0].model, products_, context_));
  if (!global.takes(Step::smoothing, recipe_.refining.effort)) return;
  const FittingJob job = fitting_job();
  const Config format = Config{few_bits ? Precision::w4 : Precision::w8_blocks}.over(global);
  const Smoothing smoothing = smooth_matrices(prepared_, job, format, some_sequences(few_bits ? 32 : 16));
  for (std::size_t file = 0; file < prepared_.files.size(); ++file) {
    context_.monitor().progress("scaling", file, prepared_.files.size());
    apply_factors(prepared_.files[file].model, preparations_[file].factors = smoothing.factors[file], true);
  }
  adopt(Step::smoothing, smoothing.layers);
}

void LanguageBuilder::adopt(Step step, std::size_t layers) {
  if (layers == 0) return;
  transformations_.push_back({.step = step, .kept = true, .gain_db = NAN, .layers = layers});
  restart();
}

std::vector<Sequence> LanguageBuilder::some_sequences(std::size_t windows) const {
  return spread(split_.fitting, architecture_.encoder && !architecture_.hears ? 4 * windows : windows);
}

LanguageCandidate LanguageBuilder::fit(const Formats& formats) {
  const auto layers = static_cast<std::size_t>(std::ranges::count_if(formats, [&](const Config& config) {
    return has_blocks(config.precision_or_float()) && (config.takes(Step::rounding, recipe_.refining.effort) ||
                                                       config.takes(Step::clipping, recipe_.refining.effort));
  }));
  if (layers == 0 || split_.fitting.empty()) return round(formats);
  const TiedHessians& inputs = observed();
  LanguageCandidate candidate = build(formats, fit_matrices(fitting_job(), formats, inputs, split_.fitting));
  candidate.steps.push_back({.step = Step::rounding, .kept = true, .gain_db = NAN, .layers = layers});
  return candidate;
}

std::vector<std::vector<double>> LanguageBuilder::sensitivity(const std::vector<Formats>& options) {
  // Every matrix runs on the probes, so they are few and short.
  constexpr std::size_t most_probe_tokens = 96;
  const bool is_thorough = recipe_.refining.effort == Effort::high;
  if (architecture_.encoder) complete_sequences(split_.validation, judge_.reference(), context_);
  const bool has_sentences = architecture_.encoder && !architecture_.hears;
  std::vector<Sequence> probes =
      spread(split_.validation, std::size_t{is_thorough ? 6U : 4U} * (has_sentences ? 4 : 1));
  for (Sequence& probe : probes) probe.tokens.resize(std::min(probe.tokens.size(), most_probe_tokens));
  const TiedHessians& inputs = observed();
  return measure_sensitivity(fitting_job(), options, inputs, some_sequences(32), probes);
}

const Quality& LanguageBuilder::evaluate(LanguageCandidate& candidate, bool generates) {
  if (candidate.quality) return *candidate.quality;
  return candidate.quality.emplace(
      judge_.score(judge_.load(candidate.folder), split_.validation, generates, "trying a model"));
}

const Statistics* LanguageBuilder::statistics_of(std::size_t file) {
  if (split_.fitting.empty()) return nullptr;
  if (statistics_.contains(file)) return &statistics_.at(file);
  fitting_sequences();
  // The two decoders that a merged one stands for are run as a pair.
  Architecture driven = architecture_;
  if (std::ranges::count(architecture_.running(), file) == 0) {
    driven.first_decoder = architecture_.encoder ? 1 : 0;
    driven.decoder = std::max(driven.first_decoder, architecture_.decoder - 1);
  }
  const Generator reference(driven, prepared_, judge_.backend(), {.is_input = true});
  const std::vector<Sequence> sequences = some_sequences(16);
  std::vector<Feeds> pending;
  const auto next = [&, read = std::size_t{0}]() mutable -> std::optional<Batch> {
    while (pending.empty() && read < sequences.size())
      pending = recorded_feeds(reference, file, {&sequences[read++], 1});
    if (pending.empty()) return std::nullopt;
    Batch batch{.inputs = std::move(pending.back()), .source = sequences[read - 1].name};
    pending.pop_back();
    return batch;
  };
  return &statistics_.emplace(file, collect_statistics(prepared_.files[file].model, {next}, {}, context_))
              .first->second;
}

namespace {

/// Gives the nodes of one file their formats, and `settled` the weights that were fitted for them.
void choose_formats(PlanOptions& options, std::map<Use, Quantizer>& settled, std::size_t file,
                    const std::map<NodeId, NodeRule>& rules, const std::vector<Matrix>& matrices,
                    const Formats& formats, const FittedMatrices& fitted) {
  for (const auto& [id, rule] : rules) {
    if (rule.kind > RuleKind::global) options.chosen[id] = {rule.config, rule.name};
  }
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    for (const Matrix::Reader& reader : matrices[i].readers) {
      if (reader.file != file) continue;
      options.chosen[reader.use.node] = {formats[i], rules.at(reader.use.node).name};
      if (const auto& own = fitted[i]) settled[reader.use] = matrices[i].for_reader(*own, reader);
    }
  }
}

}  // namespace

LanguageCandidate LanguageBuilder::build(const Formats& formats, FittedMatrices fitted) {
  if (recipe_.int8_cache && cache_scales_.empty())
    cache_scales_ = calibrate_caches(judge_.reference(), some_sequences(32), context_);
  Config global = recipe_.mapping.global_config();
  // What has no kernel for blocks is a small share, and is not worth an error.
  if (!global.precision || has_blocks(*global.precision))
    global.precision = recipe_.target.offers(Precision::fp16) ? Precision::fp16 : Precision::float32;
  const auto rules = rules_by_file(recipe_.mapping);
  LanguageCandidate candidate{.formats = formats, .folder = prepared_, .steps = transformations_};
  for (std::size_t file = 0; file < prepared_.files.size(); ++file) {
    context_.monitor().progress("writing", file, prepared_.files.size());
    const Model& model = prepared_.files[file].model;
    std::map<Use, Quantizer> settled;
    PlanOptions options{.least_stored_weights = least_matrix_weights, .weights = &settled};
    choose_formats(options, settled, file, rules[file], matrices_, formats, fitted);
    if (file + 1 == prepared_.files.size()) fitted.clear();
    const bool needs_ranges =
        is_static(global.precision_or_float()) || std::ranges::any_of(options.chosen, [](const auto& entry) {
          return is_static(entry.second.first.precision_or_float());
        });
    Plan plan = make_plan(model, Mapping().set_global(global), recipe_.target,
                          needs_ranges ? statistics_of(file) : nullptr, options);
    settled.clear();
    plan.has_half_scales = true;
    adapt(model, plan, recipe_.target, recipe_.rewrites, context_.runtime);
    Model lowered = judge_.backend().write(model, plan).model;
    if (recipe_.int8_cache) quantize_caches(lowered, architecture_, cache_scales_);
    std::ranges::count(transformations_, Step::rotation, &StepReport::step) > 0
        ? set_metadata(lowered, rotation_key, "1")
        : publish_rescaling(lowered, preparations_[file]);
    lowered.source.keeps_external_data = !prepared_.files[file].data_file.empty();
    candidate.folder.files[file].model = as_new_model(std::move(lowered), "the quantized model");
    std::erase_if(plan.kernels, std::not_fn(&Kernel::is_layer));
    candidate.layers.push_back(std::move(plan.kernels));
  }
  return candidate;
}

}  // namespace bitwright
