#include "bitwright/measure/streams.h"

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/core/metrics.h"
#include "bitwright/core/text.h"
#include "bitwright/data/memory.h"
#include "bitwright/data/state_inputs.h"
#include "bitwright/onnx/kept_state.h"

namespace bitwright {
namespace {

bool is_all_zero(const Tensor& tensor) { return tensor.bytes().find_first_not_of('\0') == std::string_view::npos; }

/// The user may have recorded the states with another runtime.
bool is_nearly(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && (a == b || error_between(a, b).value_or(ErrorSums{1, 1}).sqnr_db() > 50);
}

/// Returns the inputs that take an output in most of a few pairs of neighbouring samples.
StateNames chained_states(const Model& model, Dataset& data, const Executable& reference) {
  constexpr std::size_t most_pairs = 4;
  Samples firsts = Samples::all_of(data);
  firsts.indices.pop_back();
  firsts = firsts.spread(most_pairs);
  std::map<std::pair<std::string, std::string>, std::size_t> votes;
  for (const std::size_t index : firsts.indices) {
    const Batch batch = data.read(index);
    const Batch next = data.read(index + 1);
    const std::vector<Tensor> outputs = within(batch.source, [&] { return reference.run(batch.inputs); });
    for (const Port& input : model.inputs()) {
      const Tensor& taken = next.inputs.at(input.name);
      // An input that never changes would match an output that only passes it on.
      if (taken == batch.inputs.at(input.name)) continue;
      for (std::size_t i = 0; i < model.outputs().size(); ++i) {
        if (could_feed(model.outputs()[i], input) && is_nearly(taken, outputs[i]))
          ++votes[{input.name, model.outputs()[i].name}];
      }
    }
  }
  StateNames states;
  for (const auto& [pair, count] : votes) {
    if (2 * count >= firsts.indices.size()) states.insert(pair);
  }
  return states;
}

/// Returns those of the graph's likely states for which the samples give only zeros, and whose output keeps its shape.
StateNames unrecorded_states(const Model& model, Dataset& data, const Executable& reference, StateNames likely) {
  constexpr std::size_t most_batches = 16;
  for (const std::size_t index : Samples::all_of(data).spread(most_batches).indices) {
    if (likely.empty()) return {};
    const Batch batch = data.read(index);
    std::erase_if(likely, [&](const auto& state) { return !is_all_zero(batch.inputs.at(state.first)); });
  }
  const Batch first = data.read(0);
  Feeds next = first.inputs;
  feed_back(model, likely, within(first.source, [&] { return reference.run(first.inputs); }), next);
  std::erase_if(
      likely, [&](const auto& state) { return next.at(state.first).shape() != first.inputs.at(state.first).shape(); });
  return likely;
}

class RecordedStreams final : public Dataset {
 public:
  /// `resets` are the states that the user has recorded. Where they are all zeros, a stream starts.
  RecordedStreams(const Model& model, Dataset& data, const Executable& reference, const StateNames& states,
                  const StateNames& resets, Monitor& monitor)
      : files_(data.files()) {
    Batch last;
    std::vector<Tensor> outputs;
    const auto next = [&]() -> std::optional<Batch> {
      const std::size_t index = starts_.size();
      if (index == data.size()) return std::nullopt;
      Batch batch = data.read(index);
      batch.states = states;
      const bool is_reset = !resets.empty() && std::ranges::all_of(resets, [&](const auto& state) {
        return is_all_zero(batch.inputs.at(state.first));
      });
      const bool goes_on = index > 0 && batch.stream == last.stream && batch.samples == last.samples && !is_reset;
      starts_.push_back(goes_on ? starts_.back() : index);
      if (goes_on) feed_back(model, states, outputs, batch.inputs);
      outputs = within(batch.source, [&] { return reference.run(batch.inputs); });
      return last = batch;
    };
    batches_ = spool({next, data.size()}, monitor);
  }

  std::size_t size() const override { return starts_.size(); }
  Batch read(std::size_t index) override { return batches_->read(index); }
  std::vector<Path> files() const override { return files_; }
  std::size_t stream_start(std::size_t index) const override { return starts_.at(index); }

 private:
  std::vector<Path> files_;
  std::vector<std::size_t> starts_;
  std::unique_ptr<Dataset> batches_;
};

}  // namespace

bool may_have_state(const Model& model) {
  if (keeps_state(model)) return true;
  return model.inputs().size() > 1 && std::ranges::any_of(model.inputs(), [&](const Port& input) {
           return std::ranges::any_of(model.outputs(), [&](const Port& output) { return could_feed(output, input); });
         });
}

Streams record_streams(const Model& model, Dataset& data, const Executable& reference, Monitor& monitor) {
  const StateNames chained = chained_states(model, data, reference);
  StateNames states = data.read(0).states;
  states.insert(chained.begin(), chained.end());
  const StateNames likely = likely_states(model, states);
  states.merge(unrecorded_states(model, data, reference, likely));
  if (!states.empty() || keeps_state(model))
    return {states, std::make_shared<RecordedStreams>(model, data, reference, states, chained, monitor)};
  if (!likely.empty()) {
    const auto& [input, output] = *likely.begin();
    monitor.note(
        fmt::format("the samples of '{0}' are not the '{1}' of the sample before, so each sample runs by itself; "
                    "--state {0}={1} feeds it back",
                    input, output));
  }
  return {};
}

}  // namespace bitwright
