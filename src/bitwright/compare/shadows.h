/// Trying every candidate config of every layer, each on the float model's own inputs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bitwright/compare/isolated_layer.h"
#include "bitwright/compare/recorder.h"
#include "bitwright/compare/units.h"
#include "bitwright/data/dataset.h"
#include "bitwright/observe/statistics.h"
#include "bitwright/plan/multi_mapping.h"
#include "bitwright/plan/target.h"
#include "bitwright/rewrite/schedule.h"

namespace bitwright {

struct ShadowOptions {
  MultiMapping mapping;
  Target target = load_target();
  RewriteOptions rewrites;
  /// Keeps each output of each layer and candidate. Memory then grows with the samples.
  bool keep_tensors = false;
};

struct ShadowCandidate {
  /// With the global config's settings in its gaps.
  Config config;
  /// What the layer gets, which is less than the config asks where the target has no such kernel. Set by `convert`.
  std::optional<Precision> precision;
  /// The SQNR of each run, with the float output as the signal.
  std::vector<double> scores;
  std::vector<Tensor> outputs;

  /// Of the scores, each within ±300 dB. Empty before the first run.
  std::optional<double> mean() const;
};

struct ShadowLayer {
  Origin origin;
  /// One for each slot; empty where that has no config for the layer.
  std::vector<std::optional<ShadowCandidate>> candidates;
  std::vector<Tensor> float_outputs;

  /// The candidate with the highest mean, counted from 1; the first of equals.
  std::optional<std::size_t> best() const;
};

struct ShadowResult {
  std::string target;
  std::size_t slots = 0;
  std::uint64_t samples = 0;
  std::vector<ShadowLayer> layers;
  /// Gives each layer its best candidate.
  Mapping winners;
  std::vector<std::string> warnings;
};

/// Call `calibrate`, `convert`, `run` and `extract`, in that order. Each throws `Error` if it comes too early.
class Shadows {
 public:
  /// Finds the layers and their candidates. Throws `Error` if there are none, or if the model is quantized.
  Shadows(const Model& model, ShadowOptions options, const Context& context);

  /// Whether any candidate needs ranges, so that `calibrate` must be called.
  bool needs_calibration() const;
  void calibrate(const BatchStream& batches, const Context& context);
  /// In place of samples.
  void calibrate(const Statistics& statistics);
  void convert(const Context& context);
  /// It may be called again with more samples.
  void run(const BatchStream& batches, const Context& context);
  /// At any stage.
  ShadowResult extract() const;

 private:
  struct Entry {
    Unit unit;
    IsolatedLayer isolated;
    UnitTaps taps;
    /// By slot. A candidate that an earlier slot has too has none.
    std::vector<std::optional<LayerRunner>> runners;
  };
  struct Trial;

  void find_layers();
  std::vector<Config> static_configs() const;
  void convert(Entry& entry, ShadowLayer& layer, const Context& context) const;
  std::vector<Trial> try_batch(const Feeds& feeds) const;

  ShadowOptions options_;
  Model model_;
  std::vector<Entry> entries_;
  std::vector<ShadowLayer> layers_;
  std::optional<Statistics> statistics_;
  std::optional<Recorder> recorder_;
  std::uint64_t samples_ = 0;
};

}  // namespace bitwright
