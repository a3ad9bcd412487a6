#include "bitwright/measure/kernel_times.h"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "bitwright/core/error.h"
#include "bitwright/graph/operators.h"
#include "bitwright/onnx/kept_state.h"

namespace bitwright {
namespace {

/// The runtime names a fused kernel after one of its nodes or its output, so each name carries its site's position.
/// One past the last site stands for all else.
class Tagger {
 public:
  Tagger(const Model& model, const std::map<NodeId, std::size_t>& sites) : model_(model) {
    for (const auto& [id, site] : sites) rest_ = std::max(rest_, site + 1);
    for (const NodeId id : model_.nodes()) {
      const auto& inputs = model_[id].inputs;
      const auto computed = std::ranges::find_if(
          inputs, [&](ValueId input) { return input != ValueId::none && model_[input].producer != NodeId::none; });
      const bool follows = has(model_[id], Trait::elementwise) && computed != inputs.end();
      owners_[id] = sites.contains(id) ? sites.at(id) : follows ? owners_.at(model_[*computed].producer) : rest_;
    }
  }

  Model tagged(Model lowered) const {
    for (const NodeId id : lowered.nodes()) {
      const std::size_t owner = owner_of(lowered, id);
      rename_node(lowered, id, fmt::format("@{}@n{}", owner, static_cast<int>(id)));
      for (const ValueId output : lowered[id].outputs) {
        if (output != ValueId::none) lowered.set_name(output, fmt::format("@{}@v{}", owner, static_cast<int>(output)));
      }
    }
    return lowered;
  }

  /// Returns the time of each site, then of all else, then of conversions.
  std::vector<double> shares_of(const std::vector<KernelRun>& run) const {
    std::vector<double> seconds(rest_ + 2);
    const auto converts = [&](std::size_t i) {
      return i < run.size() && (run[i].op == "QuantizeLinear" || run[i].op == "DequantizeLinear");
    };
    std::size_t previous = rest_;
    double waiting = 0;
    for (std::size_t i = 0; i < run.size(); ++i) {
      const auto owner = owner_in(run[i].name);
      if (converts(i) || (run[i].op == "Transpose" && !owner && (converts(i - 1) || converts(i + 1)))) {
        seconds.back() += run[i].seconds;
      } else if (owner) {
        seconds[previous = *owner] += run[i].seconds + std::exchange(waiting, 0);
      } else {
        (run[i].op == "ReorderInput" ? waiting : seconds[previous]) += run[i].seconds;
      }
    }
    seconds[previous] += waiting;
    return seconds;
  }

 private:
  /// A node that lowering added belongs to the node whose result it leads to.
  std::size_t owner_of(const Model& lowered, NodeId id) const {
    while (!owners_.contains(id)) {
      const ValueId output = lowered[id].output();
      if (output == ValueId::none) return rest_;
      const bool is_old =
          static_cast<std::size_t>(output) < model_.value_count() && model_[output].producer != NodeId::none;
      if (!is_old && lowered[output].uses.empty()) return rest_;
      id = is_old ? model_[output].producer : lowered[output].uses[0].node;
    }
    return owners_.at(id);
  }

  std::optional<std::size_t> owner_in(const std::string& name) const {
    static const RE2 tag(R"(@(\d+)@)");
    if (std::size_t owner = 0; RE2::PartialMatch(name, tag, &owner) && owner <= rest_) return owner;
    // Outputs keep their names.
    for (const Port& port : model_.outputs()) {
      const NodeId producer = model_[port.value].producer;
      if (producer != NodeId::none && name.starts_with(port.name + "_")) return owners_.at(producer);
    }
    return std::nullopt;
  }

  const Model& model_;
  std::size_t rest_ = 0;
  std::map<NodeId, std::size_t> owners_;
};

/// Returns each place's mean over the quicker half of the runs, less what profiling adds.
std::vector<double> typical_shares(const Tagger& tagger, const Profile& runs, double wall) {
  const auto by_run = transformed(runs, [&](const std::vector<KernelRun>& run) { return tagger.shares_of(run); });
  std::vector<double> typical = tagger.shares_of({});
  const std::size_t half = (runs.size() + 1) / 2;
  for (std::size_t place = 0; place < typical.size(); ++place) {
    auto times = transformed(by_run, [&](const std::vector<double>& run) { return run[place]; });
    std::ranges::sort(times);
    for (std::size_t i = 0; i < half; ++i) typical[place] += times[i] / static_cast<double>(half);
  }
  const double total = std::reduce(typical.begin(), typical.end());
  for (double& seconds : typical) seconds = total > 0 ? seconds * wall / total : 0;
  return typical;
}

/// Loads these models together, and times them in turn with the original.
std::vector<KernelTimes> time_together(const Tagger& tagger, std::span<const Model> lowered, const Batch& batch,
                                       const Evaluator& evaluator, const Context& context) {
  constexpr std::size_t most_events = 6000;
  constexpr std::size_t least_runs = 4;
  constexpr std::size_t most_runs = 40;
  constexpr double enough_seconds = 0.08;
  // Beside a kernel that takes this long, profiling costs nothing.
  constexpr double slow_kernel_seconds = 2e-4;
  std::vector<const Executable*> running{&evaluator.timed_reference()};
  std::vector<std::shared_ptr<Executable>> loaded(lowered.size());
  double quickest = INFINITY;
  for_each_task(lowered.size(), context.workers(), "loading", context.monitor(), [&](std::size_t i) {
    try {
      loaded[i] = evaluator.load(tagger.tagged(lowered[i]), {.profiles = true});
      loaded[i]->run(batch.inputs);
    } catch (const Refused&) {
      loaded[i].reset();
    }
  });
  for (const auto& executable : loaded) {
    if (executable) running.push_back(executable.get());
  }
  const std::size_t nodes = lowered[0].nodes().size() + 1;
  const std::size_t runs = std::clamp(most_events / nodes, least_runs, most_runs);
  std::vector<double> walls;
  double spent = 0;
  for (std::size_t run = 1; run < runs && (run < least_runs || spent < enough_seconds) && walls.empty(); ++run) {
    context.monitor().progress("profiling", run, runs);
    for (const Executable* executable : std::span(running).subspan(1)) {
      const double seconds = executable->time(batch.inputs);
      spent += seconds;
      quickest = std::min(quickest, seconds);
    }
    if (quickest > slow_kernel_seconds * static_cast<double>(nodes))
      walls = best_times(running, {&batch.inputs, 1}, context.monitor());
  }
  std::vector<Profile> profiles(running.size() - 1);
  for_each_task(profiles.size(), context.workers(), "", silent(),
                [&](std::size_t i) { profiles[i] = running[i + 1]->end_profile(); });
  // A loop runs many more kernels than it has nodes.
  const auto loops = [&](const Profile& profile) { return !profile.empty() && profile[0].size() > 4 * nodes; };
  if (walls.empty() || std::ranges::any_of(profiles, loops))
    walls = best_times(running, {&batch.inputs, 1}, context.monitor());
  std::vector<KernelTimes> all(lowered.size());
  for (std::size_t i = 0, position = 0; i < all.size(); ++i) {
    if (!loaded[i]) continue;
    const double whole = walls[position + 1] / walls[0];
    const std::vector<double> shares = typical_shares(tagger, profiles[position++], whole);
    all[i] = {{shares.begin(), shares.end() - 2}, shares.back(), whole};
  }
  return all;
}

}  // namespace

std::vector<KernelTimes> time_kernels(const Model& model, const std::map<NodeId, std::size_t>& sites,
                                      const std::vector<Model>& lowered, const Batch& batch, const Evaluator& evaluator,
                                      const Context& context) {
  // Several such models at once would be the peak of the job's memory.
  constexpr std::uint64_t large_bytes = 32 << 20;
  within(batch.source, [&] { evaluator.reference().run(batch.inputs); });
  if (&evaluator.timed_reference() != &evaluator.reference()) evaluator.timed_reference().time(batch.inputs);
  const Tagger tagger(model, sites);
  const std::size_t at_once = evaluator.original().source.bytes > large_bytes ? 1 : lowered.size();
  std::vector<KernelTimes> all;
  for (std::size_t first = 0; first < lowered.size(); first += at_once)
    std::ranges::move(time_together(tagger, std::span(lowered).subspan(first, at_once), batch, evaluator, context),
                      back_inserter(all));
  return all;
}

}  // namespace bitwright
