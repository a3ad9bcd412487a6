/// How each output of one model is read and judged.
#pragma once

#include <optional>
#include <vector>

#include "bitwright/data/dataset.h"
#include "bitwright/plan/task.h"

namespace bitwright {

/// A row that has this label does not count, as in PyTorch.
constexpr std::int64_t ignored_label = -100;

/// These are neighbouring columns of an output that is read as a table, with one row for each box.
struct Columns {
  std::size_t output = 0;
  std::int64_t width = 1;
  /// The rows run along the last axis.
  bool is_transposed = false;
  std::int64_t first = 0;
  std::int64_t count = 1;
};

struct DetectionLayout {
  enum class Activation : std::uint8_t { none, sigmoid, softmax };

  Columns boxes;
  Columns scores;
  std::optional<Columns> objectness;
  std::optional<Columns> classes;
  /// A box is its centre and size, and not two corners.
  bool is_centred = false;
  /// The scores still need this.
  Activation activation = Activation::none;
  std::optional<std::int64_t> background;
  bool needs_suppression = true;
  float threshold = 0.5F;
};

/// This input of a node is judged in place of an output that is made from it.
struct StandIn {
  std::string node;
  std::string op;
  int slot = 0;
  /// The float model has this name for it.
  std::string tensor;
};

struct OutputTask {
  std::string output;
  TaskKind kind = TaskKind::signal;
  /// The classes lie along this axis.
  int axis = -1;
  bool holds_probabilities = false;
  /// Each score is a decision of its own.
  bool is_thresholded = false;
  /// If this is not 0, the logits below it are masked.
  float masked_below = 0;
  /// It holds classes and not their scores, whatever its type.
  bool holds_classes = false;
  /// It holds the classes that TopK picked, of which the first is the decision.
  bool is_ranked = false;
  bool is_time_major = false;
  /// Its values can be compared with float's one by one.
  bool compares_values = true;
  /// This is the blank of CTC, or the background of a mask.
  std::optional<std::int64_t> background;
  /// These name the inputs that mark padding with 0, and that hold the tokens which a causal model predicts.
  std::string padding_input;
  std::string token_input;
  /// Only the output that holds the boxes has this.
  std::optional<DetectionLayout> detections;
  std::optional<StandIn> stand_in;
  /// It is rounded to the length of its output, as a synthesizer's durations are. Any error may shift all of that.
  bool decides_length = false;
  /// Accuracy is measured against the samples' labels.
  bool has_labels = false;
  /// It is the first that is no state. The verdict's `agreement` is of this one, whatever its kind.
  bool is_first = false;
};

struct Tasks {
  /// The model's own outputs come first, in order. Each stand-in follows, under the name of its output.
  std::vector<OutputTask> outputs;
  StateNames states;
  /// The samples show none of what the model is there to find.
  bool finds_nothing = false;

  /// Takes each output for a signal.
  static Tasks plain(const Model& model);

  bool compares_values() const;
  /// Returns a text that tells tasks apart which give other figures. It is empty for those of a plain classifier.
  std::string key() const;
};

/// Adds the stand-ins to the model's outputs. Returns the position there of each task's tensor, if the model has it.
std::vector<std::optional<std::size_t>> add_stand_ins(Model& model, const Tasks& tasks);

}  // namespace bitwright
