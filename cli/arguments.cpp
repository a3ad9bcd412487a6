#include "arguments.h"

#include <CLI/CLI.hpp>

#include "bitwright/core/build_info.h"
#include "options/option.h"

namespace bitwright::cli {
namespace {

constexpr auto commands = std::to_array<std::pair<const char*, const char*>>({
    {"demo", "Quantize a built-in model on built-in samples"},
    {"quantize", "Quantize a model, and prove the result on the runtime"},
    {"tune", "Find the fastest mix of precisions that meets an accuracy goal"},
    {"compare", "Show where the error of one model against another comes from, and why"},
    {"shadow", "Try every candidate config of every layer"},
    {"optimize", "Rewrite a float or quantized model's graph for a target"},
    {"rewrites", "List the rewrites, and which of them a target runs"},
    {"backends", "List the runtimes that are installed, and how to get the others"},
    {"calibrate", "Observe a model on samples, and save the statistics"},
    {"merge", "Join the statistics of several shards of samples"},
    {"inspect", "Show a model's inputs, outputs, paths and what can be quantized"},
    {"check", "Name each node of a quantized model that breaks a target's rules"},
    {"import", "Take a quantized model apart into a float model and a plan"},
    {"lower", "Write a saved plan into the model that it was made for"},
});

const CLI::Option* add_row(CLI::App& command, const Option& row) {
  using enum Option::Kind;
  if (row.kind == flag) return command.add_flag(row.name)->description(row.help)->group(row.heading);
  // An unset shell variable must not pass for an option that was left out.
  const CLI::Validator not_empty(
      [](const std::string& text) { return text.empty() ? "it is empty; give a value" : ""; }, "");
  CLI::Option* option = command.add_option(row.name)->description(row.help)->type_name(row.placeholder);
  option->required(row.is_required)->check(not_empty);
  if (option->nonpositional()) option->group(row.heading);
  // A named option takes one word at a time, so that a list cannot swallow the model's path.
  if (row.is_repeated()) option->take_all()->allow_extra_args(!option->nonpositional());
  if (row.kind == numbers || row.kind == words) option->delimiter(',');
  if (row.name == "--stats") option->excludes("--data");
  return option;
}

std::string for_shell(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) || std::string_view("_-+=.,:/@%").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (std::ranges::all_of(word, is_plain)) return word;
  std::string quoted;
  for (const char c : word) quoted += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return "'" + quoted + "'";
}

std::string as_typed(const Option& row, const std::string& word) {
  return row.kind == Option::Kind::flag ? row.name : row.name + (word.starts_with('-') ? "=" : " ") + for_shell(word);
}

/// A cure has the precisions, the calibrators and the steps in it already, and the results go elsewhere.
bool carries_over_to_cure(const Option& row, const std::vector<Option>& table) {
  const std::set<std::string> in_config{"--config", "--precision", "--calibrator", "--with", "--without"};
  const auto is_of_quantize = [&](const Option& other) { return other.name == row.name && other.serves("quantize"); };
  return row.name.starts_with("--") && !in_config.contains(row.name) &&
         (row.heading != "Outputs" || row.name == "--external-data") && std::ranges::any_of(table, is_of_quantize);
}

}  // namespace

std::variant<Arguments, int> parse_arguments(int argc, const char* const* argv) {
  Arguments arguments;
  const std::vector<Option> table = options_of(arguments);
  CLI::App app("Makes ONNX and TFLite models smaller and faster, and proves it.", "bitwright");
  app.set_version_flag("--version", "bitwright " + std::string(version()));
  app.require_subcommand(0, 1);
  std::vector<std::pair<const Option*, const CLI::Option*>> options;
  for (const auto& [name, purpose] : commands) {
    CLI::App& command = *app.add_subcommand(name, purpose);
    for (const Option& row : table) {
      if (row.serves(name)) options.emplace_back(&row, add_row(command, row));
    }
  }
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
  std::string carried;
  for (const auto& [row, option] : options) {
    if (row->kind == Option::Kind::flag && !option->as<bool>()) continue;
    for (const std::string& word : option->results()) {
      row->apply(word, row->name);
      if (carries_over_to_cure(*row, table)) carried += " " + as_typed(*row, word);
    }
  }
  const FileNames& files = arguments.files;
  arguments.cure_command = "bitwright quantize " + for_shell(files.model) + carried + " --config " +
                           for_shell(files.save_cure.empty() ? "cure.yaml" : files.save_cure) + " -o cured.onnx";
  return arguments;
}

}  // namespace bitwright::cli
