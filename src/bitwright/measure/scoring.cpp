// How the evaluator runs a model over samples: batch by batch, through streams, and in larger batches.
#include <algorithm>
#include <cmath>
#include <ranges>

#include "bitwright/core/error.h"
#include "bitwright/data/rows.h"
#include "bitwright/data/state_inputs.h"
#include "bitwright/measure/evaluator.h"
#include "bitwright/onnx/kept_state.h"

namespace bitwright {
namespace {

std::vector<Tensor> run_naming_source(const Executable& candidate, const Batch& batch, const Feeds& feeds) {
  try {
    return candidate.run(feeds);
  } catch (const Refused& refusal) {
    throw Refused(fmt::format("{}: {}", batch.source, refusal.what()));
  }
}

/// Returns the samples, and those before each in its stream.
Samples with_past(const Samples& samples, std::size_t warm_up) {
  Samples all{samples.dataset};
  for (const std::size_t index : samples.indices) {
    const std::size_t first = std::max({samples.dataset->stream_start(index), index - std::min(index, warm_up),
                                        all.indices.empty() ? 0 : all.indices.back() + 1});
    for (std::size_t earlier = first; earlier <= index; ++earlier) all.indices.push_back(earlier);
  }
  return all;
}

/// Returns as many rows as users batch, and as are sure to fit in memory.
std::int64_t rows_to_join(const Batch& batch, std::span<const Tensor> outputs) {
  constexpr double most_rows = 256;
  constexpr double most_bytes = 64 << 20;
  auto bytes = static_cast<double>(bytes_in(outputs));
  // Activations are some times as large as a picture, and far larger than the tokens of a text.
  for (const auto& [name, input] : batch.inputs)
    bytes += static_cast<double>(input.bytes().size()) * (is_float(input.type()) ? 16 : 4096);
  return static_cast<std::int64_t>(std::min(most_rows, most_bytes * static_cast<double>(batch.samples) / bytes));
}

/// These batches are run as one. The first of them are at these positions among the samples that are scored.
struct JoinedBatches {
  std::vector<std::size_t> positions;
  std::vector<Batch> batches;
  std::int64_t rows = 0;
};

/// If all the samples make only a small batch, its range would flatter. So others of their dataset join them.
void fill_up(JoinedBatches& group, const Samples& samples, const RowInputs& inputs, std::int64_t most_rows) {
  if (group.positions.size() < samples.indices.size()) return;
  const std::uint64_t likeness = inputs.likeness_of(group.batches[0]);
  for (const std::size_t index : Samples::all_of(*samples.dataset).spread(2 * most_rows).indices) {
    if (std::ranges::binary_search(samples.indices, index)) continue;
    Batch batch = samples.dataset->read(index);
    const std::int64_t rows = inputs.rows_in(batch);
    if (rows == 0 || inputs.likeness_of(batch) != likeness) continue;
    if (group.rows + rows > most_rows) break;
    group.rows += rows;
    group.batches.push_back(std::move(batch));
  }
}

Quality quality_of_parts(const std::vector<std::vector<BatchScore>>& scores, const Tasks& tasks) {
  std::vector<BatchScore> all;
  std::ranges::copy(scores | std::views::join, back_inserter(all));
  return quality_of(std::move(all), tasks);
}

bool is_clearly_worse(const Quality& a, const Quality& b) {
  constexpr double least_gap_db = 1.5;
  return accuracy_db(a) <= accuracy_db(b) - least_gap_db;
}

/// The rows of a batch share one range, which its largest row sets. So they are not independent, and the next batch
/// may differ by most of what that range costs.
void widen_intervals(Quality& joined, std::int64_t rows, double lost_db) {
  const double batches = std::max(static_cast<double>(joined.samples) / static_cast<double>(rows), 1.0);
  const double doubt_db = 0.75 * lost_db / std::sqrt(batches);
  for (MetricValue& own : joined.metrics) {
    const TaskMetric& metric = metric_named(own.metric);
    const double loss = metric.scale.loss(own.value);
    if (metric.kind != TaskMetric::Loss::power || !own.interval || !(loss > 0) || !std::isfinite(loss)) continue;
    const auto widened = [&](double end, bool is_worse) {
      const double reach_db = std::hypot(10 * std::log10(metric.scale.loss(end) / loss), doubt_db);
      return metric.scale.value(loss * std::pow(10, (is_worse ? reach_db : -reach_db) / 10));
    };
    own.interval = {widened(own.interval->first, metric.is_higher_better()),
                    widened(own.interval->second, !metric.is_higher_better())};
  }
}

/// Says whether the float model is more accurate in the first than in the second, unless that may be chance.
std::optional<bool> labels_favour(const Quality& first, const Quality& second) {
  if (!first.float_accuracy || !second.float_accuracy) return std::nullopt;
  const double mean = (*first.float_accuracy + *second.float_accuracy) / 2;
  const double lead = *first.float_accuracy - *second.float_accuracy;
  const double standard_error = std::sqrt(2 * mean * (1 - mean) / static_cast<double>(first.samples));
  return std::abs(lead) > 2 * standard_error ? std::optional(lead > 0) : std::nullopt;
}

}  // namespace

std::optional<std::vector<Tensor>> rows_of(std::span<const Tensor> tensors, std::int64_t samples, std::int64_t begin,
                                           std::int64_t end) {
  std::vector<Tensor> rows;
  bool has_any = false;
  for (const Tensor& tensor : tensors) {
    const bool is_there = tensor.type() != ElemType::undefined;
    if (is_there && (tensor.rank() == 0 || tensor.shape()[0] != samples)) return std::nullopt;
    rows.push_back(is_there ? tensor.rows(begin, end) : tensor);
    has_any |= is_there;
  }
  return has_any ? std::optional(rows) : std::nullopt;
}

Batch part_of(Batch batch, std::int64_t begin, std::int64_t end) {
  for (auto& [name, input] : batch.inputs) {
    if (input.rank() > 0 && input.shape()[0] == batch.samples) input = input.rows(begin, end);
  }
  if (batch.labels) {
    const std::int64_t per_sample = batch.labels->size() / batch.samples;
    batch.labels = batch.labels->rows(begin * per_sample, end * per_sample);
  }
  batch.samples = end - begin;
  return batch;
}

std::vector<BatchScore> Evaluator::score_one(const Samples& samples, const Batch& batch,
                                             const std::vector<Tensor>& wanted, std::span<const Tensor> actual) const {
  // An interval needs about this many parts to show how they scatter, so a few large batches are cut up.
  constexpr std::int64_t enough_parts = 32;
  const std::int64_t count = std::min(batch.samples, enough_parts / std::ssize(samples.indices));
  const bool can_cut = count > 1 && rows_of(wanted, batch.samples, 0, 1) && rows_of(actual, batch.samples, 0, 1) &&
                       std::ranges::none_of(tasks_.outputs, &OutputTask::is_time_major);
  if (!can_cut) return {score_batch(tasks_, wanted, actual, batch)};
  std::vector<BatchScore> parts;
  for (std::int64_t part = 0; part < count; ++part) {
    const std::int64_t begin = part * batch.samples / count;
    const std::int64_t end = (part + 1) * batch.samples / count;
    const auto own = [&](std::span<const Tensor> all) {
      return rows_of(all, batch.samples, begin, end).value_or(wanted);
    };
    parts.push_back(score_batch(tasks_, own(wanted), own(actual), part_of(batch, begin, end)));
    parts.back().continues_batch = part > 0;
  }
  return parts;
}

Evaluator::Scores Evaluator::score_batches(const JudgedModel& candidate, const Samples& samples, std::size_t warm_up,
                                           std::string_view stage) {
  // If it cannot be loaded, no batch is to blame.
  if (!is_unloaded_) reference();
  Scores scores(samples.indices.size());
  const auto goes_on = [&](std::size_t index) {
    return !tasks_.states.empty() && samples.dataset->stream_start(index) < index;
  };
  const bool has_state = std::ranges::any_of(samples.indices, goes_on);
  const Samples all = with_past(samples, has_state ? warm_up : 0);
  if (!has_state)
    candidate.announce(all.indices.size(), [&](std::size_t i) { return all.dataset->read(all.indices[i]).inputs; });
  std::vector<Tensor> last;
  const auto run_one = [&](std::size_t step, const Batch& batch) {
    const std::size_t index = all.indices[step];
    Feeds feeds = batch.inputs;
    if (step > 0 && all.indices[step - 1] + 1 == index && goes_on(index))
      feed_back(original_, tasks_.states, last, feeds);
    const std::vector<Tensor> actual = run_naming_source(candidate, batch, feeds);
    if (has_state) last = actual;
    const auto position = std::ranges::lower_bound(samples.indices, index) - samples.indices.begin();
    if (samples.indices.at(position) == index)
      scores[position] = score_one(samples, batch, expected(samples.dataset, index, batch), actual);
  };
  for_each_batch(all.stream(), has_state ? 1 : context_.workers(), stage, context_.monitor(), run_one);
  return scores;
}

Quality Evaluator::rescore_streamed(Quality from_zeros, const JudgedModel& candidate, const Samples& samples,
                                    std::size_t warm_up, std::string_view stage) {
  if (!candidate.streaming()) return from_zeros;
  const auto original = load_streaming(*exact_backend_, original_, true);
  const Samples all = with_past(samples, warm_up);
  const auto starts = [&](std::size_t step) {
    const std::size_t index = all.indices[step];
    return step == 0 || all.indices[step - 1] + 1 < index || all.dataset->stream_start(index) == index;
  };
  if (std::ranges::all_of(std::views::iota(std::size_t{0}, all.indices.size()), starts)) return from_zeros;
  const auto feeds_for = [&](std::size_t step, Feeds feeds) {
    if (starts(step)) feeds[stream_start_key] = Tensor::scalar(1.0F);
    return feeds;
  };
  const JudgedModel& streaming = *candidate.streaming();
  streaming.announce(all.indices.size(),
                     [&](std::size_t step) { return feeds_for(step, all.dataset->read(all.indices[step]).inputs); });
  Scores scores;
  std::vector<Tensor> wanted;
  std::vector<Tensor> actual;
  for_each_batch(all.stream(), 1, stage, context_.monitor(), [&](std::size_t step, const Batch& batch) {
    const auto feeds_after = [&](const std::vector<Tensor>& last) {
      Feeds feeds = feeds_for(step, batch.inputs);
      if (!starts(step)) feed_back(original_, tasks_.states, last, feeds);
      return feeds;
    };
    wanted = original->run(feeds_after(wanted));
    actual = run_naming_source(streaming, batch, feeds_after(actual));
    if (all.indices[step] == samples.indices[scores.size()])
      scores.push_back(score_one(samples, batch, wanted, actual));
  });
  Quality streamed = quality_of_parts(scores, tasks_);
  streamed.is_streamed = true;
  const bool counts = labels_favour(streamed, from_zeros)
                          .value_or(needs_kept_state(original_) || is_clearly_worse(streamed, from_zeros));
  return counts ? streamed : from_zeros;
}

std::int64_t Evaluator::rescore_joined(Scores& scores, const JudgedModel& candidate, const Samples& samples,
                                       std::string_view stage) {
  const RowInputs inputs(original_);
  const auto rescore = [&](const JoinedBatches& group) {
    const Batch whole = inputs.joined(group.batches);
    const std::vector<Tensor> actual = run_naming_source(candidate, whole, whole.inputs);
    for (std::int64_t i = 0, begin = 0; i < std::ssize(group.positions); ++i) {
      const std::int64_t end = begin + inputs.rows_in(group.batches[i]);
      const auto own = rows_of(actual, group.rows, std::exchange(begin, end), end);
      if (!own) continue;
      const std::vector<Tensor> wanted =
          expected(samples.dataset, samples.indices[group.positions[i]], group.batches[i]);
      scores[group.positions[i]] = score_one(samples, group.batches[i], wanted, *own);
    }
  };
  const Batch first = samples.dataset->read(samples.indices.at(0));
  const std::int64_t most_rows = rows_to_join(first, expected(samples.dataset, samples.indices[0], first));
  std::map<std::uint64_t, JoinedBatches> waiting;
  std::size_t position = 0;
  std::int64_t largest = 0;
  const auto next = [&]() -> std::optional<Task> {
    while (position < samples.indices.size() || !waiting.empty()) {
      auto full = waiting.begin();
      if (position < samples.indices.size()) {
        const Batch batch = samples.dataset->read(samples.indices[position]);
        full = waiting.try_emplace(inputs.likeness_of(batch)).first;
        full->second.positions.push_back(position++);
        full->second.batches.push_back(batch);
        full->second.rows += inputs.rows_in(batch);
        if (full->second.rows + batch.samples <= most_rows && inputs.rows_in(batch) > 0) continue;
      }
      JoinedBatches group = std::move(waiting.extract(full).mapped());
      if (group.batches.size() < 2 || inputs.rows_in(group.batches.back()) == 0) continue;
      fill_up(group, samples, inputs, most_rows);
      largest = std::max(largest, group.rows);
      return Task{[&rescore, group] { rescore(group); }, group.positions.size()};
    }
    return std::nullopt;
  };
  run_tasks(next, samples.indices.size(), context_.workers(), stage, context_.monitor());
  return largest;
}

Quality Evaluator::score(const JudgedModel& candidate, const Samples& samples, std::string_view stage) {
  Scores scores = score_batches(candidate, samples, SIZE_MAX, stage);
  Quality apart = rescore_streamed(quality_of_parts(scores, tasks_), candidate, samples, SIZE_MAX, stage);
  if (!candidate.shares_ranges() || samples.indices.size() < 2 || !has_independent_rows(*samples.dataset)) return apart;
  const std::int64_t rows = rescore_joined(scores, candidate, samples, stage);
  Quality joined = quality_of_parts(scores, tasks_);
  if (!is_clearly_worse(joined, apart)) return apart;
  joined.batching = {rows, accuracy_db(apart) - accuracy_db(joined)};
  widen_intervals(joined, rows, joined.batching->second);
  return joined;
}

Quality Evaluator::score_quickly(const JudgedModel& candidate, const Samples& samples, std::string_view stage) {
  constexpr std::size_t warm_up = 256;
  const Scores scores = score_batches(candidate, samples, warm_up, stage);
  return rescore_streamed(quality_of_parts(scores, tasks_), candidate, samples, warm_up, stage);
}

Quality Evaluator::score_original(const Samples& samples) {
  reference();
  Scores scores(samples.indices.size());
  for_each_batch(samples.stream(), context_.workers(), "running float", context_.monitor(),
                 [&](std::size_t position, const Batch& batch) {
                   const std::vector<Tensor> outputs = expected(samples.dataset, samples.indices[position], batch);
                   scores[position] = {score_batch(tasks_, outputs, outputs, batch)};
                 });
  return quality_of_parts(scores, tasks_);
}

}  // namespace bitwright
