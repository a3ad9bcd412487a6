#include "bitwright/report/terminal.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "bitwright/core/text.h"
#include "bitwright/report/table.h"

namespace bitwright {
namespace {

std::string milliseconds(double seconds) {
  return fmt::format(fmt::runtime(seconds < 0.1 ? "{:.3g} ms" : "{:.0f} ms"), 1000 * seconds);
}

void add_tasks(std::vector<Row>& rows, const Tasks& tasks) {
  std::map<TaskKind, std::vector<std::string>> by_kind;
  for (const OutputTask& task : shown_tasks(tasks)) by_kind[task.kind].push_back(task.output);
  for (const auto& [kind, names] : by_kind) {
    const bool is_fed_back = kind == TaskKind::state && !tasks.states.empty();
    rows.push_back({"Task", to_string(kind), "", quoted_list(names, 4) + (is_fed_back ? ", fed back" : "")});
  }
}

std::string remark_on(const MetricValue& own, const Verdict& verdict, const Quality& quality) {
  const OutputTask& task = verdict.tasks.outputs.at(own.position);
  if (own.float_value) return "float " + figure_text(own.metric, *own.float_value);
  std::string output = task.stand_in ? fmt::format("'{}', from which '{}' is made", task.stand_in->tensor, own.output)
                                     : fmt::format("output '{}'", own.output);
  if (own.metric == "sqnr_db")
    return fmt::format("cosine {:.5f}, {}",
                       std::ranges::find(quality.outputs, own.output, &OutputQuality::name)->cosine, output);
  if (own.metric == "recall" && task.detections)
    return fmt::format("of float's detections that score {:.2g} or more", task.detections->threshold);
  if (own.metric == "agreement")
    return (own.task == TaskKind::embedding ? "same nearest neighbour as float, " : "same decision as float, ") +
           output;
  return output;
}

/// Where there are many outputs, each metric shows only its worst.
void add_quality(std::vector<Row>& rows, const Verdict& verdict, const Quality& quality) {
  constexpr std::size_t most_outputs = 6;
  for (const TaskMetric& metric : task_metrics()) {
    std::vector<MetricValue> values = quality.metrics;
    std::erase_if(values, [&](const MetricValue& own) {
      return own.metric != metric.name || !own.suits_task() ||
             (own.metric == "cosine" && own.task != TaskKind::embedding);
    });
    const std::string among = values.size() > most_outputs ? fmt::format(", the worst of {}", values.size()) : "";
    if (!among.empty())
      values = {std::ranges::max(values, {}, [&](const MetricValue& own) { return metric.scale.loss(own.value); })};
    std::string title(metric.title);
    title[0] = static_cast<char>(std::toupper(title[0]));
    for (const MetricValue& own : values) {
      const auto interval = shown_interval(own, quality);
      const bool has_width = interval && interval->first != interval->second;
      rows.push_back({title, figure_text(own.metric, own.value),
                      has_width ? fmt::format("({} to {})", figure_text(own.metric, interval->first),
                                              figure_text(own.metric, interval->second))
                                : "",
                      remark_on(own, verdict, quality) + among});
    }
  }
}

void add_speeds(std::vector<Row>& rows, const Verdict& verdict) {
  const auto add = [&](const char* title, const Speed& speed, const std::string& unit) {
    if (std::isnan(speed.float_seconds)) return rows.push_back({title, milliseconds(speed.seconds), "", "for one run"});
    rows.push_back({title, fmt::format("{:.2f}x", speed.speedup()), "",
                    fmt::format("{} against {}{}{}", milliseconds(speed.seconds), milliseconds(speed.float_seconds),
                                unit, verdict.provider == "cpu" ? ", on one thread" : "")});
  };
  if (verdict.speed)
    add(verdict.prefill ? "Decoding" : "Speed", *verdict.speed, verdict.prefill ? " for a " + verdict.timed_unit : "");
  if (verdict.prefill) add("Prompt", *verdict.prefill, "");
  if (verdict.simulated) rows.push_back({"Speed", "not measured", "", "the target's hardware is not here"});
  if (verdict.emulated) rows.push_back({"Speed", "not measured", "", "an emulator's time is not the hardware's"});
  if (const auto cycles = verdict.run.cycles) rows.push_back({"Cycles", fmt::format("{:.0f}", *cycles)});
}

Row fallbacks_row(const std::vector<Fallback>& fallbacks, bool is_npu) {
  if (fallbacks.empty())
    return {"Fallbacks", "none", "", is_npu ? "the NPU runs every operator" : "the provider runs every node"};
  const auto names =
      transformed(fallbacks, [](const Fallback& node) { return node.name.empty() ? node.op : node.name; });
  return {"Fallbacks", counted(names.size(), "node"), "", "the CPU runs " + quoted_list(names, 3)};
}

std::string generations_text(const std::vector<Generation>& generations) {
  const auto on_one_line = [](const std::string& text) {
    return fmt::format("{}", fmt::join(split(text, '\n'), "\\n"));
  };
  std::vector<Row> rows;
  for (const auto& [prompt, float_text, text] : generations)
    rows.insert(rows.end(), {{"From", on_one_line(prompt)},
                             {"  float", on_one_line(float_text)},
                             {"  quantized", text == float_text ? "(the same)" : on_one_line(text)}});
  return table("Generations", rows);
}

std::string trials_text(const std::vector<Trial>& trials) {
  std::vector<Row> rows;
  for (const Trial& trial : trials) {
    rows.push_back(
        {census_text(trial.layers),
         trial.kl        ? "KL " + figure_text("kl", *trial.kl)
         : trial.sqnr_db ? decibels(*trial.sqnr_db)
                         : "",
         trial.speedup ? fmt::format("{:.2f}x speed", *trial.speedup) : "",
         trial.size_ratio ? fmt::format("{:.2f}x smaller", *trial.size_ratio) : "",
         trial.misses.empty() ? trial.outcome : fmt::format("{}: {}", trial.outcome, fmt::join(trial.misses, ", "))});
  }
  return table("Tried", rows);
}

std::string steps_text(const std::vector<StepReport>& steps) {
  std::vector<Row> rows;
  for (const StepReport& step : steps)
    rows.push_back({to_string(step.step), std::isnan(step.gain_db) ? "" : fmt::format("{:+.1f} dB", step.gain_db),
                    counted(step.layers, "layer"), step.kept ? "kept" : "not kept",
                    std::string(info(step.step).method)});
  const bool are_judged = std::ranges::none_of(steps, [](const StepReport& step) { return std::isnan(step.gain_db); });
  return table(are_judged ? "Steps, on held-out samples" : "Steps", rows);
}

/// "2 Conv, 1 Gemm".
std::string ops_text(const std::vector<const NodeReport*>& nodes) {
  std::map<std::string, int> counts;
  for (const NodeReport* node : nodes) ++counts[node->op];
  std::vector<std::string> parts;
  for (const auto& [op, count] : counts) parts.push_back(fmt::format("{} {}", count, op));
  return fmt::format("{}", fmt::join(parts, ", "));
}

const char* meaning_of(Precision precision, const Verdict& verdict) {
  if (is_float8(precision)) return verdict.simulated ? "are to run as 8-bit floats" : "run as 8-bit floats";
  if (computes_in_integers(precision)) return verdict.simulated ? "are to run as integers" : "run as integers";
  if (!is_quantized(precision)) return "unchanged";
  return info(precision).has_blocks ? "stay in blocks as they run" : "stored smaller, run in float";
}

/// In a long list, layers that have one precision for one reason share a line.
std::string exceptions_text(const std::vector<const NodeReport*>& layers) {
  constexpr std::size_t most_lines = 8;
  std::vector<std::vector<const NodeReport*>> groups;
  for (const NodeReport* layer : layers) {
    const auto alike = std::ranges::find_if(groups, [&](const auto& group) {
      return group[0]->precision == layer->precision && group[0]->reason == layer->reason;
    });
    (alike == groups.end() || layers.size() <= most_lines ? groups.emplace_back() : *alike).push_back(layer);
  }
  return table(groups.size() < layers.size() ? "Exceptions; --json and --report name each" : "Exceptions",
               transformed(groups, [](const std::vector<const NodeReport*>& group) {
                 const NodeReport& first = *group[0];
                 return Row{
                     group.size() == 1 ? first.name : fmt::format("{} and {} more", first.name, group.size() - 1),
                     group.size() == 1 ? first.op : ops_text(group), to_string(first.precision), first.reason};
               }));
}

/// Layers that have the global precision are counted. The others are listed, with their reasons.
std::string layers_text(const QuantizeResult& result) {
  std::map<Precision, std::vector<const NodeReport*>> by_precision;
  std::vector<const NodeReport*> exceptions;
  for (const NodeReport& layer : result.layers) {
    by_precision[layer.precision].push_back(&layer);
    const bool unfused = computes_in_integers(layer.precision) && layer.runs_as_integer == false;
    if (layer.precision != result.precision || unfused) exceptions.push_back(&layer);
  }
  for (const NodeReport& node : result.operators) {
    if (computes_in_integers(node.precision)) by_precision[node.precision].push_back(&node);
  }
  std::vector<Row> rows;
  for (const auto& [precision, nodes] : by_precision)
    rows.push_back({to_string(precision), meaning_of(precision, result.verdict), ops_text(nodes)});
  return paragraphs({table("Layers", rows), exceptions_text(exceptions)});
}

std::string violations_text(const std::string& target, const std::vector<Violation>& violations) {
  std::vector<Row> rows;
  for (const Violation& violation : violations) rows.push_back({violation.node, violation.op, violation.rule});
  return table("Against the rules of " + target, rows);
}

std::string pairs_text(const std::vector<SurvivingPair>& pairs, std::size_t most) {
  std::vector<Row> rows;
  for (const SurvivingPair& pair : pairs | std::views::take(most)) {
    rows.push_back({pair.tensor, "from " + (pair.producer.empty() ? "an input" : pair.producer),
                    pair.consumers.empty() ? "to an output" : fmt::format("to {}", fmt::join(pair.consumers, ", "))});
  }
  if (pairs.size() > most) rows.push_back({fmt::format("and {} more", pairs.size() - most)});
  return table("Pairs of Q and DQ that the runtime did not fuse", rows);
}

std::string changes_text(const RewriteLog& log) {
  struct Count {
    int changes = 0;
    int declined = 0;
  };
  std::map<std::string, Count> counts;
  for (const RewriteEvent& event : log.changes) ++counts[event.rule].changes;
  for (const RewriteEvent& event : log.declined) ++counts[event.rule].declined;
  std::vector<Row> rows;
  for (const auto& [rule, count] : counts)
    rows.push_back(
        {rule, counted(count.changes, "change"), count.declined > 0 ? fmt::format("{} declined", count.declined) : ""});
  return table("Rewrites", rows);
}

std::string ports_text(const std::string& title, const std::vector<Port>& ports) {
  const auto rows = transformed(ports, [](const Port& port) { return Row{port.name, to_string(port.type)}; });
  return table(title, rows);
}

std::string nodes_text(const Inspection& inspection) {
  std::vector<Row> rows{{"path", "op", "parameters", "precisions"}};
  for (const InspectedNode& node : inspection.nodes) {
    const auto precisions = transformed(node.precisions, [](Precision precision) { return to_string(precision); });
    // A node at the root has an empty path, which no name rule can give.
    const std::string& path = node.origin.paths.at(0);
    const std::optional<Precision> quantized = node.quantized;
    const std::string present = quantized ? fmt::format("is {}; ", to_string(*quantized)) : "";
    rows.push_back({path.empty() ? node.origin.name : path, node.origin.op,
                    node.parameters > 0 ? std::to_string(node.parameters) : "",
                    present + (precisions.empty() ? node.note : fmt::format("{}", fmt::join(precisions, ", ")))});
  }
  return table(fmt::format("Nodes, as rules name them, and what {} can make of them", inspection.target), rows);
}

std::string groups_text(const std::vector<QuantizerGroup>& groups) {
  std::vector<Row> rows;
  for (const QuantizerGroup& group : groups) {
    const auto ops = transformed(group.kernel_ops(), &KernelOp::op);
    rows.push_back({fmt::format("{}", fmt::join(ops, ", ")), to_string(group)});
  }
  return table("Quantizer groups: the kernels that read each, and its {activations; weights}", rows);
}

}  // namespace

std::string to_text(const Verdict& verdict) {
  std::vector<Row> rows;
  if (verdict.quality) {
    add_tasks(rows, verdict.tasks);
    add_quality(rows, verdict, *verdict.quality);
  } else {
    rows.push_back({"Accuracy", "not measured"});
  }
  add_speeds(rows, verdict);
  if (const auto& fallbacks = verdict.run.fallbacks)
    rows.push_back(fallbacks_row(*fallbacks, verdict.run.arena.has_value()));
  rows.push_back({verdict.run.arena ? "Flash" : "Size", fmt::format("{:.2f}x smaller", verdict.size_ratio()), "",
                  fmt::format("{} against {}", byte_size(verdict.bytes), byte_size(verdict.float_bytes))});
  if (const auto& arena = verdict.run.arena)
    rows.push_back(
        {"Arena", byte_size(arena->bytes), "",
         fmt::format("live tensors peak at {}, in {} '{}'", byte_size(arena->peak_bytes), arena->op, arena->node)});
  else if (const auto& memory = verdict.memory)
    rows.push_back(
        {"Memory", byte_size(memory->bytes), "",
         (memory->float_bytes ? "against " + byte_size(*memory->float_bytes) + ", " : "") + "loaded and running"});
  const Quality quality = verdict.quality.value_or(Quality{});
  std::string samples =
      verdict.quality ? " on " + counted(quality.samples, verdict.held_out == true ? "held-out sample" : "sample") : "";
  if (verdict.held_out == false) samples += ", not held out";
  if (quality.batching) samples += fmt::format(", in batches of {}", quality.batching->first);
  if (quality.is_streamed) samples += ", with the state kept between them";
  const char* legend = !verdict.quality ? ""
                       : quality.samples < least_samples_to_tell
                           ? "  With so few samples, it cannot tell how far these figures hold.\n"
                           : "  In brackets are 95% intervals.\n";
  const std::string figures = table(fmt::format("{}{} ({})", verdict.simulated ? "Simulated verdict" : "Verdict",
                                                samples, verdict.loaded ? to_string(verdict) : "not loaded or run"),
                                    rows);
  return paragraphs({generations_text(verdict.generations), figures + legend});
}

std::string to_text(const QuantizeResult& result) {
  return paragraphs({trials_text(result.trials), steps_text(result.steps), layers_text(result),
                     pairs_text(result.surviving_pairs, 5), to_text(result.verdict)});
}

std::string to_text(const OptimizeResult& result) {
  const auto& changes = result.log.changes;
  std::string summary = fmt::format("{} became {}, in {}\n", counted(result.nodes_before, "node"), result.nodes,
                                    counted(changes.size(), "change"));
  if (result.log.stopped)
    summary +=
        changes.empty()
            ? "Stopped before the first\n"
            : printable(fmt::format("Stopped after {} at '{}'", changes.back().rule, changes.back().node)) + "\n";
  return paragraphs({changes_text(result.log), summary, result.verdict ? to_text(*result.verdict) : ""});
}

std::string to_text(const RewriteLog& log) {
  std::vector<Row> changes;
  std::vector<Row> declined;
  for (const RewriteEvent& event : log.changes)
    changes.push_back({std::to_string(changes.size() + 1), event.rule, event.node, event.op, event.remark});
  for (const RewriteEvent& event : log.declined) declined.push_back({event.rule, event.node, event.op, event.remark});
  return paragraphs({table("Changes", changes), table("Declined", declined)});
}

std::string to_text(const RewriteList& result) {
  std::vector<Row> rows;
  for (const auto& [pass, enabled] : result.passes)
    rows.push_back({pass.name, enabled ? "on" : "off", pass.description});
  return table(fmt::format("Rewrites for {}, in running order", result.target), rows);
}

std::string to_text(const BackendList& result) {
  std::vector<Row> rows;
  for (const auto& [name, use, version, providers, install] : result.backends) {
    const std::string listed = providers.empty() ? "" : fmt::format("; providers: {}", fmt::join(providers, ", "));
    rows.push_back({name, version.value_or("missing"), version ? use + listed : install});
  }
  return table("Back ends", rows);
}

std::string to_text(const ImportResult& result) { return to_text(result.plan); }

std::string to_text(const LowerResult& result) { return to_text(result.plan); }

std::string to_text(const CheckResult& result) {
  return paragraphs({result.violations.empty()
                         ? printable(fmt::format("The model keeps the rules of {}", result.target)) + "\n"
                         : violations_text(result.target, result.violations),
                     pairs_text(result.surviving_pairs, result.surviving_pairs.size())});
}

std::string to_text(const Inspection& inspection) {
  std::vector<Row> facts{{"Size", byte_size(inspection.bytes)}, {"Parameters", std::to_string(inspection.parameters)}};
  for (const auto& [domain, version] : inspection.opsets)
    facts.push_back({"Opset", fmt::format("{} {}", version, domain)});
  std::vector<Row> operators;
  for (const auto& [op, count] : inspection.operators) operators.push_back({op, std::to_string(count)});
  return paragraphs({table("Model", facts), ports_text("Inputs", inspection.inputs),
                     ports_text("Outputs", inspection.outputs), table("Operators", operators), nodes_text(inspection),
                     groups_text(inspection.groups)});
}

std::string to_text(const PortablePlan& portable) {
  std::vector<Row> rows;
  for (const Kernel& kernel : portable.plan.kernels) {
    if (!kernel.is_layer && !is_quantized(kernel.precision)) continue;
    const NodeName& node = portable.nodes.at(kernel.node);
    rows.push_back({node.name, node.op, to_string(kernel.precision), kernel.reason.text});
  }
  const std::string title = "Plan with " + counted(portable.plan.quantizers.size(), "quantizer");
  return rows.empty() ? title + "\n" : table(title, rows);
}

std::string to_text(const Statistics& statistics) {
  return fmt::format("Statistics of {} over {}\n", counted(statistics.tensors.size(), "tensor"),
                     counted(statistics.samples, "sample"));
}

}  // namespace bitwright
