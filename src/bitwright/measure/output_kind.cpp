#include "bitwright/measure/output_kind.h"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "bitwright/core/convert.h"
#include "bitwright/core/error.h"
#include "bitwright/core/metrics.h"
#include "bitwright/graph/operators.h"
#include "bitwright/measure/decisions.h"

namespace bitwright {
namespace {

class OutputReader {
 public:
  OutputReader(OutputTask& task, std::size_t position, const Model& model, const OutputOrigin& origin,
               const Probes& probes)
      : task_(task),
        model_(model),
        origin_(origin),
        batch_(probes.batches.at(0)),
        tensors_(transformed(probes.runs, [&](const std::vector<Tensor>& run) { return run[position]; })),
        shape_(tensors_[0].shape()) {
    for (int axis = -1; axis >= (rank() > 1 ? 1 - rank() : -rank()); --axis) {
      if (extent(axis) > 1) wide_axes_.push_back(axis);
    }
    has_many_hot_labels_ =
        labels_fit(1) && !wide_axes_.empty() && std::ranges::any_of(probes.batches, [&](const Batch& batch) {
          const Ints labels = to_vector<std::int64_t>(batch.labels.value_or(Tensor::list(Ints{})));
          const auto ones = std::ranges::count(labels, 1);
          return ones + std::ranges::count(labels, 0) == std::ssize(labels) &&
                 ones * extent(wide_axes_[0]) != std::ssize(labels);
        });
    // A vector with one entry for each sample has no classes.
    if (rank() == 1 && extent(-1) == batch_.samples) wide_axes_.clear();
  }

  void read(std::optional<TaskKind> given) {
    using enum TaskKind;
    const auto is_whole = [](const Tensor& tensor) { return try_convert(tensor, ElemType::int64).has_value(); };
    const bool holds_floats =
        is_float(tensors_[0].type()) && !(origin_.is("ArgMax") && std::ranges::all_of(tensors_, is_whole));
    task_.holds_classes = !holds_floats;
    task_.compares_values = holds_floats;
    find_text_inputs();
    if (holds_floats) study_values();
    task_.kind = given ? *given : holds_floats ? kind_of_floats() : kind_of_decisions();
    if (!holds_floats && (task_.kind == embedding || task_.kind == signal || task_.kind == ctc))
      refuse("holds no floats");
    if (!holds_floats) task_.is_ranked = origin_.is("TopK");
    if (holds_floats && task_.kind != signal && task_.kind != state) settle_scores();
    if (holds_floats && task_.kind == signal) {
      task_.axis = wide_axes_.empty() ? -1 : layer_axis().value_or(-1);
      task_.is_thresholded = wide_axes_.empty() && least_ < 0 && most_ > 0;
    }
    if (task_.kind == mask || task_.kind == ctc) find_background();
    if (task_.kind != tokens || !holds_floats || !is_causal()) task_.token_input.clear();
  }

 private:
  void find_background() {
    using enum TaskKind;
    const auto [usual, share] = most_common(all_decisions());
    if (task_.kind == ctc || share > 0.5) task_.background = usual;
    if (task_.kind == mask && (task_.is_thresholded || tensors_[0].type() == ElemType::boolean)) task_.background = 0;
  }

  int rank() const { return static_cast<int>(shape_.size()); }
  std::int64_t extent(int axis) const { return shape_.at(rank() + axis); }
  bool is_named(const char* pattern) const { return RE2::PartialMatch(task_.output, std::string("(?i)") + pattern); }
  bool is_picture() const { return rank() >= 3 && wide_axes_.size() >= 2 && (rank() > 3 || has_picture_input()); }

  [[noreturn]] void refuse(std::string_view why) const {
    fail("--task: the output '{}' {}, so it cannot be {}; give another task", task_.output, why, to_string(task_.kind));
  }

  bool has_picture_input() const {
    return std::ranges::any_of(batch_.inputs, [&](const auto& input) {
      const Shape& shape = input.second.shape();
      return shape.size() == 4 && !std::ranges::search(shape, std::span(shape_).last(2)).empty();
    });
  }

  bool has_shape_of_input() const {
    return std::ranges::any_of(batch_.inputs, [&](const auto& input) { return input.second.shape() == shape_; });
  }

  /// Such inputs have one entry for each row of the output.
  void find_text_inputs() {
    for (const auto& [name, input] : batch_.inputs) {
      if (rank() != 3 || input.shape() != Shape{shape_[0], shape_[1]} || !is_numeric(input.type())) continue;
      const std::vector<float> values = to_vector<float>(single_precision(input));
      const bool is_mask = std::ranges::all_of(values, [](float value) { return value == 0 || value == 1; });
      if (is_mask && RE2::PartialMatch(name, "(?i)(attention|input)_?mask")) task_.padding_input = name;
      if (!is_mask && !is_float(input.type()) && !RE2::PartialMatch(name, "(?i)position")) task_.token_input = name;
    }
  }

  /// Returns the share of the rows along an axis that pass the test.
  double share_of_rows(int axis, const auto& test) const {
    constexpr std::size_t most_rows = 200;
    const OutputTask along{.axis = axis};
    double passed = 0;
    double count = 0;
    for (const Tensor& tensor : tensors_ | std::views::take(4)) {
      const ScoreRows rows(along, tensor);
      for (std::size_t row = 0; row < rows.size(); row += 1 + rows.size() / most_rows, ++count)
        passed += test(rows[row]) ? 1 : 0;
    }
    return count > 0 ? passed / count : 0;
  }

  bool sums_to_one(int axis, float (*term)(float)) const {
    return share_of_rows(axis, [&](std::span<const float> row) {
             return std::abs(std::transform_reduce(row.begin(), row.end(), 0.0, std::plus(), term) - 1) < 0.02;
           }) > 0.99;
  }

  void study_values() {
    // Masks lie far below all other logits, with nothing in between. Each entry bounds such a gap.
    std::vector<std::pair<float, float>> gaps{{-900, -300}, {-65, -35}};
    for (const Tensor& tensor : tensors_) {
      const Tensor values = single_precision(tensor);
      for (const float value : values.values<float>()) {
        least_ = std::min(least_, value);
        most_ = std::max(most_, value);
        if (value < -35)
          std::erase_if(gaps, [&](const auto& gap) { return value >= gap.first && value <= gap.second; });
      }
    }
    for (const auto& [below, above] : gaps) {
      if (least_ < below && std::abs(most_) < -above) task_.masked_below = below;
    }
    is_bounded_ = least_ >= 0 && most_ <= 1.001F;
    for (const int axis : wide_axes_) {
      const bool is_softmax = is_bounded_
                                  ? sums_to_one(axis, [](float p) { return p; })
                                  : most_ <= 0 && sums_to_one(axis, [](float log_p) { return std::exp(log_p); });
      if (is_softmax && !softmax_axis_) softmax_axis_ = axis;
    }
    task_.axis = class_axis();
  }

  bool labels_fit(std::int64_t classes) const {
    return batch_.labels && batch_.labels->size() * classes == tensors_[0].size();
  }

  std::optional<int> layer_axis() const {
    if (!origin_.maker || !has(*origin_.maker, Trait::product)) return std::nullopt;
    const auto layer = as_layer(model_, *origin_.maker);
    const auto has_its_channels = [&](int axis) { return !layer || extent(axis) == layer->channels; };
    if (rank() > 2 && layer && layer->convolves && extent(1 - rank()) > 1 && has_its_channels(1 - rank()))
      return 1 - rank();
    const auto found = std::ranges::find_if(wide_axes_, has_its_channels);
    return found == wide_axes_.end() ? std::nullopt : std::optional(*found);
  }

  int class_axis() const {
    if (softmax_axis_) return *softmax_axis_;
    if (const auto axis = layer_axis()) return *axis;
    for (const int axis : wide_axes_) {
      if (labels_fit(extent(axis))) return axis;
    }
    if (wide_axes_.size() == 1) return wide_axes_[0];
    return rank() > 3 && extent(1 - rank()) <= extent(-1) ? 1 - rank() : -1;
  }

  Ints all_decisions() const {
    Ints all;
    for (const Tensor& tensor : tensors_) std::ranges::copy(decisions(task_, tensor), back_inserter(all));
    return all;
  }

  TaskKind kind_of_decisions() const {
    const bool sees_pictures =
        std::ranges::any_of(batch_.inputs, [](const auto& input) { return input.second.rank() == 4; });
    if (is_picture() ? !origin_.is("TopK") : sees_pictures && wide_axes_.size() == 2 && origin_.is("ArgMax"))
      return TaskKind::mask;
    if (tensors_[0].type() == ElemType::boolean) return TaskKind::binary;
    const bool is_generated = origin_.maker && (origin_.is("Loop") || origin_.maker->op.ends_with("Search"));
    return is_generated && rank() > 1 ? TaskKind::tokens : TaskKind::classes;
  }

  TaskKind kind_of_floats() const {
    using enum TaskKind;
    // Sorted scores no longer say which class they are of.
    if (origin_.is("TopK")) return signal;
    if (softmax_axis_) return kind_of_scores();
    if (!is_picture() && has_many_hot_labels_) return binary;
    const bool is_sigmoid = is_bounded_ && (origin_.is("Sigmoid") || origin_.is("HardSigmoid"));
    const bool has_binary_labels = labels_fit(1) && !has_shape_of_input();
    if (is_picture() && (is_sigmoid || (extent(task_.axis) == 1 && is_named("mask|seg|logit")))) {
      // A picture that ends in a sigmoid has its values in between, and a mask at the ends.
      const auto is_decided = [](std::span<const float> row) { return std::abs(row[0] - 0.5F) > 0.4F; };
      return extent(task_.axis) == 1 || share_of_rows(task_.axis, is_decided) > 0.7 ? mask : signal;
    }
    if (is_sigmoid && !(wide_axes_.size() == 1 && labels_fit(extent(task_.axis)))) return binary;
    if (wide_axes_.empty())
      return has_binary_labels || is_named("logit") || (is_bounded_ && is_named("prob|score")) ? binary : signal;
    if (labels_fit(extent(task_.axis))) return kind_of_scores();
    if (is_embedding()) return embedding;
    return holds_logits() ? kind_of_scores() : signal;
  }

  double sure_share() const {
    return share_of_rows(task_.axis, [](std::span<const float> row) { return std::ranges::max(softmax(row)) > 0.4; });
  }

  /// An embedding may have one large entry too, but it is always the same one.
  bool has_sure_classes() const { return sure_share() > 0.3 && most_common(all_decisions()).second < 0.6; }

  bool is_embedding() const {
    const std::int64_t width = extent(task_.axis);
    if (width < 16 || width > 8192 || wide_axes_.size() > 2 || is_picture() || is_named("logit|prob|class|score"))
      return false;
    const bool is_normalized = origin_.maker && (origin_.maker->op.ends_with("Normalization") || origin_.is("Div")) &&
                               !origin_.is("InstanceNormalization") && !has_shape_of_input();
    const bool has_usual_width = wide_axes_.size() == 1 && width % 64 == 0 && !has_shape_of_input() &&
                                 (origin_.is_averaged || (width >= 128 && layer_axis() && !has_sure_classes()));
    return is_normalized || has_usual_width || is_named("embed|hidden|feature|pool");
  }

  bool holds_logits() const {
    if (task_.masked_below < 0 || is_named("logit")) return true;
    if (has_shape_of_input() || !(layer_axis() || (origin_.is_averaged && wide_axes_.size() == 1))) return false;
    if (wide_axes_.size() == 1 || !task_.token_input.empty()) return true;
    // The classes of a trained model are sure, and the same for most neighbours. Three channels are likelier colours.
    const Ints classes = all_decisions();
    double repeats = 0;
    for (std::size_t i = 1; i < classes.size(); ++i) repeats += classes[i] == classes[i - 1] ? 1 : 0;
    const double sure = sure_share();
    if (!is_picture()) return sure > 0.7 && has_blank();
    return sure > 0.6 && repeats > 0.8 * static_cast<double>(classes.size()) &&
           (extent(task_.axis) != 3 || is_named("mask|seg"));
  }

  bool has_blank() const {
    constexpr std::int64_t least_symbols = 10;
    const auto [usual, share] = most_common(all_decisions());
    const std::int64_t symbols = extent(task_.axis);
    return rank() == 3 && symbols >= least_symbols && task_.token_input.empty() && share > 0.3 &&
           (usual == 0 || usual == symbols - 1);
  }

  TaskKind kind_of_scores() const {
    constexpr std::int64_t least_vocabulary = 1000;
    if (rank() > 3 && wide_axes_.size() > 2) return TaskKind::mask;
    if (rank() != 3 || labels_fit(extent(task_.axis))) return TaskKind::classes;
    if (!task_.token_input.empty() && (extent(task_.axis) >= least_vocabulary || is_vocabulary()))
      return TaskKind::tokens;
    return tensors_[0].size() > batch_.samples * extent(task_.axis) && has_blank() ? TaskKind::ctc : TaskKind::classes;
  }

  /// Returns true if the model looks its tokens up in a table that has a row for each class.
  bool is_vocabulary() const {
    return std::ranges::any_of(model_.nodes(), [&](NodeId id) {
      const Tensor* table = model_[id].is("Gather") ? model_.constant(model_[id].input(0)) : nullptr;
      return table && table->rank() == 2 && table->shape()[0] == extent(task_.axis) && table->shape()[0] > 16;
    });
  }

  void settle_scores() {
    using enum TaskKind;
    const bool is_single = wide_axes_.empty() || extent(task_.axis) == 1;
    if (is_single && task_.kind != binary && task_.kind != mask && task_.kind != ignore)
      refuse("has one score for each row");
    task_.holds_probabilities = is_bounded_ && (softmax_axis_ || !layer_axis());
    task_.is_thresholded =
        task_.kind == binary || (task_.kind == mask && !softmax_axis_ && (is_single || task_.holds_probabilities));
    task_.is_time_major = task_.kind == ctc && rank() == 3 && task_.axis == -1 && shape_[0] != batch_.samples &&
                          shape_[1] == batch_.samples;
  }

  /// A masked language model scores the token that it is shown, and a causal one the next.
  bool is_causal() const {
    if (task_.token_input.empty()) return false;
    const Ints tokens = to_vector<std::int64_t>(batch_.inputs.at(task_.token_input));
    const Ints classes = decisions(task_, tensors_[0]);
    if (tokens.size() != classes.size()) return false;
    const auto echoes =
        std::inner_product(tokens.begin(), tokens.end(), classes.begin(), std::size_t{0}, std::plus(), std::equal_to());
    return 2 * echoes < tokens.size();
  }

  OutputTask& task_;
  const Model& model_;
  const OutputOrigin& origin_;
  const Batch& batch_;
  std::vector<Tensor> tensors_;
  Shape shape_;
  /// These axes but the batch's are longer than 1. They count from the end, and the last comes first.
  std::vector<int> wide_axes_;
  float least_ = INFINITY;
  float most_ = -INFINITY;
  bool is_bounded_ = false;
  bool has_many_hot_labels_ = false;
  std::optional<int> softmax_axis_;
};

}  // namespace

void read_output(OutputTask& task, std::size_t position, const Model& model, const OutputOrigin& origin,
                 const Probes& probes, std::optional<TaskKind> given) {
  OutputReader(task, position, model, origin, probes).read(given);
}

}  // namespace bitwright
