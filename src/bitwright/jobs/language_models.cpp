#include "bitwright/language_models.h"

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/data/text.h"
#include "bitwright/graph/operators.h"
#include "bitwright/jobs/summarize.h"
#include "bitwright/jobs/tune_request.h"
#include "bitwright/language/bit_allocation.h"
#include "bitwright/onnx/metadata.h"
#include "bitwright/search/default_choice.h"

namespace bitwright {
namespace {

/// It holds what every job on a language model starts from.
struct LanguageJob {
  LanguageJob(const ModelFolder& model, const TextData& data, const Target& target, Effort effort,
              const Context& context)
      : architecture(model), judge(model, architecture, target, context) {
    require_drivable(architecture, model);
    if (!context.runtime.options().runner.empty())
      fail("a --runner would be called once for each token of a language model; leave it out");
    if (data.data.empty() && data.eval_data.empty()) return;
    const Tokenizer& own = tokenizer.emplace(model.main(), data.reading);
    const auto read = [&](const Path& path) {
      return read_sequences(path, architecture, model, own, context.monitor());
    };
    split = split_sequences(read(data.data),
                            data.eval_data == data.data ? std::vector<Sequence>{} : read(data.eval_data), effort);
  }

  Verdict verdict_on(const Generator& candidate) {
    return judge.verdict_on(candidate, split.test, tokenizer ? &*tokenizer : nullptr);
  }

  Architecture architecture;
  LanguageJudge judge;
  std::optional<Tokenizer> tokenizer;
  SequenceSplit split;
};

void refuse_options(std::initializer_list<std::pair<const char*, bool>> options) {
  for (const auto& [option, is_given] : options) {
    if (is_given)
      fail("{} does not serve a language model that generates; leave it out, or give one file and .npz samples",
           option);
  }
}

LanguageRecipe recipe_of(const QuantizeOptions& options, Monitor& monitor) {
  refuse_options({{"--integer-io", options.integer_io},
                  {"--encodings", options.encodings.has_value()},
                  {"--task", !options.tasks.empty()}});
  const Request request(options, monitor);
  return {request.mapping, request.target, request.rewrites, options.refining, options.int8_cache};
}

void report_layers(QuantizeResult& result, const LanguageBuilder& builder, const LanguageCandidate& candidate,
                   const Mapping& mapping) {
  const std::vector<NodeRule> rules = builder.rules_under(mapping);
  std::map<std::pair<std::size_t, NodeId>, std::string> reasons;
  for (std::size_t i = 0; i < rules.size(); ++i) {
    const Config& format = candidate.formats[i];
    if (rules[i].precision() == format.precision && result.trials.empty()) continue;
    const std::string blocks =
        has_blocks(format.precision_or_float()) ? fmt::format(", in blocks of {}", BlockFormat::of(format).size) : "";
    for (const Matrix::Reader& reader : builder.matrices()[i].readers)
      reasons[{reader.file, reader.use.node}] =
          (result.trials.empty() ? "a vocabulary seldom bears fewer bits" : "it was chosen by its KL") + blocks;
  }
  for (const std::size_t file : builder.architecture().running()) {
    const Model& model = builder.prepared().files[file].model;
    for (const Kernel& kernel : candidate.layers[file]) {
      // The runtime's own operators for norms and attention are no news here.
      if (!has(model[kernel.node], Trait::product) && weights_of(model, model[kernel.node]).empty()) continue;
      const auto own = reasons.find({file, kernel.node});
      result.layers.push_back({model.label(kernel.node), model.user_op(kernel.node), kernel.precision,
                               own == reasons.end() ? kernel.reason.text : own->second});
    }
  }
}

/// Verifies the choice, and reports it layer by layer.
QuantizeResult summarize_language(LanguageJob& job, const LanguageBuilder& builder, Allocation& found,
                                  const QuantizeOptions& options, const Mapping& mapping, Chooser chooser) {
  LanguageCandidate& candidate = found.candidate;
  const bool was_chosen = !found.report.choice.trials.empty();
  QuantizeResult result{.model = candidate.folder.main(),
                        .target = options.target.name,
                        .trials = found.report.choice.trials,
                        .steps = candidate.steps,
                        .changes = builder.changes(),
                        .config = chooser == Chooser::user ? mapping : builder.mapping_for(candidate.formats),
                        .folder = candidate.folder};
  result.precision = result.config.global_config().precision;
  report_layers(result, builder, candidate, chooser == Chooser::user ? mapping : result.config);
  if (options.verify || was_chosen) {
    result.verdict = job.verdict_on(job.judge.load(candidate.folder));
    if (result.verdict.quality) result.verdict.held_out = !job.split.overlaps;
  } else {
    result.verdict = {job.judge.backend().machine()};
    result.verdict.float_bytes = job.judge.original_bytes();
    result.verdict.bytes = size_of(candidate.folder, job.architecture);
  }
  result.warnings = result.verdict.warnings(chooser);
  if (all_layers_are_float(result) && chooser == Chooser::floors)
    result.warnings.emplace_back("no precision was both accurate and of use, so the result is in float");
  return result;
}

SearchObjective objective_of(const TuneOptions& options, const Target& target, bool has_encoder, Monitor& monitor) {
  refuse_options({{"--metric-command", static_cast<bool>(options.metric)},
                  {"--search", options.search != Search::quick},
                  {"--checkpoint", !options.checkpoint.empty()},
                  {"--minimize bitops", options.minimize == Aim::bit_ops}});
  for (const Goal& goal : options.goals) {
    const std::string_view metric = goal.task_metric() ? goal.task_metric()->name : "";
    if (metric != "kl" && metric != "perplexity" && metric != "agreement" && metric != "sqnr_db" &&
        (metric != "error_rate" || !has_encoder))
      fail("the goal {} cannot be measured on this language model; use --goal with kl, perplexity, agreement{} or sqnr",
           name_of(goal), has_encoder ? ", error_rate" : "");
  }
  SearchObjective objective = objective_for(options, true);
  for (const Mapping& slot :
       candidate_mappings(options.mapping.slots(), candidate_precisions(options, language_candidates(target)))) {
    QuantizeOptions recipe = options.recipe;
    recipe.mapping = slot;
    objective.candidates.push_back(Request(recipe, monitor).mapping);
  }
  return objective;
}

void compare_weights_of(CompareResult& result, const ModelFolder& a, const ModelFolder& b, CompareOptions options,
                        const Context& context) {
  options.matching.needs_pairs = false;
  options.diagnose = false;
  const std::vector<std::size_t> own = Architecture(a).running();
  const std::vector<std::size_t> other = Architecture(b).running();
  for (std::size_t i = 0; i < own.size() && own.size() == other.size(); ++i) {
    const Model& changed = b.files[other[i]].model;
    if (metadata(changed, rotation_key)) {
      context.monitor().note(
          fmt::format("the weights of {} were rotated, so only its outputs compare", changed.source.name));
      continue;
    }
    const Context quiet{context.runtime, context.threads, silent(), context.stop};
    std::ranges::move(compare(a.files[own[i]].model, changed, nullptr, options, quiet).layers,
                      back_inserter(result.layers));
  }
}

}  // namespace

std::vector<Path> TextData::files() const {
  std::vector<Path> all{data, eval_data, reading.tokenizer};
  for (const Path& path : {data, eval_data}) std::ranges::copy(recordings_at(path), back_inserter(all));
  return all;
}

bool is_language_job(const ModelFolder& model, const Path& data) {
  const bool is_whole_decoder = !model.is_one_file && (data.empty() || model.files[0].name.filename() != "model.onnx");
  return (is_whole_decoder || model.files.size() > 1 || is_text_file(data)) && generates_text(model);
}

QuantizeResult quantize(const ModelFolder& model, const TextData& data, const QuantizeOptions& options,
                        const Context& context) {
  Monitor& monitor = context.monitor();
  monitor.phase(0.05, 2);
  const LanguageRecipe recipe = recipe_of(options, monitor);
  LanguageJob job(model, data, recipe.target, options.refining.effort, context);
  LanguageBuilder builder(model, job.architecture, recipe, job.split, job.judge, context);

  const bool searches = !Request(options, silent()).names_a_precision;
  Allocation found;
  monitor.phase(searches ? 0.5 : 0.85, 5);
  if (searches) {
    Deadline never(monitor);
    found = choose_formats(builder, recipe.mapping, recipe.target, options.refining.effort == Effort::high, never);
  } else {
    const Precision precision = global_precision(recipe.mapping);
    if (has_blocks(precision) || is_dynamic(precision)) builder.transform(info(precision).weights.bits < 8);
    found.candidate = builder.fit(builder.formats_under(recipe.mapping));
  }

  monitor.phase(1, 6);
  QuantizeResult result =
      summarize_language(job, builder, found, options, recipe.mapping, searches ? Chooser::floors : Chooser::user);
  for (const std::string& warning : result.warnings) monitor.warn(warning);
  return result;
}

TuneResult tune(const ModelFolder& model, const TextData& data, const TuneOptions& options, const Context& context) {
  // The model that stands at the deadline must still be written and checked.
  constexpr double searching_share = 0.6;
  Deadline deadline(context.monitor());
  const Context timed{context.runtime, context.threads, deadline, context.stop, context.engine};
  const Target& target = options.recipe.target;
  if (data.data.empty()) fail("a search needs samples; give text with --data");
  timed.monitor().phase(0.02, 2);
  LanguageJob job(model, data, target, options.recipe.refining.effort, timed);
  const SearchObjective objective = objective_of(options, target, job.architecture.encoder.has_value(), silent());
  LanguageRecipe recipe = recipe_of(options.recipe, timed.monitor());
  recipe.mapping = objective.candidates.at(0);
  LanguageBuilder builder(model, job.architecture, recipe, job.split, job.judge, timed);

  if (options.time_limit) deadline.set(searching_share * *options.time_limit);
  Allocation found = allocate_bits(builder, objective, deadline);

  timed.monitor().phase(1, 6);
  TuneResult result{summarize_language(job, builder, found, options.recipe, recipe.mapping, Chooser::goals)};
  result.frontier_cost = objective.aim;
  result.aim = objective.minimizes_error ? Aim::error : objective.aim;
  judge_outcome(result, options, std::move(found.report),
                judge_goals(options.goals, result.verdict.quality.value_or(Quality{}), {}));
  for (const std::string& warning : result.warnings) context.monitor().warn(warning);
  return result;
}

CompareResult compare(const ModelFolder& a, const ModelFolder& b, const TextData& data, const CompareOptions& options,
                      const Context& context) {
  context.monitor().phase(1, 6);
  LanguageJob job(a, {{}, data.data, data.reading}, options.target, Effort::normal, context);
  job.split.test = spread(job.split.test, job.architecture.encoder ? 96 : 24);
  const Architecture other(b);
  require_drivable(other, b);
  CompareResult result{.a = fmt::format("'{}'", a.path.string()), .b = fmt::format("'{}'", b.path.string())};
  result.verdict = job.verdict_on({other, b, job.judge.backend(), {.is_input = true, .from_source = true}});
  job.judge.unload();
  compare_weights_of(result, a, b, options, context);
  return result;
}

CompareResult explain(const ModelFolder& model, const QuantizeResult& result, const Context& context) {
  CompareResult explanation{
      .a = fmt::format("'{}'", model.path.string()), .b = result.model.source.name, .verdict = result.verdict};
  if (result.folder) compare_weights_of(explanation, model, *result.folder, {}, context);
  return explanation;
}

}  // namespace bitwright
