#include "bitwright/jobs/tune_request.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/graph/fingerprint.h"
#include "bitwright/search/default_choice.h"
#include "bitwright/search/mixed_precision_greedy/strategy.h"
#include "bitwright/search/mixed_precision_knapsack/strategy.h"

namespace bitwright {
namespace {

void check_settings(const TuneOptions& options) {
  const QuantizeOptions& recipe = options.recipe;
  if (recipe.precision || recipe.mapping != Mapping{} || recipe.encodings)
    fail("the recipe of a search has a precision, a mapping or encodings; give candidates instead");
  for (const auto& [option, value] :
       {std::pair{"--min-speedup", options.min_speedup}, std::pair{"--time-limit", options.time_limit}}) {
    if (value && !(std::isfinite(*value) && *value > 0)) fail("{} is {}; give a number above 0", option, *value);
  }
  if (options.max_bytes == 0U) fail("--max-size is 0; give a size such as 12MB");
  if (options.max_memory == 0U) fail("--max-memory is 0; give a size such as 200MB");
  if (options.minimize == Aim::error && !options.max_bytes && !options.max_memory && !options.min_speedup)
    fail("--minimize error needs a limit, or float would win; give --max-size, --max-memory or --min-speedup");
  if (options.max_trials == 0U) fail("--max-trials is 0; give 1 or more");
  if (options.converts && !(*options.converts >= 0 && *options.converts <= 1))
    fail("--converts is {}; give a share from 0 to 1", *options.converts);
  if (options.final_metric && !options.metric)
    fail("--final-command checks what a metric chose; give --metric-command too");
  if (options.count_converts && !options.converts) fail("--count-converts needs --converts; give both");
  if (options.search != Search::quick) return;
  if (options.goals.empty() && options.minimize != Aim::error)
    fail("there is no goal; give --min-sqnr, --min-agreement, --max-drop or --goal, or else --minimize error");
  for (const auto& [option, is_given] :
       {std::pair{"--sensitivity-command", static_cast<bool>(options.sensitivity_metric)},
        std::pair{"--all-candidates", options.all_candidates}, std::pair{"--converts", options.converts.has_value()}}) {
    if (is_given) fail("{} is for a search by group; choose one with --search", option);
  }
}

/// To minimize the error is to spend what a limit allows, so the search then goes by that cost.
Aim cost_to_search_by(const TuneOptions& options, bool is_timed) {
  const bool is_by_group = options.search != Search::quick;
  const Aim limited = options.max_bytes || options.max_memory ? Aim::size : Aim::latency;
  const Aim aim = options.minimize == Aim::error
                      ? limited
                      : options.minimize.value_or(is_timed && !is_by_group ? Aim::latency : Aim::bit_ops);
  if (is_by_group && aim != Aim::bit_ops) fail("a search by group minimizes bitops; leave out --minimize, or --search");
  if (!is_timed && (aim == Aim::latency || options.min_speedup))
    fail(
        "{} is not this machine, so its models cannot be timed; minimize bitops or size, without --min-speedup, or "
        "give a --runner that times them and the float model",
        options.recipe.target.name);
  if (!is_timed && options.max_memory && !options.recipe.target.writes_tflite())
    fail("{} is not this machine, so memory cannot be measured; use --max-size", options.recipe.target.name);
  return aim;
}

Precision candidate_precision(const std::string& name) {
  if (!name.starts_with('A') && !name.starts_with('a')) return parse_precision(name);
  const Widths widths = parse_widths(name);
  const Precision precision = precision_of(widths);
  if (!is_quantized(precision) && !widths.fits(widths_of(precision)))
    fail("Bitwright writes no {} kernel; weights have 4 or 8 bits, or are floats", name);
  return precision;
}

std::vector<std::string> global_candidates(const MultiMapping& mapping) {
  std::vector<std::string> names;
  for (const Mapping& slot : mapping.slots()) {
    if (const auto precision = slot.global_config().precision) names.push_back(to_string(*precision));
  }
  if (names.empty() && mapping.slots()[0].has_global() && !mapping.slots()[0].global()) names = {"float"};
  return names;
}

std::vector<std::string> candidate_names(const TuneOptions& options, const std::vector<Precision>& usual) {
  std::vector<std::string> names = global_candidates(options.mapping);
  if (!names.empty() && !options.candidates.empty())
    fail("both --candidates and the config's global rule give candidates; keep one");
  if (!names.empty() || !options.candidates.empty()) return names.empty() ? options.candidates : names;
  for (const Precision precision : usual) {
    const bool suits_search = options.search == Search::quick || !is_quantized(precision);
    if (is_static(precision) || (suits_search && !options.recipe.integer_io)) names.push_back(to_string(precision));
  }
  return names;
}

std::string digest_of_samples(Dataset& data, Monitor& monitor) {
  std::uint64_t hash = data.size();
  for (const Path& file : data.files()) hash = hash_of(map_file(file).view, hash);
  // Where files stand for the rest, the first batch shows how they are read.
  const std::size_t count = data.files().empty() ? data.size() : 1;
  for (std::size_t index = 0; index < count; ++index) {
    monitor.progress("reading", index, count);
    const Batch batch = data.read(index);
    for (const auto& [name, tensor] : batch.inputs) hash = hash_of(tensor.bytes(), hash);
    if (batch.labels) hash = hash_of(batch.labels->bytes(), hash);
  }
  return fmt::format("{:016x}", hash);
}

}  // namespace

SearchObjective objective_for(const TuneOptions& options, bool is_timed) {
  check_settings(options);
  check_goals(options.goals, static_cast<bool>(options.metric));
  return {.goals = options.goals,
          .metric = options.metric,
          .aim = cost_to_search_by(options, is_timed),
          .min_speedup = options.min_speedup,
          .max_bytes = options.max_bytes,
          .max_memory = options.max_memory,
          .minimizes_error = options.minimize == Aim::error,
          .most_trials = options.max_trials.value_or(SIZE_MAX),
          .keeps_plans = options.keep_plans};
}

std::vector<Precision> candidate_precisions(const TuneOptions& options, const std::vector<Precision>& usual) {
  return transformed(candidate_names(options, usual), [&](const std::string& name) {
    return within("--candidates", [&] {
      options.recipe.target.require(candidate_precision(name));
      return candidate_precision(name);
    });
  });
}

TuneRequest::TuneRequest(const Model& model, const TuneOptions& options, bool can_time, const Context& context)
    : target(options.recipe.target), is_timed(can_time) {
  objective = objective_for(options, is_timed);
  if (is_quantized(model)) fail("{} is quantized already; tune the float model", model.source.name);
  const bool is_by_group = options.search != Search::quick;
  const Aim aim = objective.aim;

  const std::vector<Precision> usual = usual_candidates(target, aim, options.max_bytes || options.max_memory, true);
  const std::vector<Precision> precisions = candidate_precisions(options, usual);
  GroupSettings by_group{
      options.search, {}, options.all_candidates, options.sensitivity_metric, options.converts, options.count_converts};
  if (is_by_group)
    by_group.candidates =
        within("--candidates", [&] { return transformed(candidate_names(options, usual), parse_widths); });
  std::vector<Mapping>& slots = objective.candidates;
  for (const Mapping& slot : candidate_mappings(options.mapping.slots(), precisions)) {
    QuantizeOptions recipe = options.recipe;
    recipe.mapping = for_searching(slot, recipe.refining.effort);
    const Request request(model, recipe, slots.empty() ? context.monitor() : silent());
    slots.push_back(request.mapping);
    target = request.target;
    rewrites = request.rewrites;
  }
  searched_target = target;
  for (auto& [op, support] : searched_target.operators) {
    if (options.all_candidates) support.precisions.insert(precisions.begin(), precisions.end());
  }

  if (is_timed && aim != Aim::size && !objective.minimizes_error && !options.max_memory &&
      runs_as_float(global_precision(objective.most_exact())))
    objective.least_gain = aim == Aim::latency ? 1.02 : 1;
  Thoroughness thoroughness =
      options.recipe.refining.effort == Effort::high ? Thoroughness{1.2e12, 10} : Thoroughness{};
  thoroughness.points = options.points;
  strategy = is_by_group ? greedy_strategy(by_group) : knapsack_strategy(thoroughness);
}

void require_labels(const TuneOptions& options, Dataset* samples) {
  if (!samples || options.metric || std::ranges::count(options.goals, Goal::Kind::max_drop, &Goal::kind) == 0) return;
  if (const Batch batch = samples->read(0); !batch.labels)
    fail("{}: --max-drop needs labels, and there are none; add a 'labels' array, or use --min-agreement", batch.source);
}

Checkpoint open_checkpoint(const Model& model, Dataset& data, const TuneOptions& options, const Context& context) {
  if (options.checkpoint.empty()) return {};
  check_outputs({options.checkpoint}, model.source.files);
  check_outputs({options.checkpoint}, data.files());
  const QuantizeOptions& recipe = options.recipe;
  const RewriteOptions& rewrites = recipe.rewrites;
  std::string settings =
      fmt::format("{} {} {} {} {} {} {} {} {}", static_cast<int>(recipe.refining.effort),
                  recipe.calibrator ? to_string(*recipe.calibrator) : "",
                  recipe.format ? to_string(*recipe.format) : "", recipe.integer_io, rewrites.enable, rewrites.disable,
                  rewrites.approximate, rewrites.opset.value_or(0), options.all_candidates);
  for (const auto& [step, on] : recipe.steps) settings += fmt::format(" {} {}", to_string(step), on);
  for (const Pass& pass : rewrites.custom) settings += " " + pass.name;
  std::string graph = fingerprint(model);
  for (const Port& port : model.inputs()) graph += to_string(port.type);
  Checkpoint checkpoint{options.checkpoint,
                        {{"model", digest(graph)},
                         {"config", digest(to_string(options.mapping) + settings)},
                         {"target", digest(recipe.target.name)},
                         {"list of candidates", digest(fmt::to_string(options.candidates))},
                         {"set of samples", digest_of_samples(data, context.monitor())}},
                        options.metric.name + "\n" + options.sensitivity_metric.name,
                        options.clean_start};
  if (checkpoint.size() > 0)
    context.monitor().note(fmt::format("resuming from '{}', which has {}", options.checkpoint.string(),
                                       counted(checkpoint.size(), "measurement")));
  return checkpoint;
}

}  // namespace bitwright
