#include "bitwright/measure/evaluator.h"

#include <algorithm>
#include <cmath>

#include "bitwright/core/error.h"
#include "bitwright/data/rows.h"
#include "bitwright/graph/operators.h"
#include "bitwright/measure/streams.h"
#include "bitwright/measure/task_inference.h"
#include "bitwright/onnx/kept_state.h"
#include "bitwright/quant/integer_ports.h"

namespace bitwright {
namespace {

bool has_stand_ins(const Tasks& tasks) {
  return std::ranges::any_of(tasks.outputs, [](const OutputTask& task) { return task.stand_in.has_value(); });
}

/// Returns where each task's tensor then is among the model's outputs.
std::vector<std::optional<std::size_t>> add_judged_outputs(Model& model, const Model& original, const Tasks& tasks) {
  const std::vector<std::size_t> order = port_order(original.outputs(), model.outputs());
  auto positions = add_stand_ins(model, tasks);
  std::ranges::copy(order, positions.begin());
  return positions;
}

/// Returns a few rows that can be joined, each as a batch.
std::vector<Batch> single_rows(Dataset& data, const RowInputs& inputs) {
  constexpr std::size_t most_batches = 32;
  std::map<std::uint64_t, std::vector<Batch>> alike;
  for (std::size_t index = 0; index < std::min(data.size(), most_batches); ++index) {
    const Batch batch = data.read(index);
    const std::int64_t rows = inputs.rows_in(batch);
    if (rows == 0) return {};
    std::vector<Batch>& found = alike[inputs.likeness_of(batch)];
    for (const std::int64_t row : std::set{std::int64_t{0}, rows / 2, rows - 1})
      found.push_back(inputs.cut(batch, row, row + 1));
    if (found.size() > 1) return found;
  }
  return {};
}

bool run_alike_when_joined(const Executable& model, const std::vector<Batch>& rows, const RowInputs& inputs) {
  const std::vector<Tensor> together = model.run(inputs.joined(rows).inputs);
  const auto is_same = [](const Tensor& a, const Tensor& b) {
    return a == b || (a.shape() == b.shape() && error_between(a, b).value_or(ErrorSums{1, 1}).sqnr_db() > 60);
  };
  for (std::int64_t row = 0; row < std::ssize(rows); ++row) {
    const auto own = rows_of(together, std::ssize(rows), row, row + 1);
    if (!own || !std::ranges::equal(*own, model.run(rows[row].inputs), is_same)) return false;
  }
  return true;
}

}  // namespace

std::vector<Tensor> JudgedModel::run(const Feeds& feeds) const {
  const std::vector<Tensor> outputs = watched_->run(feeds);
  return transformed(positions_, [&](const auto& position) {
    return position && *position < outputs.size() ? outputs[*position] : Tensor();
  });
}

Evaluator::Evaluator(const Model& original, const Target& target, const Context& context,
                     const EvaluatorOptions& options)
    : original_(original),
      context_(context),
      backend_(backend_for(target, context)),
      tasks_(Tasks::plain(original)),
      outputs_(options.repeats ? 16 << 20 : 0, options.repeats ? 1 << 30 : 0) {
  const Machine machine = backend_->machine();
  const bool is_host = machine.backend == default_backend && context.runtime.on_cpu() && !backend_->has_arena();
  const bool simulates = options.is_original_exact && is_quantized(original);
  if (!is_host || (simulates && !machine.simulated)) {
    Context exact = context_for(target, context);
    if (simulates) exact.runtime = exact.runtime.simulating();
    exact_backend_ = host_backend(exact);
  }
}

const Executable& Evaluator::reference() const {
  const std::scoped_lock lock(loading_);
  if (!reference_)
    reference_ = (exact_backend_ ? exact_backend_ : backend_)->load(original_, {.is_input = true, .from_source = true});
  return *reference_;
}

const Executable& Evaluator::timed_reference() const {
  if (!exact_backend_) return reference();
  const std::scoped_lock lock(loading_);
  if (!timed_reference_) timed_reference_ = backend_->load(original_, {.is_input = true, .from_source = true});
  return *timed_reference_;
}

bool Evaluator::can_time(Dataset& data) const {
  if (!backend_->machine().is_timed()) return false;
  return backend_->screens_itself() || std::isfinite(timed_reference().time(data.read(0).inputs));
}

std::shared_ptr<JudgedModel> Evaluator::judged_original(const Tasks& tasks) const {
  reference();
  Model model = original_;
  const auto positions = add_stand_ins(model, tasks);
  const Backend& exact = exact_backend_ ? *exact_backend_ : *backend_;
  return std::make_shared<JudgedModel>(
      reference_, has_stand_ins(tasks) ? exact.load(model, {.is_input = true}) : reference_, positions, false);
}

Dataset* Evaluator::with_states(Dataset* data, Monitor& monitor) {
  if (!data || !may_have_state(original_)) return data;
  if (!streams_.contains(data)) {
    Streams streams = record_streams(original_, *data, reference(), monitor);
    tasks_.states.merge(streams.states);
    streams_[data] = streams.recorded;
    if (streams.recorded) streams_[streams.recorded.get()] = streams.recorded;
  }
  return streams_.at(data) ? streams_.at(data).get() : data;
}

bool Evaluator::has_independent_rows(Dataset& data) {
  if (has_independent_rows_) return *has_independent_rows_;
  const RowInputs inputs(original_);
  const bool has_state = !tasks_.states.empty() || keeps_state(original_);
  const std::vector<Batch> rows = has_state ? std::vector<Batch>{} : single_rows(data, inputs);
  if (rows.empty()) return false;
  const Executable& model = reference();
  try {
    return has_independent_rows_.emplace(run_alike_when_joined(model, rows, inputs));
  } catch (const Error&) {
    // Many models declare a free batch, and take only the one that they were exported with.
    return has_independent_rows_.emplace(false);
  }
}

void Evaluator::infer_tasks(const TaskChoices& choices, const Samples& samples,
                            std::initializer_list<Dataset*> labelled) {
  check_task_choices(choices, original_);
  if (samples.indices.empty()) return;
  set_tasks(bitwright::infer_tasks(original_, choices, tasks_.states, samples,
                                   std::bind_front(&Evaluator::judged_original, this), context_));
  const auto first = std::ranges::find_if(
      tasks_.outputs, [](const OutputTask& task) { return task.is_first && task.kind != TaskKind::ignore; });
  using enum TaskKind;
  const bool takes_labels = first != tasks_.outputs.end() && (first->kind == classes || first->kind == binary ||
                                                              first->kind == mask || first->kind == tokens);
  if (takes_labels) first->has_labels = true;
  for (Dataset* data : std::set(labelled)) {
    if (!data || check_labels(tasks_, *data, *judged_reference_, !needs_kept_state(original_), context_)) continue;
    if (takes_labels) first->has_labels = false;
    break;
  }
}

void Evaluator::set_tasks(Tasks tasks) {
  tasks_ = std::move(tasks);
  is_unloaded_ = false;
  judged_reference_ = judged_original(tasks_);
}

std::shared_ptr<JudgedModel> Evaluator::load(const Model& result, const LoadOptions& options) const {
  try {
    Model model = with_float_ports(result, original_);
    const Backend& backend = options.screens ? backend_->for_screening() : *backend_;
    const bool watches = has_stand_ins(tasks_) && !options.profiles;
    std::shared_ptr<Executable> plain;
    if (!watches || options.as_saved || options.is_input) plain = backend.load(model, options);
    const bool streams = backend_->keeps_state() && !options.profiles && keeps_state(original_) && keeps_state(model);
    // A runner takes all its feeds at once, so it cannot be given the states that come back through ports.
    const Backend& streamer = tasks_.states.empty() ? backend : backend.for_screening();
    const auto streaming = streams ? load_streaming(streamer, model, options.is_input) : nullptr;
    const auto positions = add_judged_outputs(model, original_, tasks_);
    const auto watched =
        watches ? backend.load(model, {.is_input = options.is_input, .keeps_memory = options.keeps_memory}) : plain;
    const bool shares_ranges = std::ranges::any_of(model.nodes(), [&](NodeId id) {
      return model[id].op.starts_with("DynamicQuantize") || model[id].op == "QAttention";
    });
    return std::make_shared<JudgedModel>(plain ? plain : watched, watched, positions, shares_ranges, streaming);
  } catch (const Refused&) {
    // This throws `Error` if the user's model is at fault.
    reference();
    throw;
  }
}

std::shared_ptr<JudgedModel> Evaluator::load_streaming(const Backend& backend, Model model, bool is_input) const {
  const auto positions = add_judged_outputs(model, original_, tasks_);
  const auto loaded = backend.load(model, {.is_input = is_input, .streams = true});
  return std::make_shared<JudgedModel>(loaded, loaded, positions, false);
}

const Executable& Evaluator::judged_reference() {
  const std::scoped_lock lock(judging_);
  if (std::exchange(is_unloaded_, false)) judged_reference_ = judged_original(tasks_);
  return judged_reference_ ? *judged_reference_ : reference();
}

void Evaluator::unload_original(const Samples& samples) {
  for_each_batch(
      samples.stream(), context_.workers(), "running float", context_.monitor(),
      [&](std::size_t position, const Batch& batch) { expected(samples.dataset, samples.indices[position], batch); });
  unload_original();
}

void Evaluator::unload_original() {
  is_unloaded_ |= judged_reference_ != nullptr;
  judged_reference_.reset();
  reference_.reset();
  timed_reference_.reset();
}

std::vector<Tensor> Evaluator::expected(const Dataset* dataset, std::size_t index, const Batch& batch) {
  if (auto kept = outputs_.find({dataset, index})) return *std::move(kept);
  std::vector<Tensor> outputs = judged_reference().run(batch.inputs);
  outputs_.keep({dataset, index}, outputs);
  return outputs;
}

std::optional<Speed> Evaluator::time(const Executable& candidate, const Samples& samples) const {
  if (!backend_->machine().is_timed()) return std::nullopt;
  Speed speed = time_against(timed_reference(), candidate, samples, context_.monitor());
  if (std::isinf(speed.float_seconds)) speed.float_seconds = NAN;
  return std::isfinite(speed.seconds) ? std::optional(speed) : std::nullopt;
}

std::optional<Memory> Evaluator::memory(const Model& result, const Samples& samples) {
  // Two large models at once might not fit.
  constexpr std::uint64_t most_bytes_at_once = 512 << 20;
  if (backend_->has_arena()) return Memory{{}, backend_->memory_of(result, {}).value_or(0)};
  if (!backend_->machine().is_timed()) return std::nullopt;
  const Feeds feeds = samples.dataset->read(samples.indices.at(0)).inputs;
  Model model = with_float_ports(result, original_);
  // It still names the file of the model that it was made from.
  model.source.bytes = 0;
  std::optional<std::uint64_t> own;
  for_each_task(float_memory_ ? 1 : 2, original_.source.bytes < most_bytes_at_once ? context_.workers() : 1,
                "measuring memory", context_.monitor(), [&](std::size_t side) {
                  (side == 0 ? own : float_memory_) = backend_->memory_of(side == 0 ? model : original_, {&feeds, 1});
                });
  return own ? std::optional(Memory{float_memory_, *own}) : std::nullopt;
}

}  // namespace bitwright
