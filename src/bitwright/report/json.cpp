#include "bitwright/report/json.h"

#include <algorithm>

#include "bitwright/report/json_parts.h"

namespace bitwright {

using namespace json_parts;

Json json_parts::verdict_json(const Verdict& verdict) {
  const Quality quality = verdict.quality.value_or(Quality{});
  const auto& speed = verdict.speed;
  std::vector<MetricValue> metrics = quality.metrics;
  std::erase_if(metrics, std::not_fn(&MetricValue::suits_task));
  const auto output_json = [](const OutputQuality& output) {
    return Json{{"name", output.name}, {"sqnr_db", decibels(output.sqnr_db)}, {"cosine", output.cosine}};
  };
  const auto generation_json = [](const Generation& own) {
    return Json{{"prompt", own.prompt}, {"float_text", own.float_text}, {"text", own.text}};
  };
  const auto task_json = [&](const OutputTask& task) {
    Json stand_ins = Json::array();
    for (const OutputTask& other : verdict.tasks.outputs) {
      if (other.output == task.output && other.stand_in) stand_ins.push_back(other.stand_in->tensor);
    }
    const auto state = std::ranges::find(verdict.tasks.states, task.output, &StateNames::value_type::second);
    return Json{{"output", task.output},
                {"task", to_string(task.kind)},
                {"stand_ins", stand_ins},
                {"feeds", state == verdict.tasks.states.end() ? Json() : Json(state->first)}};
  };
  const auto metric_json = [&](const MetricValue& own) {
    const auto interval = shown_interval(own, quality);
    return Json{{"output", own.output},
                {"task", to_string(own.task)},
                {"metric", own.metric},
                {"value", own.value},
                {"low", interval ? Json(interval->first) : Json()},
                {"high", interval ? Json(interval->second) : Json()},
                {"float_value", or_null(own.float_value)},
                {"floor", or_null(own.floor)}};
  };
  const auto float_memory = verdict.memory.value_or(Memory{}).float_bytes;
  const auto arena_json = [](const Arena& arena) {
    return Json{{"bytes", arena.bytes},
                {"measured", arena.is_measured},
                {"peak_bytes", arena.peak_bytes},
                {"node", arena.node},
                {"op", arena.op}};
  };
  const auto fallback_json = [](const Fallback& node) { return Json{{"name", node.name}, {"op", node.op}}; };
  return {{"sqnr_db", decibels(quality.sqnr_db)},
          {"cosine", or_null(quality.cosine)},
          {"agreement", or_null(quality.agreement)},
          {"accuracy", or_null(quality.accuracy)},
          {"float_accuracy", or_null(quality.float_accuracy)},
          {"speedup", speed ? Json(speed->speedup()) : Json()},
          {"ms", speed ? Json(1000 * speed->seconds) : Json()},
          {"float_ms", speed ? Json(1000 * speed->float_seconds) : Json()},
          {"prefill_speedup", verdict.prefill ? Json(verdict.prefill->speedup()) : Json()},
          {"size_ratio", verdict.size_ratio()},
          {"bytes", verdict.bytes},
          {"float_bytes", verdict.float_bytes},
          {"memory_mb", verdict.memory ? Json(static_cast<double>(verdict.memory->bytes) / 1e6) : Json()},
          {"float_memory_mb", float_memory ? Json(static_cast<double>(*float_memory) / 1e6) : Json()},
          {"outputs", list_of(quality.outputs, output_json)},
          {"tasks", list_of(shown_tasks(verdict.tasks), task_json)},
          {"metrics", list_of(metrics, metric_json)},
          {"generations", list_of(verdict.generations, generation_json)},
          {"samples", quality.samples},
          {"held_out", or_null(verdict.held_out)},
          {"state_kept", quality.is_streamed},
          {"loaded", verdict.loaded},
          {"runtime", verdict.runtime},
          {"provider", verdict.provider},
          {"cpu", verdict.cpu},
          {"simulated", verdict.simulated},
          {"emulated", verdict.emulated},
          {"backend", verdict.backend},
          {"machine", to_string(verdict)},
          {"fallbacks", verdict.run.fallbacks ? list_of(*verdict.run.fallbacks, fallback_json) : Json()},
          {"cycles", or_null(verdict.run.cycles)},
          {"arena", verdict.run.arena ? arena_json(*verdict.run.arena) : Json()}};
}

Json json_parts::trial_json(const Trial& trial) {
  Json layers = Json::object();
  for (const auto& [precision, count] : trial.layers) layers[to_string(precision)] = count;
  return {{"precision", to_string(trial.precision)},
          {"outcome", trial.outcome},
          {"sqnr_db", decibels(trial.sqnr_db)},
          {"speedup", or_null(trial.speedup)},
          {"size_ratio", or_null(trial.size_ratio)},
          {"layers", layers},
          {"kl", or_null(trial.kl)}};
}

Json json_parts::group_json(const QuantizerGroup& group) {
  return {{"inputs", group.inputs()},
          {"outputs", group.outputs()},
          {"weights", group.weights()},
          {"kernel_ops", list_of(group.kernel_ops(), [](const KernelOp& kernel) {
             return Json{{"name", kernel.name}, {"op", kernel.op}};
           })}};
}

namespace {

Json node_json(const NodeReport& node) {
  return {{"name", node.name},
          {"op", node.op},
          {"precision", to_string(node.precision)},
          {"reason", node.reason},
          {"runs_as_integer", or_null(node.runs_as_integer)}};
}

Json step_json(const StepReport& step) {
  return {{"step", to_string(step.step)}, {"kept", step.kept}, {"gain_db", step.gain_db}, {"layers", step.layers}};
}

Json port_json(const Port& port) {
  const auto extent = [](const Dim& dim) {
    return dim.fixed() ? Json(dim.size) : dim.symbol.empty() ? Json() : Json(dim.symbol);
  };
  return {{"name", port.name},
          {"type", port.type.elem == ElemType::undefined ? Json() : Json(to_string(port.type.elem))},
          {"shape", port.type.dims ? list_of(*port.type.dims, extent) : Json()}};
}

Json inspected_json(const InspectedNode& node) {
  return {{"name", node.origin.name},
          {"op", node.origin.op},
          {"paths", node.origin.paths},
          {"parameters", node.parameters},
          {"precisions", list_of(node.precisions, [](Precision precision) { return to_string(precision); })},
          {"note", or_null(node.note)},
          {"quantized", text_or_null(node.quantized)}};
}

Json violation_json(const Violation& violation) {
  return {{"name", violation.node}, {"op", violation.op}, {"rule", violation.rule}};
}

Json pair_json(const SurvivingPair& pair) {
  return {{"tensor", pair.tensor}, {"producer", or_null(pair.producer)}, {"consumers", pair.consumers}};
}

Json event_json(const RewriteEvent& event) {
  return {{"rewrite", event.rule}, {"name", event.node}, {"op", or_null(event.op)}, {"remark", or_null(event.remark)}};
}

Json counts_json(const std::vector<RewriteEvent>& changes) {
  Json counts = Json::object();
  for (const RewriteEvent& change : changes) counts[change.rule] = counts.value(change.rule, 0) + 1;
  return counts;
}

Json layers_json(const PortablePlan& portable) {
  Json layers = Json::array();
  for (const Kernel& kernel : portable.plan.kernels) {
    const NodeName& node = portable.nodes.at(kernel.node);
    if (kernel.is_layer) layers.push_back(node_json({node.name, node.op, kernel.precision, kernel.reason.text}));
  }
  return layers;
}

}  // namespace

Json json_parts::quantize_json(const QuantizeResult& result) {
  return {{"precision", text_or_null(result.precision)},
          {"target", result.target},
          {"verdict", verdict_json(result.verdict)},
          {"layers", list_of(result.layers, node_json)},
          {"operators", list_of(result.operators, node_json)},
          {"trials", list_of(result.trials, trial_json)},
          {"steps", list_of(result.steps, step_json)},
          {"violations", list_of(result.violations, violation_json)},
          {"surviving_pairs", list_of(result.surviving_pairs, pair_json)},
          {"rewrites", counts_json(result.changes)},
          {"config", to_string(result.config)},
          {"diagnosis", result.diagnosis ? diagnosis_json(*result.diagnosis) : Json()},
          {"warnings", result.warnings}};
}

std::string to_json(const QuantizeResult& result) { return document(quantize_json(result)); }

std::string to_json(const OptimizeResult& result) {
  return document({{"target", result.target},
                   {"nodes_before", result.nodes_before},
                   {"nodes", result.nodes},
                   {"rewrites", counts_json(result.log.changes)},
                   {"changes", list_of(result.log.changes, event_json)},
                   {"declined", list_of(result.log.declined, event_json)},
                   {"stopped", result.log.stopped},
                   {"verdict", result.verdict ? verdict_json(*result.verdict) : Json()},
                   {"warnings", result.warnings}});
}

std::string to_json(const RewriteList& result) {
  const auto pass_json = [](const ScheduledPass& entry) {
    const Pass& pass = entry.pass;
    return Json{{"name", pass.name},         {"description", pass.description},
                {"enabled", entry.enabled},  {"groups", pass.groups},
                {"before", pass.before},     {"after", pass.after},
                {"excludes", pass.excludes}, {"records_only", pass.records_only}};
  };
  return document({{"target", result.target}, {"rewrites", list_of(result.passes, pass_json)}});
}

std::string to_json(const BackendList& result) {
  const auto backend_json = [](const BackendInfo& own) {
    return Json{{"name", own.name},
                {"use", own.use},
                {"version", or_null(own.version)},
                {"providers", own.providers},
                {"install", own.install}};
  };
  return document({{"backends", list_of(result.backends, backend_json)}});
}

std::string to_json(const ImportResult& result) {
  return document({{"layers", layers_json(result.plan)}, {"warnings", result.warnings}});
}

std::string to_json(const LowerResult& result) { return document({{"layers", layers_json(result.plan)}}); }

std::string to_json(const CheckResult& result) {
  return document({{"target", result.target},
                   {"passed", result.violations.empty()},
                   {"violations", list_of(result.violations, violation_json)},
                   {"surviving_pairs", list_of(result.surviving_pairs, pair_json)},
                   {"warnings", result.warnings}});
}

std::string to_json(const Verdict& verdict) { return document({{"verdict", verdict_json(verdict)}}); }

std::string to_json(const Inspection& inspection) {
  return document({{"target", inspection.target},
                   {"bytes", inspection.bytes},
                   {"ir_version", inspection.ir_version},
                   {"opsets", inspection.opsets},
                   {"inputs", list_of(inspection.inputs, port_json)},
                   {"outputs", list_of(inspection.outputs, port_json)},
                   {"parameters", inspection.parameters},
                   {"operators", inspection.operators},
                   {"nodes", list_of(inspection.nodes, inspected_json)},
                   {"groups", list_of(inspection.groups, group_json)}});
}

std::string to_json(const Statistics& statistics) {
  const auto tensor_json = [](const auto& entry) {
    const Extent& whole = entry.second.whole;
    return Json{{"name", entry.first},
                {"min", whole.range ? Json(whole.range->min) : Json()},
                {"max", whole.range ? Json(whole.range->max) : Json()},
                {"mean", whole.range ? Json(whole.mean()) : Json()},
                {"count", whole.count},
                {"non_finite", entry.second.non_finite}};
  };
  return document({{"fingerprint", statistics.fingerprint},
                   {"batches", statistics.batches},
                   {"samples", statistics.samples},
                   {"tensors", list_of(statistics.tensors, tensor_json)}});
}

}  // namespace bitwright
