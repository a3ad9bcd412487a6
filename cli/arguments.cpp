#include "arguments.h"

#include <CLI/CLI.hpp>
#include <fmt/ranges.h>

#include <limits>

#include "bitwright/core/build_info.h"
#include "bitwright/plan/target.h"

namespace bitwright::cli {
namespace {

constexpr int most_threads = 1024;

/// Options that the help lists under one heading. Each takes one word, so that a list cannot swallow the model's path.
struct Section {
  CLI::App& command;
  const char* heading;

  CLI::Option* add(const char* name, auto& field, const char* type, const std::string& purpose) const {
    return command.add_option(name, field, purpose)->type_name(type)->allow_extra_args(false)->group(heading);
  }
  void add_flag(const char* name, bool& field, const std::string& purpose) const {
    command.add_flag(name, field, purpose)->group(heading);
  }
};

/// A check that the help does not show.
CLI::Validator between(int least, int most) { return CLI::Range(least, most).description(""); }

CLI::App& add_command(CLI::App& app, Arguments& arguments, const std::string& name, const std::string& purpose) {
  CLI::App& command = *app.add_subcommand(name, purpose);
  command.add_option("--json", arguments.json, "Also write the result as JSON; - prints it in place of the text")
      ->type_name("FILE");
  command.add_option("--threads", arguments.threads, "Batches to run at once (default: one per core, up to 8)")
      ->check(between(1, most_threads))
      ->type_name("N");
  return command;
}

void add_model(CLI::App& command, Arguments& arguments, const std::string& purpose = "The ONNX model") {
  command.add_option("MODEL", arguments.model, purpose)->required()->type_name("");
}

CLI::Option& add_output(CLI::App& command, Arguments& arguments, const std::string& purpose) {
  return *command.add_option("-o,--output", arguments.output, purpose)->type_name("FILE");
}

void add_target(CLI::App& command, Arguments& arguments) {
  command
      .add_option("--target", arguments.target,
                  fmt::format("{} (default: {}); a target file; or AIMET's config", fmt::join(builtin_targets(), ", "),
                              default_target))
      ->type_name("T");
}

void add_switches(CLI::App& command, Arguments& arguments) {
  const Section rewrites{command, "Rewrites"};
  rewrites.add("--enable", arguments.enable, "NAME,...", "Turn these on; 'bitwright rewrites' lists them")
      ->delimiter(',');
  rewrites.add("--disable", arguments.disable, "NAME,...", "Turn these off; 'all' leaves only those of --enable")
      ->delimiter(',');
}

void add_fixed_shapes(CLI::App& command, Arguments& arguments) {
  command
      .add_option("--fix-shape", arguments.fixed_shapes,
                  "Fix a dimension or an input, as in batch=1 or image=1,3,224,224; may be repeated")
      ->type_name("NAME=SIZE")
      ->allow_extra_args(false);
}

void add_external_data(CLI::App& command, Arguments& arguments) {
  command.add_flag("--external-data", arguments.external_data, "Put the weights in OUT.data, as happens above 2 GB");
}

/// What the commands that write a rewritten model share.
void add_rewriting(CLI::App& command, Arguments& arguments) {
  add_target(command, arguments);
  add_switches(command, arguments);
  const Section rewrites{command, "Rewrites"};
  rewrites.add_flag("--approximate", arguments.approximate, "Match patterns whose constants are up to 1/127 off");
  rewrites.add("--opset", arguments.opset, "N", "First raise an older model to this opset, 13 to 21");
  add_fixed_shapes(command, arguments);
  command.add_option("--format", arguments.format, "qdq; qoperator, for QLinearConv and its like; or fake-quant")
      ->type_name("F");
  command.add_flag("--integer-io", arguments.integer_io,
                   "Take and return codes, whose parameters go into the metadata");
  add_external_data(command, arguments);
}

void add_save_plan(CLI::App& command, Arguments& arguments) {
  command.add_option("--save-plan", arguments.save_plan, "Also write the plan: every decision and scale, as JSON")
      ->type_name("FILE");
}

void add_runtime(CLI::App& command, Arguments& arguments) {
  const Section runtime{command, "Runtime"};
  runtime.add("--runtime", arguments.runtime, "PATH", "The ONNX Runtime library to use, or its folder");
  runtime.add("--provider", arguments.provider, "NAME", "Its execution provider (default: cpu)");
  runtime.add("--custom-ops", arguments.custom_ops, "LIBRARY", "A library with the model's custom operators");
}

CLI::Option& add_data(CLI::App& command, Arguments& arguments) {
  const Section images{command, "Images and recordings"};
  images.add("--resize", arguments.resize, "SIZE", "The shorter side, or WIDTHxHEIGHT (default: the model's size)");
  images.add("--crop", arguments.crop, "SIZE", "Then the central square of this side, or WIDTHxHEIGHT");
  images.add("--mean", arguments.mean, "A,B,C", "Taken off each channel")->delimiter(',')->expected(1, 3);
  images.add("--std", arguments.std, "A,B,C", "Then divides each channel")->delimiter(',')->expected(1, 3);
  images.add("--pixel-range", arguments.pixel_range, "X", "The value of white before that: 1 (the default) or 255");
  images.add("--channel-order", arguments.channel_order, "ORDER", "rgb (the default) or bgr");
  images.add("--layout", arguments.layout, "LAYOUT", "nchw or nhwc, where the input's shape does not show it");
  images.add("--labels", arguments.labels, "FILE",
             "A CSV file of file names and classes (default: a folder per class)");
  images.add("--sample-rate", arguments.sample_rate, "HZ", "The rate at which the model takes sound");
  command.add_option("--batch-size", arguments.batch_size, "Rows per batch, for a model that takes any number")
      ->type_name("N");
  return *command
              .add_option("--data", arguments.data,
                          "Samples: a folder of .npz files, images or recordings; one stacked .npz or .npy; or "
                          "test_data_set_N folders")
              ->type_name("DATA");
}

void add_report(CLI::App& command, Arguments& arguments) {
  command.add_option("--report", arguments.report, "Also write a report: one page, which works offline")
      ->type_name("FILE.html");
}

void add_stats(CLI::App& command, Arguments& arguments, CLI::Option& data) {
  command.add_option("--stats", arguments.stats, "Statistics from 'calibrate', in place of --data")
      ->type_name("FILE")
      ->excludes(&data);
}

void add_numeric_commands(CLI::App& app, Arguments& arguments) {
  CLI::App& compare =
      add_command(app, arguments, "compare", "Show where the error of one model against another comes from, and why");
  compare.add_option("A", arguments.model, "The reference, usually the float model")->required()->type_name("");
  compare.add_option("B", arguments.other, "Another form of it, from any tool")->required()->type_name("");
  add_data(compare, arguments).description("Samples; without them, only weights are compared");
  compare.add_flag("--no-diagnosis", arguments.no_diagnosis, "Do not look for causes or try remedies");
  compare.add_flag("--log-inputs", arguments.log_inputs, "Compare the operands of each layer too");
  const Section matching{compare, "Matching"};
  matching.add_flag("--strict", arguments.strict, "Refuse models in which any node has no counterpart");
  matching.add("--related", arguments.related, "OP,OP", "Operators that are forms of one operation; may be repeated");
  matching.add("--unmatchable", arguments.unmatchable, "OP,...", "More operators to walk through")->delimiter(',');

  CLI::App& shadow = add_command(app, arguments, "shadow", "Try every candidate config of every layer");
  add_model(shadow, arguments, "The float model");
  add_stats(shadow, arguments, add_data(shadow, arguments));
  shadow.add_option("--eval-data", arguments.eval_data, "Samples to score on (default: --data)")->type_name("DATA");
  shadow.add_option("--config", arguments.config, "Rules whose configs may be lists, as in 'global: [w8a8, w8]'")
      ->required()
      ->type_name("FILE");
  shadow.add_option("--save-config", arguments.save_config, "Write the winners, as a config for 'quantize'")
      ->type_name("FILE");
  add_switches(shadow, arguments);

  for (CLI::App* command : {&compare, &shadow}) {
    add_report(*command, arguments);
    command->add_option("--save-tensors", arguments.save_tensors, "Keep every tensor that is compared, and write them")
        ->type_name("FILE.npz");
    add_target(*command, arguments);
    add_runtime(*command, arguments);
  }
}

void add_steps(CLI::App& command, Arguments& arguments) {
  const Section steps{command, "Winning accuracy back"};
  std::vector<std::string> names;
  for (const StepInfo& row : all_steps) names.emplace_back(row.name);
  steps.add("--effort", arguments.effort, "LEVEL",
            "low: calibration alone; normal (the default): the cheap steps; high: all");
  steps.add("--with", arguments.with, "STEP,...", fmt::format("Also try these: {}", fmt::join(names, ", ")))
      ->delimiter(',');
  steps.add("--without", arguments.without, "STEP,...", "Do not try these")->delimiter(',');
  steps.add("--memory-budget", arguments.memory_budget_mb, "MB", "For the sums that one pass gathers (default: 1024)")
      ->check(between(1, 1 << 30));
}

void add_calibrator(CLI::App& command, Arguments& arguments) {
  command
      .add_option("--calibrator", arguments.calibrator,
                  "minmax (the default), moving-average, percentile, mse or entropy")
      ->type_name("C");
}

/// What `quantize` and `tune` share.
void add_making(CLI::App& command, Arguments& arguments) {
  add_calibrator(command, arguments);
  add_rewriting(command, arguments);
  add_save_plan(command, arguments);
  command
      .add_option("--save-config", arguments.save_config,
                  "Also write the mix of precisions, as a config for 'quantize'")
      ->type_name("FILE");
  add_report(command, arguments);
  add_steps(command, arguments);
  add_runtime(command, arguments);
}

void add_goals(CLI::App& command, Arguments& arguments) {
  const Section goals{command, "Goals and limits"};
  goals.add("--min-sqnr", arguments.min_sqnr, "[OUTPUT=]DB", "Of each float output, or of that one; may be repeated");
  goals.add("--min-cosine", arguments.min_cosine, "[OUTPUT=]X", "The same for the cosine");
  goals.add("--min-agreement", arguments.min_agreement, "FRACTION", "The share of rows with float's top-1");
  goals.add("--max-drop", arguments.max_drop, "FRACTION",
            "Top-1 accuracy that may be lost, as in 0.005; or of your metric");
  goals.add("--min-score", arguments.min_score, "X", "Of your metric");
  goals.add("--metric-command", arguments.metric_command, "COMMAND",
            "Your metric: it gets a model's path, and prints a score; higher is better");
  goals.add("--final-command", arguments.final_command, "COMMAND", "The same on other data, for the final check");
  goals.add("--minimize", arguments.minimize, "COST", "latency (the default on this machine), size or bitops");
  goals.add("--min-speedup", arguments.min_speedup, "X", "Over the float model");
  goals.add("--max-size", arguments.max_size, "SIZE", "In bytes, or as in 12MB or 300KiB");
}

void add_searching(CLI::App& command, Arguments& arguments) {
  const Section search{command, "The search"};
  search
      .add("--candidates", arguments.candidates, "P,...",
           "For layers that no rule selects: precisions, or widths such as A16W8")
      ->delimiter(',');
  search
      .add("--time-limit", arguments.time_limit, "SECONDS",
           "For the whole job, which then writes the best model so far; 90s, 2m and 1h work too")
      ->transform(CLI::AsNumberWithUnit(std::map<std::string, double>{{"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}})
                      .description(""));
  search.add("--max-trials", arguments.max_trials, "N", "Build no more models than this")->check(between(1, 1 << 30));
  search.add("--checkpoint", arguments.checkpoint, "FILE",
             "Keep the measurements here (default: OUT.checkpoint, until the search ends)");
  search.add_flag("--clean-start", arguments.clean_start, "Discard the checkpoint");
  search
      .add("--points", arguments.points, "N",
           "Measure about this many models (default: 2; 6 for a report or a frontier)")
      ->check(between(1, 100));
  search.add("--save-frontier", arguments.save_frontier, "FOLDER",
             "Write each point's config, and its plan for 'lower'");
  search.add("--search", arguments.search, "NAME",
             "quick (the default); or by group: binary, brute-force, interpolation or reverse");
  search.add("--sensitivity-command", arguments.sensitivity_command, "COMMAND",
             "By group: a metric for each group alone");
  search.add_flag("--all-candidates", arguments.all_candidates, "By group: ignore the target's kernel lists");
  search.add("--converts", arguments.converts, "SHARE", "By group: then cut the converts' cost to this share, 0 to 1");
  search.add_flag("--count-converts", arguments.count_converts, "A convert costs 1, and not its tensor's size");
}

void add_tune(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      add_command(app, arguments, "tune", "Find the fastest mix of precisions that meets an accuracy goal");
  add_model(command, arguments, "The float model");
  add_output(command, arguments, "The best model").required();
  add_goals(command, arguments);
  add_searching(command, arguments);
  add_data(command, arguments).required();
  command.add_option("--eval-data", arguments.eval_data, "Samples for the final check (default: a fifth of --data)")
      ->type_name("DATA");
  command.add_option("--config", arguments.config, "Rules: a list gives a layer's candidates, and one config pins it")
      ->type_name("FILE");
  add_making(command, arguments);
}

void add_quantize(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, arguments, "quantize", "Quantize a model, and prove the result on the runtime");
  add_model(command, arguments);
  add_output(command, arguments, "The quantized model").required();
  add_stats(command, arguments, add_data(command, arguments));
  command.add_option("--eval-data", arguments.eval_data, "Samples for the verdict (default: a fifth of --data)")
      ->type_name("DATA");
  command
      .add_option("--precision", arguments.precision,
                  "w8a8, w8a16, w4a8, w8-dynamic, w8, w4, fp16 or float (default: a mix, chosen by measurement)")
      ->type_name("P");
  command.add_option("--config", arguments.config, "Rules per layer, in YAML or JSON")->type_name("FILE");
  command
      .add_option("--encodings", arguments.encodings,
                  "AIMET's encodings or a TensorRT calibration cache, which override calibration")
      ->type_name("FILE");
  command.add_flag("--no-verify", arguments.no_verify, "Do not check, run or time the result");
  add_making(command, arguments);
}

void add_calibrate(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, arguments, "calibrate", "Observe a model on samples, and save the statistics");
  add_model(command, arguments);
  add_output(command, arguments, "The statistics").required();
  add_data(command, arguments).required();
  command
      .add_option("--calibrator", arguments.calibrator, "moving-average adds what that needs; the rest need no asking")
      ->type_name("C");
  add_runtime(command, arguments);
}

void add_optimize(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      add_command(app, arguments, "optimize", "Rewrite a float or quantized model's graph for a target");
  add_model(command, arguments);
  add_output(command, arguments, "The rewritten model").required();
  add_rewriting(command, arguments);
  const Section rewrites{command, "Rewrites"};
  rewrites.add_flag("--explain", arguments.explain, "List every change, and why a rewrite declined");
  rewrites.add("--stop-after", arguments.stop_after, "N", "Make only the first N changes, to bisect a fault")
      ->check(between(0, std::numeric_limits<int>::max()));
  add_data(command, arguments).description("Samples on which to compare the result with the model");
  add_runtime(command, arguments);

  CLI::App& list = add_command(app, arguments, "rewrites", "List the rewrites, and which of them a target runs");
  add_target(list, arguments);
  add_switches(list, arguments);
}

void add_plan_commands(CLI::App& app, Arguments& arguments) {
  CLI::App& check =
      add_command(app, arguments, "check", "Name each node of a quantized model that breaks a target's rules");
  add_model(check, arguments, "The quantized model");
  add_target(check, arguments);
  add_runtime(check, arguments);

  CLI::App& split = add_command(app, arguments, "import", "Take a quantized model apart into a float model and a plan");
  add_model(split, arguments, "The quantized model");
  add_output(split, arguments, "The float model");
  add_save_plan(split, arguments);
  split.add_option("--save-encodings", arguments.save_encodings, "Also write the encodings, as AIMET's version 1.0.0")
      ->type_name("FILE");
  add_external_data(split, arguments);

  CLI::App& lower = add_command(app, arguments, "lower", "Write a saved plan into the model that it was made for");
  add_model(lower, arguments);
  lower.add_option("--plan", arguments.plan, "From --save-plan")->required()->type_name("FILE");
  add_output(lower, arguments, "The quantized model").required();
  add_fixed_shapes(lower, arguments);
  add_external_data(lower, arguments);
  add_runtime(lower, arguments);
}

void add_commands(CLI::App& app, Arguments& arguments) {
  CLI::App& demo = add_command(app, arguments, "demo", "Quantize a built-in model on built-in samples");
  add_output(demo, arguments, "Keep the quantized model");
  add_runtime(demo, arguments);

  add_quantize(app, arguments);
  add_tune(app, arguments);
  add_numeric_commands(app, arguments);
  add_optimize(app, arguments);
  add_calibrate(app, arguments);

  CLI::App& merge = add_command(app, arguments, "merge", "Join the statistics of several shards of samples");
  merge.add_option("STATS", arguments.shards, "Statistics from 'calibrate'")->required()->type_name("");
  add_output(merge, arguments, "The merged statistics").required();

  CLI::App& inspect =
      add_command(app, arguments, "inspect", "Show a model's inputs, outputs, paths and what can be quantized");
  add_model(inspect, arguments);
  add_target(inspect, arguments);
  add_runtime(inspect, arguments);

  add_plan_commands(app, arguments);
}

}  // namespace

std::variant<Arguments, int> parse_arguments(int argc, const char* const* argv) {
  Arguments arguments;
  CLI::App app("Makes ONNX models smaller and faster, and proves it.", "bitwright");
  app.set_version_flag("--version", "bitwright " + std::string(version()));
  // An unset shell variable must not pass for an option that was left out.
  const CLI::Validator not_empty(
      [](const std::string& text) { return text.empty() ? "it is empty; give a value" : ""; }, "");
  add_commands(app, arguments);
  for (CLI::App* command : app.get_subcommands({})) {
    for (CLI::Option* option : command->get_options()) {
      if (option->get_expected_min() > 0) option->check(not_empty);
    }
  }
  app.require_subcommand(0, 1);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (dynamic_cast<const CLI::ExtrasError*>(&error))
      std::cerr << "Samples go after --data, and the result after -o.\n";
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return 2;
  }
  arguments.command = app.get_subcommands()[0]->get_name();
  return arguments;
}

}  // namespace bitwright::cli
