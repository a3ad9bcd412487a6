#include "bitwright/compare/recorder.h"

#include <ranges>
#include <stdexcept>

#include "bitwright/core/spill.h"
#include "bitwright/observe/observers.h"
#include "bitwright/quant/lower.h"

namespace bitwright {
namespace {

/// The runtime calls a tap on the thread that runs the model.
thread_local Recording* current = nullptr;

void record(std::size_t tap, const Tensor& borrowed) {
  const bool borrows = bit_width(borrowed.type()) > 0;
  current->taps.at(tap).push_back(
      borrows ? Tensor(borrowed.type(), borrowed.shape(), Bytes::adopt(std::string(borrowed.bytes()))) : borrowed);
}

}  // namespace

// Nothing reads such a tap: between a DQ and its reader, it would keep the two from being fused.
std::size_t Recorder::tap_in_scope(ValueId id, NodeId neighbour) {
  const GraphId scope = graph_[neighbour].scope;
  const auto [known, is_new] = taps_.try_emplace({id, scope}, taps_.size());
  if (is_new) graph_.insert_after(neighbour, tap_of(graph_, id, known->second, scope));
  return known->second;
}

UnitTaps Recorder::tap(const std::vector<ValueId>& inputs, ValueId output) {
  const NodeId last = graph_[output].producer;
  UnitTaps taps{.output = tap_in_scope(output, last)};
  for (const ValueId input : inputs) taps.inputs.push_back(tap_in_scope(input, last));
  return taps;
}

void Recorder::open(const Plan& plan, const Context& context) {
  const SessionOptions options{.listener = record, .keeps_memory = false};
  Loadable model = Loadable::of(plan.kernels.empty() ? graph_ : lower(graph_, plan).model, context.runtime, options);
  if (context.borrows_weights && !plan.kernels.empty())
    spill(transformed(std::views::iota(std::size_t{0}, model.weights.size()),
                      [&](std::size_t i) { return &model.weights[i].tensor; }));
  session_ = context.open(model, options);
}

Recording Recorder::run(const Feeds& feeds) const {
  if (!session_) throw std::logic_error("a recorder runs before it is opened");
  Recording recording{.taps = std::vector<Calls>(taps_.size())};
  current = &recording;
  recording.outputs = run_on_samples(*session_, feeds);
  return recording;
}

}  // namespace bitwright
