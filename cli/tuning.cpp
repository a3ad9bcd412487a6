#include "tuning.h"

#include <charconv>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"

namespace bitwright::cli {
namespace {

Goal parse_goal(Goal::Kind kind, const std::string& text) {
  const std::size_t equals = text.rfind('=');
  Goal goal{kind, 0, equals == std::string::npos ? "" : text.substr(0, equals)};
  const std::string_view number = std::string_view(text).substr(equals + 1);
  const auto [end, error] = std::from_chars(number.begin(), number.end(), goal.value);
  if (error != std::errc() || end != number.end())
    fail("--{} is '{}'; give a number, or an output and a number as in logits=0.99", to_string(kind), text);
  return goal;
}

ModelMetric metric_of(const std::string& command) { return command.empty() ? ModelMetric{} : command_metric(command); }

}  // namespace

Path checkpoint_of(const Arguments& arguments) {
  if (!arguments.checkpoint.empty()) return arguments.checkpoint;
  std::error_code ignored;
  return std::filesystem::is_other(arguments.output, ignored) ? Path() : Path(arguments.output + ".checkpoint");
}

TuneOptions tune_options(const Arguments& arguments) {
  using enum Goal::Kind;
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
  for (const std::string& text : arguments.min_sqnr) options.goals.push_back(parse_goal(min_sqnr, text));
  for (const std::string& text : arguments.min_cosine) options.goals.push_back(parse_goal(min_cosine, text));
  for (const auto& [kind, value] :
       {std::pair{min_agreement, arguments.min_agreement}, std::pair{max_drop, arguments.max_drop},
        std::pair{min_score, arguments.min_score}}) {
    if (value) options.goals.push_back({kind, *value});
  }
  if (!arguments.minimize.empty())
    options.minimize = within("--minimize", [&] { return parse_aim(arguments.minimize); });
  if (!arguments.search.empty()) options.search = within("--search", [&] { return parse_search(arguments.search); });
  if (!arguments.max_size.empty())
    options.max_bytes = within("--max-size", [&] { return parse_byte_size(arguments.max_size); });
  options.points =
      arguments.points.value_or(options.keep_plans || !arguments.report.empty() ? points_to_show : options.points);
  return options;
}

}  // namespace bitwright::cli
