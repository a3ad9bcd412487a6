#include "commands.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <iostream>

#include "bitwright/bitwright.h"
#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "tuning.h"

namespace bitwright::cli {
namespace {

template <class Parse>
auto parsed(const std::string& option, const std::string& text, const Parse& parse) {
  return text.empty() ? std::nullopt : std::optional(within(option, [&] { return parse(text); }));
}

class Command {
 public:
  Command(const Arguments& arguments, Monitor& monitor) : arguments_(arguments), monitor_(monitor) {
    if (!arguments.output.empty()) outputs_.emplace_back(arguments.output);
    if (arguments.external_data) outputs_.emplace_back(arguments.output + ".data");
    for (const std::string& file : {arguments.save_plan, arguments.save_encodings, arguments.report,
                                    arguments.save_config, arguments.save_tensors}) {
      if (!file.empty()) outputs_.emplace_back(file);
    }
    if (arguments.command == "tune" && !checkpoint_of(arguments).empty()) outputs_.push_back(checkpoint_of(arguments));
    if (!arguments.json.empty() && arguments.json != "-") outputs_.emplace_back(arguments.json);
    protect({arguments.model, arguments.stats, arguments.config, arguments.target, arguments.runtime,
             arguments.encodings, arguments.plan, arguments.other});
    protect({arguments.shards.begin(), arguments.shards.end()});
    protect({arguments.custom_ops.begin(), arguments.custom_ops.end()});
  }

  void quantize() {
    QuantizeOptions options = recipe();
    if (!arguments_.config.empty()) options.mapping = load_mapping(arguments_.config);
    const Model source = model();
    if (!arguments_.config.empty())
      within(fmt::format("'{}'", arguments_.config), [&] { check_rules(source, options.mapping, options.target); });
    const auto data = samples(arguments_.data, source);
    const auto eval_data = samples(arguments_.eval_data, source);
    const auto stats = statistics(source);
    const Evidence evidence{data.get(), eval_data.get(), stats ? &*stats : nullptr};
    finish_made(bitwright::quantize(source, evidence, options, context()), source, evidence, options);
  }

  void tune() {
    const auto start = std::chrono::steady_clock::now();
    TuneOptions options = tune_options(arguments_);
    options.recipe = recipe();
    const Path folder = arguments_.save_frontier;
    if (std::error_code ignored; !folder.empty() && !std::filesystem::is_directory(folder, ignored))
      check_outputs({folder.has_filename() ? folder : folder.parent_path()});
    const Model source = model();
    for (const Mapping& slot : options.mapping.slots())
      within(fmt::format("'{}'", arguments_.config), [&] { check_rules(source, slot, options.recipe.target); });
    const auto data = samples(arguments_.data, source);
    const auto eval_data = samples(arguments_.eval_data, source);
    const Context running = context();
    const double spent = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (options.time_limit > 0) options.time_limit = std::max(options.time_limit.value_or(0) - spent, 1e-3);
    const TuneResult result = bitwright::tune(source, *data, eval_data.get(), options, running);
    if (!folder.empty()) stage_frontier(result, folder);
    finish_made(result, source, {data.get(), eval_data.get()}, options.recipe);
    met_goal_ = result.goal_met;
    std::error_code ignored;
    if (arguments_.checkpoint.empty() && result.stopped_by.empty())
      std::filesystem::remove(options.checkpoint, ignored);
  }

  void compare() {
    CompareOptions options{.matching = {.strict = arguments_.strict},
                           .logging = {arguments_.log_inputs, !arguments_.save_tensors.empty()},
                           .target = target(),
                           .diagnose = !arguments_.no_diagnosis,
                           .profile = !arguments_.report.empty()};
    for (const std::string& list : arguments_.related) {
      const std::vector<std::string> ops = split(list, ',');
      options.matching.related.emplace_back(ops.begin(), ops.end());
    }
    options.matching.unmatchable.insert(arguments_.unmatchable.begin(), arguments_.unmatchable.end());
    const Model first = model();
    const Model second = load_model(arguments_.other, monitor_);
    protect(second.source.files);
    finish_numeric(bitwright::compare(first, second, samples(arguments_.data, first).get(), options, context()));
  }

  void shadow() {
    const ShadowOptions options{load_multi_mapping(arguments_.config), target(), rewrites(),
                                !arguments_.save_tensors.empty()};
    const Model source = model();
    for (const Mapping& slot : options.mapping.slots())
      within(fmt::format("'{}'", arguments_.config), [&] { check_rules(source, slot, options.target); });
    const auto data = samples(arguments_.data, source);
    const auto eval_data = samples(arguments_.eval_data, source);
    const auto stats = statistics(source);
    const ShadowResult result =
        bitwright::shadow(source, {data.get(), eval_data.get(), stats ? &*stats : nullptr}, options, context());
    if (!arguments_.save_config.empty()) files_.add(arguments_.save_config, {to_string(result.winners)});
    finish_numeric(result);
  }

  void calibrate() {
    const bool moving_average =
        parsed("--calibrator", arguments_.calibrator, parse_calibrator) == Calibrator::moving_average;
    const Model source = model();
    finish(
        bitwright::calibrate(source, *samples(arguments_.data, source), {.moving_average = moving_average}, context()));
  }

  void merge() {
    finish(merge_statistics(std::vector<Path>(arguments_.shards.begin(), arguments_.shards.end()), monitor_));
  }
  void inspect() { finish(bitwright::inspect(model(), target(), context())); }
  void demo() { finish(bitwright::demo(context())); }

  void optimize() {
    const OptimizeOptions options{target(), rewrites(), arguments_.stop_after,
                                  parsed("--format", arguments_.format, parse_format), arguments_.integer_io};
    const Model source = model();
    const OptimizeResult result =
        bitwright::optimize(source, options, samples(arguments_.data, source).get(), context());
    finish(result, arguments_.explain ? to_text(result.log) + "\n" : "");
  }

  void list_rewrites() { finish(bitwright::list_rewrites(target(), rewrites())); }
  void import_plan() { finish(bitwright::import_plan(model(), monitor_)); }

  void lower() {
    const PortablePlan plan = load_plan(arguments_.plan);
    const Model source = model();
    finish(LowerResult{
        within(fmt::format("'{}'", arguments_.plan), [&] { return lower_model(source, plan, context()); }), plan});
  }

  void check() {
    const Target rules = target();
    const CheckResult result = bitwright::check(model(), rules, context());
    finish(result);
    met_goal_ = result.violations.empty();
  }

  bool met_goal() const { return met_goal_; }

 private:
  /// Refuses, before any work, an output that cannot be written or would replace one of `inputs`.
  void protect(const std::vector<Path>& inputs) const { check_outputs(outputs_, inputs); }

  Context context() const {
    RuntimeOptions options{.library = arguments_.runtime,
                           .custom_ops = {arguments_.custom_ops.begin(), arguments_.custom_ops.end()}};
    if (!arguments_.provider.empty()) options.provider = arguments_.provider;
    return {Runtime(options), arguments_.threads, monitor_};
  }

  /// All but the mapping.
  QuantizeOptions recipe() const {
    return {
        .precision = parsed("--precision", arguments_.precision, parse_precision),
        .calibrator = parsed("--calibrator", arguments_.calibrator, parse_calibrator),
        .target = target(),
        .verify = !arguments_.no_verify,
        .format = parsed("--format", arguments_.format, parse_format),
        .rewrites = rewrites(),
        .integer_io = arguments_.integer_io,
        .encodings = arguments_.encodings.empty() ? std::nullopt : std::optional(load_encodings(arguments_.encodings)),
        .refining = refining(),
        .steps = steps()};
  }

  RewriteOptions rewrites() const {
    return {arguments_.enable, arguments_.disable, {}, arguments_.approximate, arguments_.opset};
  }

  RefineOptions refining() const {
    RefineOptions options{parsed("--effort", arguments_.effort, parse_effort).value_or(Effort::normal)};
    if (arguments_.memory_budget_mb) options.memory_budget = *arguments_.memory_budget_mb << 20U;
    return options;
  }

  std::map<Step, bool> steps() const {
    std::map<Step, bool> all;
    for (const std::string& name : arguments_.with) all[within("--with", [&] { return parse_step(name); })] = true;
    for (const std::string& name : arguments_.without) {
      if (all.try_emplace(within("--without", [&] { return parse_step(name); }), false).first->second)
        fail("'{}' is named by both --with and --without; keep one", name);
    }
    return all;
  }

  Target target() const {
    const Target loaded = arguments_.target.empty() ? load_target() : load_target(arguments_.target);
    // Before a large model is read.
    schedule(loaded.rewrites, rewrites());
    return loaded;
  }

  Model model() const {
    Model loaded = load_model(arguments_.model, monitor_);
    protect(loaded.source.files);
    return within("--fix-shape", [&] {
      FixedShapes shapes;
      for (const std::string& text : arguments_.fixed_shapes) {
        if (!shapes.insert(parse_fixed_shape(text)).second) fail("'{}' fixes a name a second time; keep one", text);
      }
      return fix_shapes(std::move(loaded), shapes);
    });
  }

  std::optional<Statistics> statistics(const Model& source) const {
    if (arguments_.stats.empty()) return std::nullopt;
    Statistics loaded = load_statistics(arguments_.stats);
    within(fmt::format("'{}'", arguments_.stats), [&] { loaded.require_of(source); });
    return loaded;
  }

  std::unique_ptr<Dataset> samples(const std::string& path, const Model& source) const {
    if (path.empty()) return nullptr;
    const ImageOptions images{
        .resize = parsed("--resize", arguments_.resize, parse_image_size),
        .crop = parsed("--crop", arguments_.crop, parse_image_size),
        .mean = arguments_.mean,
        .std = arguments_.std,
        .pixel_range = arguments_.pixel_range,
        .channel_order =
            parsed("--channel-order", arguments_.channel_order, parse_channel_order).value_or(ChannelOrder::rgb),
        .layout = parsed("--layout", arguments_.layout, parse_image_layout),
        .labels = arguments_.labels};
    auto dataset = open_dataset(path, source, {arguments_.batch_size, images}, monitor_);
    protect(dataset->files());
    return dataset;
  }

  void stage_frontier(const TuneResult& result, const Path& folder) {
    if (std::error_code error; !std::filesystem::create_directory(folder, error) && error)
      fail("cannot make the folder '{}': {}; choose another", folder.string(), error.message());
    for (std::size_t number = 1; const FrontierPoint& point : result.frontier) {
      const Path config = folder / fmt::format("{}.yaml", number);
      const Path plan = folder / fmt::format("{}.plan", number++);
      check_outputs({config, plan}, {arguments_.config, arguments_.target, arguments_.model});
      files_.add(config, {to_string(point.config)});
      if (point.plan) files_.add(plan, {serialize(*point.plan)});
    }
  }

  void finish_made(const auto& result, const Model& source, const Evidence& evidence, const QuantizeOptions& options) {
    if (!arguments_.save_config.empty()) files_.add(arguments_.save_config, {to_string(result.config)});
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
  void finish(const Result& result, const std::string& preface = {}) {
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
    const bool prints_json = arguments_.json == "-";
    if (!arguments_.json.empty() && !prints_json) files_.add(arguments_.json, {to_json(result)});
    files_.commit();
    std::cout << (prints_json ? to_json(result) : preface + to_text(result));
    std::vector written{arguments_.output, arguments_.save_config, arguments_.report};
    std::erase(written, "");
    if (!prints_json && !written.empty())
      std::cout << fmt::format("\nWrote {}\n", printable(fmt::format("{}", fmt::join(written, " and "))));
  }

  const Arguments& arguments_;
  Monitor& monitor_;
  std::vector<Path> outputs_;
  StagedFiles files_;
  bool met_goal_ = true;
};

}  // namespace

bool run_command(const Arguments& arguments, Monitor& monitor) {
  const std::map<std::string, void (Command::*)()> commands{
      {"quantize", &Command::quantize},  {"calibrate", &Command::calibrate}, {"merge", &Command::merge},
      {"inspect", &Command::inspect},    {"optimize", &Command::optimize},   {"rewrites", &Command::list_rewrites},
      {"import", &Command::import_plan}, {"lower", &Command::lower},         {"check", &Command::check},
      {"demo", &Command::demo},          {"compare", &Command::compare},     {"shadow", &Command::shadow},
      {"tune", &Command::tune}};
  Command command(arguments, monitor);
  (command.*commands.at(arguments.command))();
  return command.met_goal();
}

}  // namespace bitwright::cli
