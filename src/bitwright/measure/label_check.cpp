// Labels that cannot be right would make any model look as good as float, so they are refused.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>

#include "bitwright/core/convert.h"
#include "bitwright/core/error.h"
#include "bitwright/measure/decisions.h"
#include "bitwright/measure/interval.h"
#include "bitwright/measure/task_inference.h"

namespace bitwright {
namespace {

/// For each label, it has the first batch that has it.
std::map<std::int64_t, std::size_t> labels_in(Dataset& data) {
  std::map<std::int64_t, std::size_t> seen;
  for (std::size_t index = 0; index < data.size(); ++index) {
    std::optional<Ints> labels = data.known_labels(index);
    if (!labels) labels = to_vector<std::int64_t>(data.read(index).labels.value_or(Tensor::list(Ints{})));
    for (const std::int64_t label : *labels) seen.try_emplace(label, index);
  }
  seen.erase(ignored_label);
  return seen;
}

struct Guesses {
  /// For each class, this counts its labels and the model's decisions for it.
  std::map<std::int64_t, std::pair<double, double>> counts;
  double right = 0;
  double total = 0;

  void add(std::int64_t label, std::int64_t decision) {
    ++counts[label].first;
    ++counts[decision].second;
    right += label == decision ? 1 : 0;
    ++total;
  }

  /// Shuffled labels are often right where the classes are uneven. Where one class has nearly all, so are true ones.
  double chance(double among_even) const {
    double shuffled = 0;
    for (const auto& [label, count] : counts) {
      if (count.first > 0.9 * total) return among_even;
      shuffled += count.first * count.second / (total * total);
    }
    return std::max(shuffled, among_even);
  }
};

/// Returns float's accuracy if it is sure to be poor, and no better than chance.
std::optional<double> accuracy_at_chance(const Tasks& tasks, std::size_t position, double among_even, Dataset& data,
                                         const Executable& reference, const Context& context) {
  constexpr std::size_t most_batches = 600;
  constexpr double sure_quantile = 2.6;
  // Samples are often sorted, so even the first few must come from all over.
  std::vector<std::size_t> order = Samples::all_of(data).spread(most_batches).indices;
  std::ranges::sort(order, {},
                    [](std::size_t index) { return std::fmod(static_cast<double>(index) * std::numbers::phi, 1.0); });
  Guesses guesses;
  // Several batches run at once, but they count one by one, so the threads decide nothing.
  std::vector<std::pair<Ints, Ints>> wave(context.workers());
  const auto guess = [&](std::size_t i, const Batch& batch) {
    wave[i] = {to_vector<std::int64_t>(batch.labels.value_or(Tensor::list(Ints{}))),
               decisions(tasks.outputs[position], reference.run(batch.inputs)[position])};
  };
  for (std::size_t done = 0; done < order.size(); ++done) {
    context.monitor().progress("checking labels", done, order.size());
    if (done % wave.size() == 0) {
      const auto next = std::span(order).subspan(done, std::min(wave.size(), order.size() - done));
      for_each_batch(Samples{&data, {next.begin(), next.end()}}.stream(), context.workers(), "", silent(), guess);
    }
    const auto& [labels, classes] = wave[done % wave.size()];
    for (std::size_t i = 0; i < labels.size() && labels.size() == classes.size(); ++i) {
      if (labels[i] != ignored_label) guesses.add(labels[i], classes[i]);
    }
    // Among few classes, it takes a while to see how even they are.
    if (guesses.right > 2 && guesses.total > 48 * among_even &&
        wilson_interval(guesses.right / guesses.total, guesses.total, sure_quantile).first >
            guesses.chance(among_even) + 0.02)
      return std::nullopt;
  }
  const double accuracy = guesses.right / guesses.total;
  const double chance = guesses.chance(among_even);
  const bool is_poor = wilson_interval(accuracy, guesses.total).second < chance + 0.3 * (1 - chance);
  return is_poor ? std::optional(accuracy) : std::nullopt;
}

}  // namespace

bool check_labels(const Tasks& tasks, Dataset& data, const Executable& reference, bool runs_alone,
                  const Context& context) {
  Monitor& monitor = context.monitor();
  const auto task = std::ranges::find_if(tasks.outputs, &OutputTask::has_labels);
  const Batch first = data.read(0);
  if (!first.labels) return true;
  const auto position = static_cast<std::size_t>(task - tasks.outputs.begin());
  const Tensor output = task == tasks.outputs.end()
                            ? Tensor()
                            : within(first.source, [&] { return reference.run(first.inputs); })[position];
  const std::int64_t rows = task == tasks.outputs.end() ? 0 : std::ssize(decisions(*task, output));
  if (rows == 0 || output.type() == ElemType::string || rows != first.labels->size()) {
    if (!first.are_labels_guessed)
      monitor.warn(fmt::format("'labels' does not hold one class for each row of '{}', so accuracy is not measured",
                               tasks.outputs[0].output));
    return false;
  }

  const std::map<std::int64_t, std::size_t> labels = labels_in(data);
  if (labels.empty()) return false;
  // An output that holds its classes already may number them in any way.
  const std::int64_t classes = task->is_thresholded ? 2 : task->holds_classes ? 0 : output.size() / rows;
  std::string fault;
  if (const auto& [label, index] = labels.begin()->first < 0 ? *labels.begin() : *labels.rbegin();
      classes > 0 && (label < 0 || label >= classes)) {
    fault = fmt::format("{} has the label {}, and the classes of '{}' run from 0 to {}", data.read(index).source, label,
                        task->output, classes - 1);
  } else if (runs_alone) {
    const double chance =
        1 / static_cast<double>(classes > 0 ? classes : std::max<std::int64_t>(std::ssize(labels), 2));
    if (const auto accuracy = accuracy_at_chance(tasks, position, chance, data, reference, context))
      fault = fmt::format(
          "the float model gets {:.0f}% of the labels right, in {} and the rest, which is no better than chance",
          100 * *accuracy, first.source);
  }
  if (fault.empty()) return true;
  if (!first.are_labels_guessed)
    fail(
        "{}; number the labels from 0 as the model does and check how the samples are prepared, or leave the labels "
        "out",
        fault);
  monitor.note(fmt::format("the sub-folders are not taken for labels after all: {}", fault));
  return false;
}

}  // namespace bitwright
