/// What is learnt from the samples: the ranges of activations, and the Hessians of layers.
#pragma once

#include <array>
#include <memory>

#include "bitwright/measure/split.h"
#include "bitwright/observe/collect.h"
#include "bitwright/plan/mapping.h"
#include "bitwright/plan/plan.h"
#include "bitwright/plan/step.h"
#include "bitwright/refine/input_statistics.h"

namespace bitwright {

/// Returns true if some rule of the mappings takes a moving average.
bool averages_batches(std::span<const Mapping> mappings);

struct RangeStatistics {
  Statistics whole;
  /// These are of the two halves of the samples that steps are fitted on. Activation equalization needs them.
  std::optional<std::array<Statistics, 2>> halves;
  /// If the samples are cut from a few sources, this counts them, and each is in one half only.
  std::size_t sources = 0;
};

/// Each thing is gathered once, when it is first needed, and then serves every candidate of a job. Calls may overlap
/// once they have nothing left to gather.
class Calibration {
 public:
  /// `model` is the prepared one. The first three must outlive this. If layers `repeat`, as in a search, their fitted
  /// weights are kept.
  Calibration(const Model& model, const Target& target, const Split& split, const RefineOptions& options,
              const Context& context, bool repeat = false);

  const RefineOptions& options() const { return options_; }

  /// Lets the collection of ranges stop after that many batches, if they have settled.
  void allow_early_stop(std::size_t least_batches) { least_batches_ = least_batches; }
  /// Collects ranges if any of the mappings needs them, and returns whether one does. There is only one pass, so name
  /// every mapping that will be planned.
  bool collect_for(std::span<const Mapping> mappings);
  /// Returns null if the mapping needs no ranges, or there is nothing to take them from.
  const RangeStatistics* ranges_for(const Mapping& mapping);
  /// Collects the same again, for a model whose channels were scaled.
  RangeStatistics collect(const Model& model) const;

  /// Gathers the Hessians that are still missing. Four-bit weights need them gathered `thoroughly`.
  void observe_inputs(const std::vector<NodeId>& layers, bool thoroughly);
  const InputStatisticsByLayer& inputs() const { return inputs_; }
  /// It is there once inputs have been observed.
  const Products& products() const { return *products_; }

  /// It holds a layer's latest few quantizers, each after a hash of what it was fitted from.
  using FittedWeights = std::vector<std::pair<std::uint64_t, Quantizer>>;
  /// Returns null unless layers repeat.
  FittedWeights* fitted_weights(NodeId id) { return repeat_ ? &fitted_.at(id) : nullptr; }

 private:
  const Model& model_;
  const Target& target_;
  const Split& split_;
  RefineOptions options_;
  Context context_;
  bool repeat_;
  CollectOptions collect_options_;
  std::optional<std::size_t> least_batches_;
  std::optional<RangeStatistics> ranges_;
  std::unique_ptr<Products> products_;
  InputStatisticsByLayer inputs_;
  /// Each layer that has been observed has an entry.
  std::map<NodeId, FittedWeights> fitted_;
};

}  // namespace bitwright
