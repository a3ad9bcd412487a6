#include "bitwright/measure/verdict.h"

#include <fmt/format.h>

#include <algorithm>

#include "bitwright/core/text.h"
#include "bitwright/graph/operators.h"
#include "bitwright/onnx/save.h"

namespace bitwright {

namespace {

/// Returns the metric's figure that is furthest beyond its floor, if any is.
const MetricValue* worst_beyond_floor(const Quality& quality, const TaskMetric& metric) {
  const MetricValue* worst = nullptr;
  for (const MetricValue& own : quality.metrics) {
    if (own.metric == metric.name && own.floor &&
        metric.scale.loss(own.value) > metric.scale.loss(worst ? worst->value : *own.floor))
      worst = &own;
  }
  return worst;
}

std::optional<std::string> floor_warning(const Quality& quality, Chooser chooser) {
  const char* remedy = chooser == Chooser::user
                           ? "leave out --precision to have one chosen, or keep some layers in float with --config"
                           : "give more samples, or see with --report which layers to keep in float";
  std::optional<std::string> sure;
  std::optional<std::string> doubt;
  for (const TaskMetric& metric : task_metrics()) {
    const MetricValue* worst = worst_beyond_floor(quality, metric);
    if (!worst) continue;
    const double floor = worst->floor.value_or(0);
    const auto [low, high] = worst->interval.value_or(Interval{worst->value, worst->value});
    // One miss among a few things that are counted may be chance.
    const bool is_sure = metric.kind != TaskMetric::Loss::share || floor < low || floor > high;
    std::string text =
        fmt::format("the result {} inaccurate: the {} of '{}' is {}, {} {}; {}", is_sure ? "is" : "may be",
                    metric.title, worst->output, figure_text(worst->metric, worst->value),
                    metric.is_higher_better() ? "under" : "over", figure_text(worst->metric, floor), remedy);
    // Lost decisions say more than the noise that causes them.
    if (is_sure && metric.kind == TaskMetric::Loss::share) return text;
    if (auto& first = is_sure ? sure : doubt; !first) first = text;
  }
  return sure ? sure : doubt;
}

void warn_of_quality(std::vector<std::string>& found, const Verdict& verdict, const Quality& quality, Chooser chooser) {
  std::vector<std::string> unjudged;
  for (const OutputTask& task : verdict.tasks.outputs) {
    const auto is_of_it = [&](const MetricValue& own) {
      return own.output == task.output || (task.kind == TaskKind::detections && own.metric == "recall");
    };
    if (task.kind != TaskKind::ignore && std::ranges::none_of(quality.metrics, is_of_it) &&
        std::ranges::count(unjudged, task.output) == 0)
      unjudged.push_back(task.output);
  }
  if (!unjudged.empty()) {
    found.push_back(
        fmt::format("accuracy was not measured on {}, as these samples give nothing there to compare; give others, or "
                    "--task NAME=ignore",
                    quoted_list(unjudged, 3)));
  }
  if (auto warning = chooser == Chooser::goals ? std::nullopt : floor_warning(quality, chooser))
    found.push_back(*std::move(warning));
  if (verdict.tasks.finds_nothing)
    found.emplace_back(
        "the float model finds nothing in these samples, so the verdict says little of what it should find; give "
        "samples that show some");
  if (verdict.sqnr_db_on_all) {
    found.push_back(fmt::format(
        "the held-out samples flatter the result: on all samples its SQNR is {:.1f} dB{}; give more as --eval-data",
        *verdict.sqnr_db_on_all, *verdict.sqnr_db_on_all < least_sqnr_db ? ", so it is inaccurate" : ""));
  }
  if (quality.samples < least_samples_to_tell) {
    found.push_back(fmt::format(
        "{} too few, so the verdict cannot tell how accurate the result is; give more, or {} as --eval-data",
        counted(quality.samples, "sample") + (quality.samples == 1 ? " is" : " are"), least_samples_to_tell));
  }
  if (quality.batching && chooser == Chooser::user) {
    found.push_back(
        fmt::format("its ranges are found for a whole batch, so batches of {} lose {:.1f} dB more than the samples' "
                    "own, and the verdict is of those; "
                    "deploy it on small batches, or give a static precision",
                    quality.batching->first, quality.batching->second));
  }
}

}  // namespace

std::vector<OutputTask> shown_tasks(const Tasks& tasks) {
  std::vector<OutputTask> shown;
  for (const OutputTask& task : tasks.outputs) {
    const auto own = std::ranges::find(shown, task.output, &OutputTask::output);
    if (own == shown.end())
      shown.push_back(task);
    else if (own->kind == TaskKind::ignore)
      *own = task;
  }
  return shown;
}

std::string figure_text(const std::string& metric, double value) {
  if (metric == "sqnr_db") return value >= exact_db ? "exact" : fmt::format("{:.1f} dB", value);
  if (metric == "cosine") return fmt::format("{:.5f}", value);
  if (metric == "iou") return fmt::format("{:.3f}", value);
  if (metric_named(metric).kind == TaskMetric::Loss::share) return fmt::format("{:.1f}%", 100 * value);
  return fmt::format("{:.{}g}", value, metric == "perplexity" ? 4 : 2);
}

std::vector<std::string> Verdict::warnings(Chooser chooser) const {
  constexpr double least_speedup = 0.95;
  std::vector<std::string> found;
  if (quality) warn_of_quality(found, *this, *quality, chooser);
  if (!quality) found.emplace_back("accuracy was not measured; give samples, and leave out --no-verify");
  if (held_out == false && chooser != Chooser::goals)
    found.emplace_back(
        "the verdict is on samples that are not held out, so it may flatter; give others as --eval-data");
  if (speed && speed->speedup() < least_speedup) {
    found.push_back(
        fmt::format("the result is slower than float, at {:.2f} times its speed; the precision w8 keeps float's",
                    speed->speedup()));
  }
  const auto fallen = run.fallbacks.value_or(std::vector<Fallback>{});
  // A provider leaves the arithmetic of shapes to the CPU on purpose, so only layers are worth a warning.
  const auto layer = std::ranges::find_if(fallen, [](const Fallback& node) {
    return has(Node{.op = node.op}, Trait::product) || node.op.starts_with("QLinear");
  });
  if (run.arena && !fallen.empty())
    found.push_back(fmt::format("the NPU leaves {} to the CPU, first '{}'; see what 'bitwright check' says",
                                counted(fallen.size(), "operator"), fallen[0].name));
  else if (layer != fallen.end())
    found.push_back(
        fmt::format("the provider {} leaves layers such as {} '{}' to the CPU; choose the --target that is "
                    "made for it, and see what 'bitwright check' says",
                    provider, layer->op, layer->name));
  if (bytes >= float_bytes && !against_quantized) found.emplace_back("the result is no smaller than the float model");
  return found;
}

std::uint64_t size_of(const Model& model) { return model.source.bytes > 0 ? model.source.bytes : saved_size(model); }

Verdict unmeasured_verdict(const Model& original, const Model& result, const Backend& backend) {
  Verdict verdict{backend.machine()};
  verdict.float_bytes = size_of(original);
  verdict.bytes = backend.size_of(result);
  verdict.against_quantized = is_quantized(original);
  return verdict;
}

Verdict measure_against(Evaluator& evaluator, const Model& result, Dataset* data, const TaskChoices& choices) {
  data = evaluator.with_states(data, silent());
  const Samples samples = data ? Samples::all_of(*data) : Samples{};
  evaluator.infer_tasks(choices, samples, {data});
  const auto executable = evaluator.load(result, {.as_saved = true});
  Verdict verdict = unmeasured_verdict(evaluator.original(), result, evaluator.backend());
  if (result.source.bytes > 0) verdict.bytes = result.source.bytes;
  verdict.loaded = true;
  if (!data) return verdict;
  verdict.tasks = evaluator.tasks();
  verdict.quality = evaluator.score(*executable, samples, "verifying");
  verdict.run = executable->report();
  verdict.speed = evaluator.time(*executable, samples);
  verdict.memory = evaluator.memory(result, samples);
  return verdict;
}

}  // namespace bitwright
