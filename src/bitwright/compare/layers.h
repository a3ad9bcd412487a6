/// How far each layer of one model is from its counterpart in another.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bitwright/compare/side_by_side.h"
#include "bitwright/measure/quality.h"

namespace bitwright {

/// A's tensor is the reference. Both are float32, of one shape.
using Metric = std::function<double(const Tensor& reference, const Tensor& other)>;

/// One kind of tensor of one layer, in both models.
struct Track {
  enum class Kind : std::uint8_t {
    weight,
    node_input,
    node_output,
    /// B's output, against what A's layer makes of B's inputs.
    local_output,
  };

  Kind kind = Kind::node_output;
  /// Which operand it is, and which of a Concat's; for weights, which of them.
  int index_of_arg = 0;
  int index_within_arg = 0;
  /// The nodes that give it, or the inputs of the models, which have no operator.
  Origin producer_a;
  Origin producer_b;
  /// Empty until something is compared.
  std::optional<ErrorSums> error;
  /// The mean over the runs of each of the user's metrics.
  std::map<std::string, double> metrics;
  /// One for each run, if they are kept.
  std::vector<Tensor> a;
  std::vector<Tensor> b;
};

std::string to_string(Track::Kind kind);

struct LayerComparison {
  Origin a;
  Origin b;
  /// B's. Empty for a form that a plan cannot hold.
  std::optional<Precision> precision;
  std::vector<Track> tracks;
  /// Why a figure is missing.
  std::string notice;

  /// Over all its tracks of that kind.
  std::optional<ErrorSums> error(Track::Kind kind) const;
};

struct LogOptions {
  /// Compares the operands of each layer too.
  bool inputs = false;
  /// Memory then grows with the samples.
  bool keep_tensors = false;
  /// By name. They are called one at a time.
  std::map<std::string, Metric> metrics;
};

/// One entry for each pair, with its weights compared.
std::vector<LayerComparison> compare_weights(const View& a, const View& b, const Matching& matching,
                                             const WeightExtractors& extractors, const LogOptions& options,
                                             const Context& context);

/// Adds the tracks of activations to `layers`, in one pass, and calls back with each batch and its outputs.
void compare_activations(std::vector<LayerComparison>& layers, const SideBySide& models, const Samples& samples,
                         const LogOptions& options, const Context& context,
                         const std::function<void(std::size_t, const Batch&, const Outputs&)>& on_outputs);

/// The precision of the unit's layer, or else of its last node, in the view's running graph.
std::optional<Precision> precision_of(const View& view, const Unit& unit);

}  // namespace bitwright
