#include "commands.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>

#include "bitwright/bitwright.h"
#include "bitwright/core/error.h"
#include "bitwright/core/file_formats.h"
#include "bitwright/core/text.h"
#include "options.h"

namespace bitwright::cli {
namespace {

template <class Work>
auto within_file(const std::string& path, const Work& work) {
  return within(fmt::format("'{}'", path), work);
}

/// Throws `Error` for one that is named for another format.
std::vector<Path> outputs_of(const Arguments& arguments) {
  using enum FileFormat;
  const bool writes_statistics = arguments.command == "calibrate" || arguments.command == "merge";
  std::vector<Path> outputs;
  for (const auto& [file, format] : {std::pair{arguments.output, writes_statistics ? json : onnx},
                                     {arguments.save_plan, json},
                                     {arguments.save_encodings, json},
                                     {arguments.report, html},
                                     {arguments.save_config, yaml},
                                     {arguments.save_tensors, npz},
                                     {arguments.json == "-" ? "" : arguments.json, json}}) {
    if (!file.empty()) require_name_for(format, outputs.emplace_back(file));
  }
  if (arguments.external_data && !arguments.output.empty())
    outputs.emplace_back(destination(arguments.output).string() + ".data");
  if (arguments.command == "tune" && !checkpoint_of(arguments).empty()) outputs.push_back(checkpoint_of(arguments));
  return outputs;
}

class Command {
 public:
  Command(const Arguments& arguments, Monitor& monitor)
      : arguments_(arguments), monitor_(monitor), outputs_(outputs_of(arguments)) {
    protect({arguments.model, arguments.stats, arguments.config, arguments.target, arguments.runtime,
             arguments.encodings, arguments.plan, arguments.other});
    protect({arguments.shards.begin(), arguments.shards.end()});
    protect({arguments.custom_ops.begin(), arguments.custom_ops.end()});
  }

  void quantize() {
    const QuantizeOptions options = quantize_options(arguments_);
    const Model source = model();
    if (!arguments_.config.empty()) check_config(source, {options.mapping}, options.target);
    const auto data = samples(arguments_.data, source);
    const auto eval_data = samples(arguments_.eval_data, source);
    const auto stats = statistics(source);
    const CalibrationData evidence{data.get(), eval_data.get(), stats ? &*stats : nullptr};
    finish_quantized(bitwright::quantize(source, evidence, options, context()), source, evidence, options);
  }

  void tune() {
    const auto start = std::chrono::steady_clock::now();
    TuneOptions options = tune_options(arguments_);
    const Path folder = arguments_.save_frontier;
    if (std::error_code ignored; !folder.empty() && !std::filesystem::is_directory(folder, ignored))
      check_outputs({folder.has_filename() ? folder : folder.parent_path()});
    const Model source = model();
    check_config(source, options.mapping.slots(), options.recipe.target);
    const auto data = samples(arguments_.data, source);
    const auto eval_data = samples(arguments_.eval_data, source);
    const Context running = context();
    const double spent = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (options.time_limit > 0) options.time_limit = std::max(options.time_limit.value_or(0) - spent, 1e-3);
    const TuneResult result = bitwright::tune(source, *data, eval_data.get(), options, running);
    if (!folder.empty()) stage_frontier(result, folder);
    finish_quantized(result, source, {data.get(), eval_data.get()}, options.recipe);
    met_goal_ = result.goal_met;
    std::error_code ignored;
    if (arguments_.checkpoint.empty() && result.stopped_by.empty())
      std::filesystem::remove(options.checkpoint, ignored);
  }

  void compare() {
    const CompareOptions options = compare_options(arguments_);
    const Model first = model();
    const Model second = load_model(arguments_.other, monitor_);
    protect(second.source.files);
    finish_numeric(bitwright::compare(first, second, samples(arguments_.data, first).get(), options, context()));
  }

  void shadow() {
    const ShadowOptions options = shadow_options(arguments_);
    const Model source = model();
    check_config(source, options.mapping.slots(), options.target);
    const auto data = samples(arguments_.data, source);
    const auto eval_data = samples(arguments_.eval_data, source);
    const auto stats = statistics(source);
    const ShadowResult result =
        bitwright::shadow(source, {data.get(), eval_data.get(), stats ? &*stats : nullptr}, options, context());
    if (!arguments_.save_config.empty()) stage_config(result.winners);
    finish_numeric(result);
  }

  void calibrate() {
    const bool moving_average = calibrator_of(arguments_) == Calibrator::moving_average;
    const Model source = model();
    finish(
        bitwright::calibrate(source, *samples(arguments_.data, source), {.moving_average = moving_average}, context()));
  }

  void merge() {
    finish(merge_statistics(std::vector<Path>(arguments_.shards.begin(), arguments_.shards.end()), monitor_));
  }
  void inspect() { finish(bitwright::inspect(model(), target_of(arguments_), context())); }
  void demo() { finish(bitwright::demo(context())); }

  void optimize() {
    const OptimizeOptions options = optimize_options(arguments_);
    const Model source = model();
    const OptimizeResult result =
        bitwright::optimize(source, options, samples(arguments_.data, source).get(), context());
    finish(result, arguments_.explain ? to_text(result.log) + "\n" : "");
  }

  void list_rewrites() { finish(bitwright::list_rewrites(target_of(arguments_), rewrite_options(arguments_))); }
  void import_plan() { finish(bitwright::import_plan(model(), monitor_)); }

  void lower() {
    const PortablePlan plan = load_plan(arguments_.plan);
    const Model source = model();
    finish(LowerResult{within_file(arguments_.plan, [&] { return lower_model(source, plan, context()); }), plan});
  }

  void check() {
    const Target rules = target_of(arguments_);
    const CheckResult result = bitwright::check(model(), rules, context());
    finish(result);
    met_goal_ = result.violations.empty();
  }

  Outcome outcome() const { return {printed_, met_goal_}; }

 private:
  /// Refuses, before any work, an output that cannot be written or would replace one of `inputs`.
  void protect(const std::vector<Path>& inputs) {
    check_outputs(outputs_, inputs);
    files_.protect(inputs);
  }

  Context context() const { return {Runtime(runtime_options(arguments_)), arguments_.threads, monitor_}; }

  Model model() {
    Model loaded = load_model(arguments_.model, monitor_);
    protect(loaded.source.files);
    const FixedShapes shapes = fixed_shapes(arguments_);
    return within("--fix-shape", [&] { return fix_shapes(std::move(loaded), shapes); });
  }

  /// Before the samples are read, and so that the message names the file.
  void check_config(const Model& source, const std::vector<Mapping>& mappings, const Target& target) const {
    for (const Mapping& mapping : mappings)
      within_file(arguments_.config, [&] { check_rules(source, mapping, target); });
  }

  std::optional<Statistics> statistics(const Model& source) const {
    if (arguments_.stats.empty()) return std::nullopt;
    Statistics loaded = load_statistics(arguments_.stats);
    within_file(arguments_.stats, [&] { loaded.require_of(source); });
    return loaded;
  }

  std::unique_ptr<Dataset> samples(const std::string& path, const Model& source) {
    if (path.empty()) return nullptr;
    auto dataset = open_dataset(path, source,
                                {arguments_.batch_size, image_options(arguments_), arguments_.sample_rate}, monitor_);
    protect(dataset->files());
    return dataset;
  }

  void stage_frontier(const TuneResult& result, const Path& folder) {
    if (std::error_code error; !std::filesystem::create_directory(folder, error) && error)
      fail("cannot make the folder '{}': {}; choose another", folder.string(), error.message());
    for (std::size_t number = 1; const FrontierPoint& point : result.frontier) {
      files_.add(folder / fmt::format("{}.yaml", number), {to_string(point.config)});
      if (point.plan) files_.add(folder / fmt::format("{}.plan", number), {serialize(*point.plan)});
      ++number;
    }
  }

  void stage_config(const Mapping& config) {
    files_.add(arguments_.save_config, {config_file_text(to_string(config), arguments_.save_config)});
  }

  void finish_quantized(const auto& result, const Model& source, const CalibrationData& evidence,
                        const QuantizeOptions& options) {
    if (!arguments_.save_config.empty()) stage_config(result.config);
    if (arguments_.report.empty()) return finish(result);
    const CompareResult explanation = explain(source, result, evidence, options, context());
    files_.add(arguments_.report, {to_html(result, explanation)});
    finish(result, to_text(explanation, false) + "\n");
  }

  void finish_numeric(const auto& result) {
    if (!arguments_.report.empty()) files_.add(arguments_.report, {to_html(result)});
    if (!arguments_.save_tensors.empty()) files_.add(arguments_.save_tensors, {npz_of(kept_tensors(result))});
    finish(result);
  }

  template <class Result>
  void stage_products(const Result& result) {
    if constexpr (std::is_same_v<Result, Statistics>) files_.add(arguments_.output, {serialize(result)});
    if constexpr (requires { result.model; }) {
      if (!arguments_.output.empty()) stage_model(files_, result.model, arguments_.output, {arguments_.external_data});
    }
    if constexpr (requires { result.plan; }) {
      if (!arguments_.save_plan.empty()) files_.add(arguments_.save_plan, {serialize(result.plan)});
    }
    if constexpr (requires { result.encodings; }) {
      if (!arguments_.save_encodings.empty()) files_.add(arguments_.save_encodings, {serialize(result.encodings)});
    }
  }

  /// Writes all files together.
  void finish(const auto& result, const std::string& preface = {}) {
    stage_products(result);
    const bool prints_json = arguments_.json == "-";
    if (!arguments_.json.empty() && !prints_json) files_.add(arguments_.json, {to_json(result)});
    files_.commit();
    printed_ = prints_json ? to_json(result) : preface + to_text(result);
    std::vector written{arguments_.output, arguments_.save_config, arguments_.report};
    std::erase(written, "");
    if (!prints_json && !written.empty())
      printed_ += fmt::format("\nWrote {}\n", printable(fmt::format("{}", fmt::join(written, " and "))));
  }

  const Arguments& arguments_;
  Monitor& monitor_;
  std::vector<Path> outputs_;
  StagedFiles files_;
  std::string printed_;
  bool met_goal_ = true;
};

}  // namespace

Outcome run_command(const Arguments& arguments, Monitor& monitor) {
  const std::map<std::string, void (Command::*)()> commands{
      {"quantize", &Command::quantize},  {"calibrate", &Command::calibrate}, {"merge", &Command::merge},
      {"inspect", &Command::inspect},    {"optimize", &Command::optimize},   {"rewrites", &Command::list_rewrites},
      {"import", &Command::import_plan}, {"lower", &Command::lower},         {"check", &Command::check},
      {"demo", &Command::demo},          {"compare", &Command::compare},     {"shadow", &Command::shadow},
      {"tune", &Command::tune}};
  Command command(arguments, monitor);
  (command.*commands.at(arguments.command))();
  return command.outcome();
}

}  // namespace bitwright::cli
