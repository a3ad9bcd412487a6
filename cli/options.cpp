#include "options.h"

#include <charconv>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"

namespace bitwright::cli {
namespace {

/// Nothing for an option that was left out.
template <class Parse>
auto parsed(const std::string& option, const std::string& text, const Parse& parse) {
  return text.empty() ? std::nullopt : std::optional(within(option, [&] { return parse(text); }));
}

RefineOptions refine_options(const Arguments& arguments) {
  RefineOptions options{parsed("--effort", arguments.effort, parse_effort).value_or(Effort::normal)};
  if (arguments.memory_budget_mb) options.memory_budget = *arguments.memory_budget_mb << 20U;
  return options;
}

std::map<Step, bool> steps_of(const Arguments& arguments) {
  std::map<Step, bool> steps;
  for (const std::string& name : arguments.with) steps[within("--with", [&] { return parse_step(name); })] = true;
  for (const std::string& name : arguments.without) {
    if (steps.try_emplace(within("--without", [&] { return parse_step(name); }), false).first->second)
      fail("'{}' is named by both --with and --without; keep one", name);
  }
  return steps;
}

/// What `quantize` and `tune` share: all but the mapping.
QuantizeOptions recipe_of(const Arguments& arguments) {
  return {.precision = parsed("--precision", arguments.precision, parse_precision),
          .calibrator = calibrator_of(arguments),
          .target = target_of(arguments),
          .verify = !arguments.no_verify,
          .format = parsed("--format", arguments.format, parse_format),
          .rewrites = rewrite_options(arguments),
          .integer_io = arguments.integer_io,
          .encodings = arguments.encodings.empty() ? std::nullopt : std::optional(load_encodings(arguments.encodings)),
          .refining = refine_options(arguments),
          .steps = steps_of(arguments)};
}

Goal parse_goal(Goal::Kind kind, const std::string& text) {
  const std::size_t equals = text.rfind('=');
  Goal goal{kind, 0, equals == std::string::npos ? "" : text.substr(0, equals)};
  const std::string_view number = std::string_view(text).substr(equals + 1);
  const auto [end, error] = std::from_chars(number.begin(), number.end(), goal.value);
  if (error != std::errc() || end != number.end())
    fail("--{} is '{}'; give a number, or an output and a number as in logits=0.99", to_string(kind), text);
  return goal;
}

std::vector<Goal> goals_of(const Arguments& arguments) {
  using enum Goal::Kind;
  std::vector<Goal> goals;
  for (const std::string& text : arguments.min_sqnr) goals.push_back(parse_goal(min_sqnr, text));
  for (const std::string& text : arguments.min_cosine) goals.push_back(parse_goal(min_cosine, text));
  for (const auto& [kind, value] :
       {std::pair{min_agreement, arguments.min_agreement}, std::pair{max_drop, arguments.max_drop},
        std::pair{min_score, arguments.min_score}}) {
    if (value) goals.push_back({kind, *value});
  }
  return goals;
}

ModelMetric metric_of(const std::string& command) { return command.empty() ? ModelMetric{} : command_metric(command); }

}  // namespace

Target target_of(const Arguments& arguments) {
  const Target target = arguments.target.empty() ? load_target() : load_target(arguments.target);
  schedule(target.rewrites, rewrite_options(arguments));
  return target;
}

RewriteOptions rewrite_options(const Arguments& arguments) {
  return {arguments.enable, arguments.disable, {}, arguments.approximate, arguments.opset};
}

RuntimeOptions runtime_options(const Arguments& arguments) {
  RuntimeOptions options{.library = arguments.runtime,
                         .custom_ops = {arguments.custom_ops.begin(), arguments.custom_ops.end()}};
  if (!arguments.provider.empty()) options.provider = arguments.provider;
  return options;
}

ImageOptions image_options(const Arguments& arguments) {
  return {.resize = parsed("--resize", arguments.resize, parse_image_size),
          .crop = parsed("--crop", arguments.crop, parse_image_size),
          .mean = arguments.mean,
          .std = arguments.std,
          .pixel_range = arguments.pixel_range,
          .channel_order =
              parsed("--channel-order", arguments.channel_order, parse_channel_order).value_or(ChannelOrder::rgb),
          .layout = parsed("--layout", arguments.layout, parse_image_layout),
          .labels = arguments.labels};
}

FixedShapes fixed_shapes(const Arguments& arguments) {
  return within("--fix-shape", [&] {
    FixedShapes shapes;
    for (const std::string& text : arguments.fixed_shapes) {
      if (!shapes.insert(parse_fixed_shape(text)).second) fail("'{}' fixes a name a second time; keep one", text);
    }
    return shapes;
  });
}

std::optional<Calibrator> calibrator_of(const Arguments& arguments) {
  return parsed("--calibrator", arguments.calibrator, parse_calibrator);
}

QuantizeOptions quantize_options(const Arguments& arguments) {
  QuantizeOptions options = recipe_of(arguments);
  if (!arguments.config.empty()) options.mapping = load_mapping(arguments.config);
  return options;
}

OptimizeOptions optimize_options(const Arguments& arguments) {
  return {target_of(arguments), rewrite_options(arguments), arguments.stop_after,
          parsed("--format", arguments.format, parse_format), arguments.integer_io};
}

CompareOptions compare_options(const Arguments& arguments) {
  CompareOptions options{.matching = {.strict = arguments.strict},
                         .logging = {arguments.log_inputs, !arguments.save_tensors.empty()},
                         .target = target_of(arguments),
                         .diagnose = !arguments.no_diagnosis,
                         .profile = !arguments.report.empty()};
  for (const std::string& list : arguments.related) {
    const std::vector<std::string> ops = split(list, ',');
    options.matching.related.emplace_back(ops.begin(), ops.end());
  }
  options.matching.unmatchable.insert(arguments.unmatchable.begin(), arguments.unmatchable.end());
  return options;
}

ShadowOptions shadow_options(const Arguments& arguments) {
  return {load_multi_mapping(arguments.config), target_of(arguments), rewrite_options(arguments),
          !arguments.save_tensors.empty()};
}

TuneOptions tune_options(const Arguments& arguments) {
  constexpr std::size_t points_to_show = 6;
  TuneOptions options{.min_speedup = arguments.min_speedup,
                      .metric = metric_of(arguments.metric_command),
                      .final_metric = metric_of(arguments.final_command),
                      .sensitivity_metric = metric_of(arguments.sensitivity_command),
                      .candidates = arguments.candidates,
                      .mapping = arguments.config.empty() ? MultiMapping{} : load_multi_mapping(arguments.config),
                      .all_candidates = arguments.all_candidates,
                      .converts = arguments.converts,
                      .count_converts = arguments.count_converts,
                      .time_limit = arguments.time_limit,
                      .max_trials = arguments.max_trials,
                      .checkpoint = checkpoint_of(arguments),
                      .clean_start = arguments.clean_start,
                      .keep_plans = !arguments.save_frontier.empty()};
  options.goals = goals_of(arguments);
  options.minimize = parsed("--minimize", arguments.minimize, parse_aim);
  if (const auto search = parsed("--search", arguments.search, parse_search)) options.search = *search;
  options.max_bytes = parsed("--max-size", arguments.max_size, parse_byte_size);
  options.points =
      arguments.points.value_or(options.keep_plans || !arguments.report.empty() ? points_to_show : options.points);
  options.recipe = recipe_of(arguments);
  return options;
}

Path checkpoint_of(const Arguments& arguments) {
  if (!arguments.checkpoint.empty()) return arguments.checkpoint;
  std::error_code ignored;
  return std::filesystem::is_other(arguments.output, ignored) ? Path() : Path(arguments.output + ".checkpoint");
}

}  // namespace bitwright::cli
