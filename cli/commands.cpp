#include "commands.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>

#include "bitwright/bitwright.h"
#include "bitwright/core/error.h"
#include "bitwright/core/file_formats.h"
#include "bitwright/core/text.h"

namespace bitwright::cli {
namespace {

template <class Work>
auto within_file(const std::string& path, const Work& work) {
  return within(fmt::format("'{}'", path), work);
}

/// Returns the checkpoint that is named, or else one beside the output. There is none beside a device or a pipe.
Path checkpoint_of(const Arguments& arguments) {
  if (!arguments.tuning.checkpoint.empty()) return arguments.tuning.checkpoint;
  std::error_code ignored;
  const std::string& output = arguments.files.output;
  return std::filesystem::is_other(output, ignored)
             ? Path()
             : Path(output.substr(0, output.find_last_not_of('/') + 1) + ".checkpoint");
}

bool writes_folder(const Arguments& arguments) {
  std::error_code ignored;
  return (arguments.command == "quantize" || arguments.command == "tune") &&
         std::filesystem::is_directory(arguments.files.model, ignored);
}

/// Throws `Error` for an output that is named for another format.
std::vector<Path> outputs_of(const Arguments& arguments) {
  using enum FileFormat;
  const FileNames& files = arguments.files;
  const bool writes_statistics = arguments.command == "calibrate" || arguments.command == "merge";
  std::vector<Path> outputs;
  for (const auto& [file, format] : {std::pair{writes_folder(arguments) ? "" : files.output,
                                               writes_statistics ? json : model_format_of(files.output)},
                                     {files.save_plan, json},
                                     {files.save_encodings, json},
                                     {files.report, html},
                                     {files.save_config, yaml},
                                     {files.save_cure, yaml},
                                     {files.save_tensors, npz},
                                     {files.json == "-" ? "" : files.json, json}}) {
    if (!file.empty()) require_name_for(format, outputs.emplace_back(file));
  }
  if (writes_folder(arguments)) check_output_folder(files.output, files.model);
  if (arguments.external_data && !files.output.empty() && !writes_folder(arguments))
    outputs.emplace_back(destination(files.output).string() + ".data");
  if (arguments.command == "tune" && !checkpoint_of(arguments).empty()) outputs.push_back(checkpoint_of(arguments));
  return outputs;
}

/// Returns the target that is named, or else the one that the formats of the files call for.
Target target_of(const Arguments& arguments) {
  const FileNames& files = arguments.files;
  const Path judged = !files.output.empty() ? files.output : !files.other.empty() ? files.other : files.model;
  const FileFormat format = writes_folder(arguments) ? FileFormat::onnx : model_format_of(judged);
  if (files.target.empty())
    return load_target(format == FileFormat::onnx     ? default_target
                       : format == FileFormat::tflite ? litert_backend
                                                      : micro_backend);
  Target target = load_target(files.target);
  if (files.output.empty() || arguments.command == "calibrate") return target;
  if (format != FileFormat::onnx && !target.writes_tflite())
    fail("'{}' is named for TFLite, and {} takes ONNX; name it '{}', or give --target litert, tflite-micro or ethos-u",
         files.output, target.name, Path(judged).replace_extension(".onnx").string());
  return target;
}

class Command {
 public:
  Command(Arguments arguments, Monitor& monitor)
      : arguments_(std::move(arguments)), monitor_(monitor), outputs_(outputs_of(arguments_)) {
    protect({files_.model, files_.stats, files_.config, files_.target, arguments_.runtime.library, files_.encodings,
             files_.plan, files_.other, arguments_.runtime.provider_library});
    protect(files_.shards);
    protect(arguments_.runtime.custom_ops);
    QuantizeOptions& options = arguments_.quantizing;
    options.target = target_of(arguments_);
    if (!files_.encodings.empty()) options.encodings = load_encodings(files_.encodings);
    // This checks the names of the rewrites before a large model is read.
    schedule(options.target.rewrites, options.rewrites);
    arguments_.comparing.logging.keep_tensors = !files_.save_tensors.empty();
    arguments_.comparing.profile = !files_.report.empty();
  }

  void quantize() {
    QuantizeOptions options = arguments_.quantizing;
    if (!files_.config.empty()) options.mapping = load_mapping(files_.config);
    const Model source = model();
    if (is_language_job(folder_, text_path()))
      return finish_language(bitwright::quantize(folder_, text_data(), options, context()));
    if (!files_.config.empty()) check_config(source, {options.mapping}, options.target);
    const auto data = samples(files_.data, source);
    const auto eval_data = samples(files_.eval_data, source);
    const auto stats = statistics(source);
    const CalibrationData given{data.get(), eval_data.get(), stats ? &*stats : nullptr};
    reserve_for_diagnosis();
    QuantizeResult result = bitwright::quantize(source, given, options, context());
    finish_quantized(result, source, given, options);
  }

  void tune() {
    const auto start = std::chrono::steady_clock::now();
    const Path folder = files_.save_frontier;
    TuneOptions options = arguments_.for_tune(!folder.empty() || !files_.report.empty());
    if (!files_.config.empty()) options.mapping = load_multi_mapping(files_.config);
    options.keep_plans = !folder.empty();
    if (std::error_code ignored; !folder.empty() && !std::filesystem::is_directory(folder, ignored))
      check_outputs({folder.has_filename() ? folder : folder.parent_path()});
    const Model source = model();
    if (is_language_job(folder_, text_path())) {
      const TuneResult result = bitwright::tune(folder_, text_data(), options, context());
      met_goal_ = result.goal_met;
      return finish_language(result);
    }
    options.checkpoint = checkpoint_of(arguments_);
    check_config(source, options.mapping.slots(), options.recipe.target);
    const auto data = samples(files_.data, source);
    const auto eval_data = samples(files_.eval_data, source);
    const Context running = context();
    const double spent = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (options.time_limit > 0) options.time_limit = std::max(options.time_limit.value_or(0) - spent, 1e-3);
    reserve_for_diagnosis();
    TuneResult result = bitwright::tune(source, *data, eval_data.get(), options, running);
    if (!folder.empty()) stage_frontier(result, folder);
    finish_quantized(result, source, {data.get(), eval_data.get()}, options.recipe);
    met_goal_ = result.goal_met;
    std::error_code ignored;
    if (arguments_.tuning.checkpoint.empty() && result.stopped_by.empty())
      std::filesystem::remove(options.checkpoint, ignored);
  }

  void compare() {
    const CompareOptions options = arguments_.for_compare();
    const Model first = model();
    const ModelFolder second = load_folder(files_.other, monitor_);
    protect(second.sources());
    // A TFLite file has a fixed batch, which for a twin with a free one decides how samples are read.
    if (const auto& inputs = second.main().inputs(); second.main().source.is_tflite() && !inputs.empty() &&
                                                     !arguments_.reading.batch_size && !first.inputs().empty() &&
                                                     !first.inputs()[0].type.fixed_shape())
      arguments_.reading.batch_size = extent_of(second.main(), inputs[0].value, 0);
    CompareResult result =
        is_language_job(folder_, text_path())
            ? bitwright::compare(folder_, second, text_data(), options, context())
            : bitwright::compare(first, second.main(), samples(files_.data, first).get(), options, context());
    offer_cure(result.diagnosis);
    finish_numeric(result);
  }

  void shadow() {
    ShadowOptions options = arguments_.for_shadow();
    options.mapping = load_multi_mapping(files_.config);
    const Model source = model();
    check_config(source, options.mapping.slots(), options.target);
    const auto data = samples(files_.data, source);
    const auto eval_data = samples(files_.eval_data, source);
    const auto stats = statistics(source);
    const ShadowResult result =
        bitwright::shadow(source, {data.get(), eval_data.get(), stats ? &*stats : nullptr}, options, context());
    if (!files_.save_config.empty()) stage_config(result.winners);
    finish_numeric(result);
  }

  void calibrate() {
    const Model source = model();
    finish(bitwright::calibrate(source, *samples(files_.data, source), arguments_.for_calibrate(), context()));
  }

  void merge() { finish(merge_statistics(files_.shards, monitor_)); }
  void inspect() { finish(bitwright::inspect(model(), target(), context())); }
  void demo() { finish(bitwright::demo(context())); }

  void optimize() {
    const OptimizeOptions options = arguments_.for_optimize();
    const Model source = model();
    const OptimizeResult result = bitwright::optimize(source, options, samples(files_.data, source).get(), context());
    finish(result, arguments_.explain ? to_text(result.log) + "\n" : "");
  }

  void list_rewrites() { finish(bitwright::list_rewrites(target(), arguments_.quantizing.rewrites)); }
  void list_backends() { finish(bitwright::list_backends(arguments_.runtime)); }
  void import_plan() { finish(bitwright::import_plan(model(), monitor_)); }

  void lower() {
    const PortablePlan plan = load_plan(files_.plan);
    const Model source = model();
    finish(LowerResult{within_file(files_.plan, [&] { return lower_model(source, plan, context()); }), plan});
  }

  void check() {
    const CheckResult result = bitwright::check(model(), target(), context());
    finish(result);
    met_goal_ = result.violations.empty();
  }

  Outcome outcome() const { return {printed_, met_goal_}; }

 private:
  /// Refuses, before any work, an output that cannot be written or would replace one of `inputs`.
  void protect(const std::vector<Path>& inputs) {
    check_outputs(outputs_, inputs);
    staged_.protect(inputs);
  }

  const Target& target() const { return arguments_.quantizing.target; }
  Context context() const { return {Runtime(arguments_.runtime), arguments_.threads, monitor_}; }

  Model model() {
    folder_ = load_folder(files_.model, monitor_);
    protect(folder_.sources());
    return within("--fix-shape", [&] { return fix_shapes(folder_.main(), arguments_.shapes); });
  }

  Path text_path() const { return files_.data.empty() ? files_.eval_data : files_.data; }

  /// A language model has no one plan, and is judged on the lengths that it generates with.
  TextData text_data() {
    for (const auto& [option, file] : {std::pair{"--stats", files_.stats},
                                       {"--save-plan", files_.save_plan},
                                       {"--save-cure", files_.save_cure},
                                       {"--save-frontier", files_.save_frontier},
                                       {"--save-tensors", files_.save_tensors},
                                       {"--fix-shape", arguments_.shapes.empty() ? "" : "given"}}) {
      if (!file.empty())
        fail("{} does not serve a language model that generates; leave it out, or give one file and .npz samples",
             option);
    }
    const TextData data{files_.data, files_.eval_data, arguments_.reading};
    protect(data.files());
    return data;
  }

  void finish_language(const auto& result) {
    if (!files_.save_config.empty()) stage_config(result.config);
    if (!files_.report.empty()) staged_.add(files_.report, {to_html(result, explain(folder_, result, context()))});
    finish(result);
  }

  /// The job would check this too, but later, and without the name of the file.
  void check_config(const Model& source, const std::vector<Mapping>& mappings, const Target& target) const {
    for (const Mapping& mapping : mappings) within_file(files_.config, [&] { check_rules(source, mapping, target); });
  }

  std::optional<Statistics> statistics(const Model& source) const {
    if (files_.stats.empty()) return std::nullopt;
    Statistics loaded = load_statistics(files_.stats);
    within_file(files_.stats, [&] { loaded.require_of(source); });
    return loaded;
  }

  std::unique_ptr<Dataset> samples(const std::string& path, const Model& source) {
    if (path.empty()) return nullptr;
    auto dataset = open_dataset(path, source, arguments_.reading, monitor_);
    protect(dataset->files());
    return dataset;
  }

  void stage_frontier(const TuneResult& result, const Path& folder) {
    if (std::error_code error; !std::filesystem::create_directory(folder, error) && error)
      fail("cannot make the folder '{}': {}; choose another", folder.string(), error.message());
    for (std::size_t number = 1; const FrontierPoint& point : result.frontier) {
      staged_.add(folder / fmt::format("{}.yaml", number), {to_string(point.config)});
      if (point.plan) staged_.add(folder / fmt::format("{}.plan", number), {serialize(*point.plan)});
      ++number;
    }
  }

  void stage_config(const Mapping& config) {
    staged_.add(files_.save_config, {config_file_text(to_string(config), files_.save_config)});
  }

  bool diagnoses() const { return !files_.report.empty() || !files_.save_cure.empty(); }
  void reserve_for_diagnosis() { monitor_.reserve(diagnoses() ? 0.6 : 0); }

  void offer_cure(std::optional<Diagnosis>& diagnosis) {
    if (diagnosis) diagnosis->cure_command = arguments_.cure_command;
    if (files_.save_cure.empty()) return;
    if (!diagnosis || !diagnosis->cure)
      return monitor_.warn(fmt::format("no cure was found, so '{}' is not written", files_.save_cure));
    staged_.add(files_.save_cure, {config_file_text(to_string(diagnosis->cure->rules), files_.save_cure)});
  }

  void finish_quantized(auto& result, const Model& source, const CalibrationData& given,
                        const QuantizeOptions& options) {
    result.folder = folder_.with_main(result.model);
    if (!files_.save_config.empty()) stage_config(result.config);
    if (!diagnoses()) return finish(result);
    CompareResult explanation = explain(source, result, given, options, context());
    offer_cure(explanation.diagnosis);
    result.diagnosis = explanation.diagnosis;
    if (!files_.report.empty()) staged_.add(files_.report, {to_html(result, explanation)});
    finish(result, to_text(explanation, false) + "\n");
  }

  void finish_numeric(const auto& result) {
    if (!files_.report.empty()) staged_.add(files_.report, {to_html(result)});
    if (!files_.save_tensors.empty()) staged_.add(files_.save_tensors, {npz_of(kept_tensors(result))});
    finish(result);
  }

  void stage_output(const Model& model) {
    if (files_.output.empty()) return;
    const bool is_onnx = model_format_of(files_.output) == FileFormat::onnx;
    if (is_onnx && target().writes_tflite())
      monitor_.note(
          fmt::format("'{}' is ONNX, and {} runs TFLite; any figures are of that form", files_.output, target().name));
    // Only the other formats need a runtime.
    const auto running = is_onnx ? std::nullopt : std::optional(context());
    stage_model(staged_, model, files_.output, {arguments_.external_data}, running ? &*running : nullptr);
  }

  template <class Result>
  void stage_products(const Result& result) {
    if constexpr (std::is_same_v<Result, Statistics>) staged_.add(files_.output, {serialize(result)});
    if constexpr (requires { result.folder; }) {
      if (result.folder && !result.folder->is_one_file)
        stage_folder(staged_, *result.folder, files_.output, arguments_.external_data);
      else
        stage_output(result.model);
    } else if constexpr (requires { result.model; }) {
      stage_output(result.model);
    }
    if constexpr (requires { result.plan; }) {
      if (!files_.save_plan.empty()) staged_.add(files_.save_plan, {serialize(result.plan)});
    }
    if constexpr (requires { result.encodings; }) {
      if (!files_.save_encodings.empty()) staged_.add(files_.save_encodings, {serialize(result.encodings)});
    }
  }

  /// Writes all files together.
  void finish(const auto& result, const std::string& preface = {}) {
    stage_products(result);
    const bool prints_json = files_.json == "-";
    if (!files_.json.empty() && !prints_json) staged_.add(files_.json, {to_json(result)});
    staged_.commit();
    printed_ = prints_json ? to_json(result) : preface + to_text(result);
    std::vector written{files_.output, files_.save_config, files_.report};
    std::erase(written, "");
    if (!prints_json && !written.empty())
      printed_ += fmt::format("\nWrote {}\n", printable(fmt::format("{}", fmt::join(written, " and "))));
  }

  Arguments arguments_;
  const FileNames& files_ = arguments_.files;
  Monitor& monitor_;
  std::vector<Path> outputs_;
  ModelFolder folder_;
  StagedFiles staged_;
  std::string printed_;
  bool met_goal_ = true;
};

}  // namespace

Outcome run_command(const Arguments& arguments, Monitor& monitor) {
  const std::map<std::string, void (Command::*)()> commands{
      {"quantize", &Command::quantize},  {"calibrate", &Command::calibrate},   {"merge", &Command::merge},
      {"inspect", &Command::inspect},    {"optimize", &Command::optimize},     {"rewrites", &Command::list_rewrites},
      {"import", &Command::import_plan}, {"lower", &Command::lower},           {"check", &Command::check},
      {"demo", &Command::demo},          {"compare", &Command::compare},       {"shadow", &Command::shadow},
      {"tune", &Command::tune},          {"backends", &Command::list_backends}};
  Command command(arguments, monitor);
  (command.*commands.at(arguments.command))();
  return command.outcome();
}

}  // namespace bitwright::cli
