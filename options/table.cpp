// The table of options. A new option is one row here; see docs/contributing.md.
#include <fmt/ranges.h>

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "options/option.h"
#include "options/words.h"

namespace bitwright {
namespace {

using Kind = Option::Kind;

constexpr auto reading_jobs = "quantize tune compare shadow optimize calibrate verify observe";
constexpr auto rewriting_jobs = "quantize tune optimize plan";

/// New rows go under the latest heading, and belong to its jobs unless they name their own.
class OptionTable {
 public:
  void section(const char* heading, std::string jobs) {
    heading_ = heading;
    jobs_ = std::move(jobs);
  }

  Option& add(Kind kind, const std::string& name, const char* placeholder, Option::Setter set, std::string help) {
    std::string keyword = name.starts_with("--") ? name.substr(2) : "";
    std::ranges::replace(keyword, '-', '_');
    return rows.emplace_back(name, placeholder, kind, std::move(set), std::move(help), heading_)
        .only(jobs_)
        .python_keyword(keyword);
  }
  /// A flag whose name starts with "--no-" clears its field.
  Option& flag(const std::string& name, bool& field, std::string help) {
    const auto set = [&field, on = !name.starts_with("--no-")](const std::string&) { field = on; };
    return add(Kind::flag, name, "", set, std::move(help));
  }
  Option& integer(const char* name, const char* placeholder, auto& field, std::string help) {
    const auto set = [&field](const std::string& word) { field = static_cast<int>(parse_number(word)); };
    return add(Kind::integer, name, placeholder, set, std::move(help));
  }
  Option& number(const char* name, const char* placeholder, auto& field, std::string help) {
    return add(Kind::number, name, placeholder, to(field, parse_number), std::move(help));
  }
  Option& word(const char* name, const char* placeholder, auto& field, auto parse, std::string help) {
    return add(Kind::word, name, placeholder, to(field, parse), std::move(help));
  }
  Option& path(const char* name, const char* placeholder, auto& field, std::string help) {
    return add(Kind::path, name, placeholder, to(field, std::identity()), std::move(help));
  }

  /// These return setters that assign the parsed word to a field, or append it to a list.
  static Option::Setter to(auto& field, auto parse) {
    return [&field, parse](const std::string& word) { field = parse(word); };
  }
  static Option::Setter onto(auto& list, auto parse) {
    return [&list, parse](const std::string& word) { list.insert(list.end(), parse(word)); };
  }

  std::vector<Option> rows;

 private:
  std::string heading_;
  std::string jobs_;
};

void add_inputs(OptionTable& table, Settings& settings) {
  FileNames& files = settings.files;
  table.section("POSITIONALS", "quantize optimize calibrate inspect lower");
  table.path("MODEL", "", files.model, "The ONNX or TFLite model, or its folder").required();
  table.path("MODEL", "", files.model, "The float model, or its folder").required().only("tune shadow");
  table.path("MODEL", "", files.model, "The quantized model").required().only("check import");
  table.path("A", "", files.model, "The reference, usually the float model").required().only("compare");
  table.path("B", "", files.other, "Another form of it, from any tool").required().only("compare");
  table.add(Kind::paths, "STATS", "", OptionTable::onto(files.shards, std::identity()), "Statistics from 'calibrate'")
      .required()
      .only("merge");

  table.section("Inputs", "quantize shadow");
  const auto file = [&](const char* name, const char* placeholder, std::string& field, std::string help) -> Option& {
    return table.path(name, placeholder, field, std::move(help)).python_parameter();
  };
  const char* samples =
      "Samples: a folder of .npz files, images or recordings; one stacked .npz or .npy; test_data_set_N folders; or "
      "text, as .txt or .jsonl";
  file("--data", "DATA", files.data, samples);
  file("--data", "DATA", files.data, samples).required().only("tune calibrate");
  file("--data", "DATA", files.data, "Samples; without them, only weights are compared").only("compare");
  file("--data", "DATA", files.data, "Samples on which to compare the result with the model").only("optimize");
  file("--stats", "FILE", files.stats, "Statistics from 'calibrate', in place of --data");
  file("--eval-data", "DATA", files.eval_data, "Samples for the verdict (default: a fifth of --data)").only("quantize");
  file("--eval-data", "DATA", files.eval_data, "Samples for the final check (default: a fifth of --data)").only("tune");
  file("--eval-data", "DATA", files.eval_data, "Samples to score on (default: --data)").only("shadow");
  file("--config", "FILE", files.config, "Rules per layer, in YAML or JSON").only("quantize");
  file("--config", "FILE", files.config, "Rules: a list gives a layer's candidates, and one config pins it")
      .only("tune");
  file("--config", "FILE", files.config, "Rules whose configs may be lists, as in 'global: [w8a8, w8]'")
      .required()
      .only("shadow");
  file("--encodings", "FILE", files.encodings,
       "AIMET's encodings or a TensorRT calibration cache, which override calibration")
      .only("quantize");
  file("--plan", "FILE", files.plan, "From --save-plan").required().only("lower");
  file("--target", "T", files.target,
       fmt::format("{}; a target file; or AIMET's config (default: {}, or {} for a .tflite file and {} for a .h)",
                   fmt::join(builtin_targets(), ", "), default_target, litert_backend, micro_backend))
      .only("quantize tune compare shadow optimize rewrites inspect check");
  const auto fix_shape = [&](const std::string& word) {
    if (!settings.shapes.insert(parse_fixed_shape(word)).second)
      fail("'{}' fixes a name a second time; keep one", word);
  };
  table
      .add(Kind::lists, "--fix-shape", "NAME=SIZE", fix_shape,
           "Fix a dimension or an input, as in batch=1 or image=1,3,224,224; may be repeated")
      .python_parameter()
      .only("quantize tune optimize lower");
}

void add_outputs(OptionTable& table, Settings& settings) {
  FileNames& files = settings.files;
  table.section("Outputs", "quantize tune");
  const auto output = [&](const char* help) -> Option& {
    return table.path("-o,--output", "FILE", files.output, help);
  };
  output("The quantized model: ONNX, .tflite or .h, or a folder if MODEL is one").required().only("quantize");
  output("The quantized model: ONNX, .tflite or .h").required().only("lower");
  output("The best model: ONNX, .tflite or .h, or a folder if MODEL is one").required().only("tune");
  output("The rewritten model: ONNX, .tflite or .h").required().only("optimize");
  output("The statistics").required().only("calibrate merge");
  output("The float model").only("import");
  output("Keep the quantized model").only("demo");
  table.flag("--external-data", settings.external_data, "Put the weights in OUT.data, as happens above 2 GB")
      .not_in_python()
      .only("quantize tune optimize import lower");
  table.path("--json", "FILE", files.json, "Also write the result as JSON; - prints it in place of the text")
      .not_in_python()
      .only("demo quantize tune compare shadow optimize rewrites backends calibrate merge inspect check import lower");
  table.path("--report", "FILE.html", files.report, "Also write a report: one page, which works offline")
      .python_parameter()
      .only("quantize tune compare shadow");
  table.path("--save-plan", "FILE", files.save_plan, "Also write the plan: every decision and scale, as JSON")
      .not_in_python()
      .only("quantize tune import");
  table.path("--save-config", "FILE", files.save_config, "Also write the mix of precisions, as a config for 'quantize'")
      .not_in_python();
  table.path("--save-config", "FILE", files.save_config, "Write the winners, as a config for 'quantize'")
      .not_in_python()
      .only("shadow");
  table.path("--save-cure", "FILE", files.save_cure, "Write the cure of a diagnosis as a config, if one is found")
      .not_in_python()
      .only("quantize tune compare");
  table.path("--save-frontier", "FOLDER", files.save_frontier, "Write each point's config, and its plan for 'lower'")
      .not_in_python()
      .only("tune");
  table.path("--save-encodings", "FILE", files.save_encodings, "Also write the encodings, as AIMET's version 1.0.0")
      .not_in_python()
      .only("import");
  table.path("--save-tensors", "FILE.npz", files.save_tensors, "Keep every tensor that is compared, and write them")
      .not_in_python()
      .only("compare shadow");
}

void add_quantizing(OptionTable& table, QuantizeOptions& options) {
  table.section("Quantization", rewriting_jobs);
  table
      .word("--precision", "P", options.precision, parse_precision,
            fmt::format("{} (default: a mix, chosen by measurement)", fmt::join(names_in(all_precisions), ", ")))
      .only("quantize plan");
  table
      .word("--calibrator", "C", options.calibrator, parse_calibrator,
            "minmax (the default), moving-average, percentile, mse or entropy")
      .only("quantize tune plan");
  table
      .word("--calibrator", "C", options.calibrator, parse_calibrator,
            "Give moving-average to collect those too; the others need no option")
      .only("calibrate");
  table.word("--format", "F", options.format, parse_format,
             "qdq; qoperator, for QLinearConv and its like; or fake-quant");
  table.flag("--integer-io", options.integer_io, "Take and return codes, whose parameters go into the metadata");
  table.flag("--int8-cache", options.int8_cache, "Keep a language model's key-value cache in 8 bits")
      .only("quantize tune");
  table.flag("--no-verify", options.verify, "Do not check, run or time the result")
      .python_keyword("verify")
      .only("quantize");
}

void add_steps(OptionTable& table, QuantizeOptions& options) {
  std::vector<std::string> steps;
  for (const StepInfo& row : all_steps) steps.push_back(fmt::format("{} ({})", row.name, row.method));
  const auto turn = [&options](bool on) {
    return [&options, on](const std::string& word) {
      if (options.steps.try_emplace(parse_step(word), on).first->second != on)
        fail("'{}' is named by both --with and --without; keep one", word);
    };
  };
  const auto megabytes = [](const std::string& word) { return static_cast<std::uint64_t>(parse_number(word)) << 20U; };
  table.section("Winning accuracy back", "quantize tune");
  table.word("--effort", "LEVEL", options.refining.effort, parse_effort,
             "low: calibration alone; normal (the default): the cheap steps; high: more steps and samples");
  table.add(Kind::words, "--with", "STEP,...", turn(true), fmt::format("Also try these: {}", fmt::join(steps, ", ")))
      .not_in_python();
  table.add(Kind::words, "--without", "STEP,...", turn(false), "Do not try these").not_in_python();
  table
      .add(Kind::integer, "--memory-budget", "MB", OptionTable::to(options.refining.memory_budget, megabytes),
           "Megabytes for Hessians and cached activations (default: 1024)")
      .between(1, 1 << 30);
}

void add_tasks(OptionTable& table, Settings& settings) {
  const auto set_task = [&tasks = settings.quantizing.tasks](const std::string& word) {
    const auto [output, kind] = split_pair(word);
    if (!tasks.emplace(output, parse_task(kind)).second)
      fail("'{}' is the second task for the same outputs; keep one", word);
  };
  const auto set_state = [&states = settings.reading.states](const std::string& word) {
    const auto [input, output] = split_pair(word);
    if (input.empty() || output.empty()) fail("'{}' is no pair; give an input and an output, as in h=hn", word);
    if (!states.emplace(input, output).second) fail("'{}' feeds an input a second time; keep one", word);
  };
  table.section("The task", "quantize tune compare optimize verify");
  table.add(
      Kind::pairs, "--task", "[OUTPUT=]KIND", set_task,
      "Override what is inferred: classes, binary, detections, mask, embedding, ctc, tokens, signal, state or ignore");
  table
      .add(Kind::pairs, "--state", "INPUT=OUTPUT", set_state,
           "Feed that output into that input of the next sample; may be repeated")
      .only("quantize tune compare shadow optimize calibrate verify");
}

void add_goals(OptionTable& table, TuneOptions& options) {
  const auto goal = [&options](Goal::Kind kind, bool names_outputs = false) {
    return OptionTable::onto(options.goals, [=](const std::string& word) {
      const auto [output, bound] = names_outputs ? split_pair(word) : std::pair{std::string(), word};
      return Goal{kind, parse_number(bound), output};
    });
  };
  const auto any_goal = [](const std::string& word) {
    const auto [subject, bound] = split_pair(word);
    if (subject.empty()) fail("'{}' names no metric; give one as in kl=0.01 or boxes:recall=0.98", word);
    return goal_of(subject, parse_number(bound));
  };
  using enum Goal::Kind;
  table.section("Goals and limits", "tune");
  table.add(Kind::bounds, "--goal", "[OUTPUT:]METRIC=BOUND", OptionTable::onto(options.goals, any_goal),
            fmt::format("Any metric of the verdict: {}", fmt::join(names_in(task_metrics()), ", ")));
  table.add(Kind::bounds, "--min-sqnr", "[OUTPUT=]DB", goal(min_sqnr, true),
            "The SQNR of each float output, or of those that you name");
  table.add(Kind::bounds, "--min-cosine", "[OUTPUT=]X", goal(min_cosine, true), "The same for the cosine");
  table.add(Kind::number, "--min-agreement", "FRACTION", goal(min_agreement),
            "The share of decisions that are float's");
  table.add(Kind::number, "--max-drop", "FRACTION", goal(max_drop),
            "Top-1 accuracy that may be lost, as in 0.005; or of your metric");
  table.add(Kind::number, "--min-score", "X", goal(min_score), "The score of your metric");
  table
      .word("--metric-command", "COMMAND", options.metric, command_metric,
            "Your metric: it gets a model's path, and prints a score; higher is better")
      .python_parameter("metric");
  table
      .word("--final-command", "COMMAND", options.final_metric, command_metric,
            "The same on other data, for the final check")
      .python_parameter("final_metric");
  table.word("--minimize", "COST", options.minimize, parse_aim,
             "latency (the default where the target can be timed), size or bitops; or error, within the limits");
  table.number("--min-speedup", "X", options.min_speedup, "The speed-up over the float model");
  table.add(Kind::quantity, "--max-size", "SIZE", OptionTable::to(options.max_bytes, parse_byte_size),
            "Of the file or the flash, in bytes or as in 12MB or 300KiB");
  table.add(Kind::quantity, "--max-memory", "SIZE", OptionTable::to(options.max_memory, parse_byte_size),
            "The same for what the loaded model adds to a process, or for a TFLite arena");
}

void add_searching(OptionTable& table, Settings& settings) {
  TuneOptions& options = settings.tuning;
  table.section("The search", "tune");
  table.add(Kind::words, "--candidates", "P,...", OptionTable::onto(options.candidates, std::identity()),
            "For layers that no rule selects: precisions, or widths such as A16W8");
  table.add(Kind::quantity, "--time-limit", "SECONDS", OptionTable::to(options.time_limit, parse_seconds),
            "For the whole job, which then gives the best model so far; 90s, 2m and 1h work too");
  table.integer("--max-trials", "N", options.max_trials, "Build no more models than this").between(1, 1 << 30);
  table
      .path("--checkpoint", "FILE", options.checkpoint,
            "Keep the measurements here (default: OUT.checkpoint, until the search ends)")
      .python_parameter();
  table.flag("--clean-start", options.clean_start, "Discard the checkpoint");
  table
      .integer("--points", "N", settings.points,
               "Measure about this many models (default: 2; 6 for a report or a frontier)")
      .between(1, 100);
  table.word(
      "--search", "NAME", options.search, parse_search,
      "quick (the default, a knapsack); or by group, as AIMET's AMP: binary, brute-force, interpolation or reverse");
  table
      .word("--sensitivity-command", "COMMAND", options.sensitivity_metric, command_metric,
            "By group: a metric for each group alone")
      .python_parameter("sensitivity_metric");
  table.flag("--all-candidates", options.all_candidates, "By group: ignore the target's kernel lists");
  table.number("--converts", "SHARE", options.converts, "By group: then cut the converts' cost to this share, 0 to 1");
  table.flag("--count-converts", options.count_converts, "A convert costs 1, and not its tensor's size");
}

void add_comparing(OptionTable& table, CompareOptions& options) {
  const auto operators = [](const std::string& word) {
    const std::vector<std::string> ops = split(word, ',');
    return std::set(ops.begin(), ops.end());
  };
  table.section("The comparison", "compare");
  table.flag("--no-diagnosis", options.diagnose, "Do not look for causes or try remedies").python_keyword("diagnose");
  table.flag("--log-inputs", options.logging.inputs, "Compare the operands of each layer too");
  table.flag("--strict", options.matching.strict, "Refuse models in which any node has no counterpart");
  table.add(Kind::lists, "--related", "OP,OP", OptionTable::onto(options.matching.related, operators),
            "Operators that are forms of one operation; there may be several such sets");
  table
      .add(Kind::words, "--unmatchable", "OP,...", OptionTable::onto(options.matching.unmatchable, std::identity()),
           "More operators to walk through")
      .python_parameter();
}

void add_rewrites(OptionTable& table, Settings& settings) {
  RewriteOptions& options = settings.quantizing.rewrites;
  table.section("Rewrites", std::string(rewriting_jobs) + " rewrites shadow");
  table.add(Kind::words, "--enable", "NAME,...", OptionTable::onto(options.enable, std::identity()),
            "Turn these on; 'bitwright rewrites' lists them");
  table.add(Kind::words, "--disable", "NAME,...", OptionTable::onto(options.disable, std::identity()),
            "Turn these off; 'all' leaves only those of --enable");
  table.section("Rewrites", rewriting_jobs);
  table.flag("--approximate", options.approximate, "Match patterns whose constants are up to 1/127 off");
  table.integer("--opset", "N", options.opset, "First raise an older model to this opset, 13 to 21");
  table.section("Rewrites", "optimize");
  table.flag("--explain", settings.explain, "List every change, and why a rewrite declined").not_in_python();
  table.integer("--stop-after", "N", settings.optimizing.stop_after, "Make only the first N changes, to bisect a fault")
      .between(0, INT32_MAX);
}

void add_reading(OptionTable& table, DataOptions& options) {
  ImageOptions& images = options.images;
  const auto single = [](const std::string& word) { return static_cast<float>(parse_number(word)); };
  table.section("Reading samples", reading_jobs);
  table.integer("--batch-size", "N", options.batch_size, "Rows per batch, for a model that takes any number");
  table.add(Kind::image_size, "--resize", "SIZE", OptionTable::to(images.resize, parse_image_size),
            "An image's shorter side, or WIDTHxHEIGHT (default: the model's size)");
  table.add(Kind::image_size, "--crop", "SIZE", OptionTable::to(images.crop, parse_image_size),
            "Then the central square of this side, or WIDTHxHEIGHT");
  table.add(Kind::numbers, "--mean", "A,B,C", OptionTable::onto(images.mean, single), "Taken off each channel");
  table.add(Kind::numbers, "--std", "A,B,C", OptionTable::onto(images.std, single), "Then divides each channel");
  table.add(Kind::number, "--pixel-range", "X", OptionTable::to(images.pixel_range, single),
            "The value of white before that (default: 1, or 255 for an integer input)");
  table.word("--channel-order", "ORDER", images.channel_order, parse_channel_order, "rgb (the default) or bgr");
  table.word("--layout", "LAYOUT", images.layout, parse_image_layout,
             "nchw or nhwc, where the input's shape does not show it");
  table.path("--labels", "FILE", images.labels, "A CSV file of file names and classes (default: a folder per class)");
  table.path("--tokenizer", "FILE", options.tokenizer, "For text (default: the tokenizer.json beside the model)");
  table.integer("--sample-rate", "HZ", options.sample_rate, "The rate at which the model takes sound");
}

void add_running(OptionTable& table, Settings& settings) {
  const std::string jobs = std::string(reading_jobs) + " demo inspect check lower plan simplify quantizer_groups";
  RuntimeOptions& options = settings.runtime;
  table.section("Runtime", jobs);
  table.integer("--threads", "N", settings.threads, "Batches to run at once (default: one per core, up to 8)")
      .between(1, 1024)
      .only(jobs + " rewrites merge import");
  table.path("--runtime", "PATH", options.library, "The ONNX Runtime library to use, or its folder")
      .only(jobs + " backends");
  table.word("--provider", "NAME", options.provider, std::identity(),
             "Its execution provider, built in or a plug-in (default: cpu)");
  const auto set_provider_option = [&options](const std::string& word) {
    // A value may hold an equals sign too.
    const std::size_t sign = word.find('=');
    if (sign == 0 || sign == std::string::npos) fail("'{}' is no pair; give KEY=VALUE, as in soc_model=60", word);
    options.provider_options[word.substr(0, sign)] = word.substr(sign + 1);
  };
  table.add(Kind::pairs, "--provider-option", "KEY=VALUE", set_provider_option,
            "An option of the provider; may be repeated");
  table.path("--provider-library", "PATH", options.provider_library,
             "The provider's plug-in (default: the one that pip has installed)");
  const char* judging_jobs = "quantize tune compare verify";
  table
      .word("--runner", "COMMAND", options.runner, std::identity(),
            "Judge on a device, by running COMMAND MODEL INPUTS OUTPUTS")
      .only(judging_jobs);
  const auto parse_timeout = [](const std::string& word) {
    const double seconds = parse_number(word);
    if (!(seconds > 0)) fail("it is {}; give a number above 0", word);
    return seconds;
  };
  table
      .word("--runner-timeout", "SECONDS", options.runner_timeout, parse_timeout,
            "Stop a call of the runner that takes longer (default: 300)")
      .only(judging_jobs)
      .kind = Kind::number;
  table.add(Kind::paths, "--custom-ops", "LIBRARY", OptionTable::onto(options.custom_ops, std::identity()),
            "A library with the model's custom operators");
}

}  // namespace

std::vector<Option> options_of(Settings& settings) {
  OptionTable table;
  add_inputs(table, settings);
  add_outputs(table, settings);
  add_tasks(table, settings);
  add_goals(table, settings.tuning);
  add_searching(table, settings);
  add_quantizing(table, settings.quantizing);
  add_steps(table, settings.quantizing);
  add_comparing(table, settings.comparing);
  add_rewrites(table, settings);
  add_reading(table, settings.reading);
  add_running(table, settings);
  return std::move(table.rows);
}

}  // namespace bitwright
