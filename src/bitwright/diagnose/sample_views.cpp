#include "bitwright/diagnose/sample_views.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "bitwright/core/convert.h"
#include "bitwright/core/text.h"
#include "bitwright/data/picture.h"
#include "bitwright/measure/decisions.h"
#include "bitwright/onnx/metadata.h"

namespace bitwright {
namespace {

constexpr std::size_t most_points = 400;

using Views = std::array<SampleView, 2>;

/// Returns the first picture of the batch. Its levels span those of `scale`, since the model's own scaling is not
/// known.
std::optional<Picture> as_picture(const Tensor& tensor, const Tensor& scale) {
  constexpr std::int64_t least_side = 8;
  if (tensor.rank() != 4 || tensor.size() == 0 || !is_numeric(tensor.type())) return std::nullopt;
  const auto is_channels = [&](int axis) { return tensor.shape()[axis] == 1 || tensor.shape()[axis] == 3; };
  const Tensor first = single_precision(tensor.rows(0, 1));
  const Tensor pixels = is_channels(1) ? transposed(first, {0, 2, 3, 1}) : first;
  const Shape& shape = pixels.shape();
  if (!(is_channels(1) || is_channels(3)) || std::min(shape[1], shape[2]) < least_side ||
      std::max(shape[1], shape[2]) > longest_picture_side)
    return std::nullopt;
  const auto [low, high] = std::ranges::minmax(to_vector<float>(single_precision(scale.rows(0, 1))));
  Picture picture = Picture::blank(shape[2], shape[1], 3);
  const auto values = pixels.values<float>();
  for (std::size_t i = 0; i < picture.pixels.size(); ++i) {
    const float level = 255 * (values[shape[3] == 1 ? i / 3 : i] - low) / (high - low);
    picture.pixels[i] = static_cast<std::uint8_t>(level > 0 ? std::min(level, 255.0F) : 0);
  }
  return picture;
}

Picture thumbnail_of(const Picture& picture) {
  constexpr double longest_side = 320;
  const double factor = std::min(longest_side / std::max(picture.width, picture.height), 1.0);
  const auto side = [&](int length) { return std::max(static_cast<int>(factor * length), 1); };
  return resized(picture, side(picture.width), side(picture.height));
}

void paint_mask(Picture& picture, const OutputTask& task, const Tensor& output) {
  Shape shape(output.shape().begin() + 1, output.shape().end());
  if (!task.holds_classes && shape.size() > 2) shape.erase(shape.end() + task.axis);
  std::erase(shape, 1);
  if (shape.size() != 2) return;
  const Ints classes = decisions(task, output);
  // Where each channel is a mask of its own, the classes are still in the order of the output.
  const std::int64_t channels = std::ssize(classes) / output.shape()[0] / (shape[0] * shape[1]);
  for (std::int64_t i = 0; i < std::int64_t{picture.width} * picture.height; ++i) {
    const std::int64_t place =
        i / picture.width * shape[0] / picture.height * shape[1] + i % picture.width * shape[1] / picture.width;
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      const std::int64_t label =
          classes[task.axis == -1 ? place * channels + channel : channel * shape[0] * shape[1] + place];
      if (label == task.background) continue;
      const auto colour = static_cast<std::uint64_t>(label + channel + 1) * 0x9e3779b1U;
      for (int part = 0; part < 3; ++part) {
        std::uint8_t& level = picture.pixels[3 * i + part];
        level = static_cast<std::uint8_t>((level + (colour >> (8 * part) & 0xffU)) / 2);
      }
    }
  }
}

std::vector<Detection> boxes_on(const Picture& input, const DetectionLayout& layout, std::span<const Tensor> outputs) {
  constexpr std::size_t most_boxes = 50;
  std::vector<Detection> boxes = decode_detections(layout, outputs, layout.threshold);
  std::erase_if(boxes, [](const Detection& box) { return box.image > 0; });
  boxes.resize(std::min(boxes.size(), most_boxes));
  const bool are_pixels =
      std::ranges::any_of(boxes, [](const Detection& box) { return std::ranges::max(box.corners) > 2; });
  for (Detection& box : boxes) {
    for (std::size_t i = 0; i < 4 && are_pixels; ++i)
      box.corners.at(i) /= static_cast<float>(i % 2 == 0 ? input.width : input.height);
  }
  return boxes;
}

/// Text recognizers may list their characters in their metadata, after the blank and before a space.
std::string sequence_text(const Model& model, const OutputTask& task, const Ints& sequence) {
  const auto listed = task.kind == TaskKind::ctc && task.background == 0 ? metadata(model, "character") : std::nullopt;
  if (!listed) return fmt::to_string(fmt::join(sequence | std::views::take(most_points), " "));
  const std::vector<std::string> characters = split(*listed, '\n');
  std::string text;
  for (const std::int64_t id : sequence)
    text += id <= std::ssize(characters) && !characters[id - 1].empty() ? characters[id - 1] : " ";
  return text;
}

std::string classes_text(const OutputTask& task, const Tensor& output) {
  constexpr std::size_t most_rows = 40;
  const Ints classes = decisions(task, output);
  if (output.type() == ElemType::string)
    return fmt::to_string(fmt::join(output.strings() | std::views::take(most_rows), " "));
  if (classes.size() != 1 || task.holds_classes)
    return fmt::to_string(fmt::join(classes | std::views::take(most_rows), " "));
  return fmt::format("class {}, at {:.0f}%", classes[0], 100 * ScoreRows(task, output).probabilities(0).at(classes[0]));
}

std::string text_of(const Model& model, const OutputTask& task, const Tensor& output, const Batch& batch) {
  using enum TaskKind;
  if (output.type() == ElemType::undefined || output.size() == 0) return "";
  if (task.kind == ctc || task.kind == tokens)
    return sequence_text(model, task, decoded_sequences(task, output, batch).at(0));
  return task.kind == classes || (task.kind == binary && output.size() == 1) ? classes_text(task, output) : "";
}

/// Returns the stretch of both signals around their largest difference.
void add_signals(Views& views, const std::array<std::vector<float>, 2>& signals, std::optional<std::size_t> centre) {
  std::size_t worst = 0;
  const auto gap = [&](std::size_t i) { return std::abs(signals[0][i] - signals[1][i]); };
  for (std::size_t i = 0; i < std::min(signals[0].size(), signals[1].size()); ++i)
    worst = gap(i) > gap(worst) ? i : worst;
  const std::size_t first = std::max(centre.value_or(worst), most_points / 2) - most_points / 2;
  for (const std::size_t side : {0, 1})
    std::ranges::copy(signals.at(side) | std::views::drop(first) | std::views::take(most_points),
                      back_inserter(views.at(side).signal));
}

Views views_of(const Model& model, const OutputTask& task, std::size_t position, const Batch& batch,
               const std::array<std::vector<Tensor>, 2>& outputs) {
  using enum TaskKind;
  std::optional<Picture> input;
  for (const Port& port : model.inputs()) {
    if (!input) input = as_picture(batch.inputs.at(port.name), batch.inputs.at(port.name));
  }
  Views views;
  for (const std::size_t side : {0, 1}) {
    const Tensor& output = outputs.at(side)[position];
    SampleView& view = views.at(side);
    std::optional<Picture> picture = task.kind == signal ? as_picture(output, outputs[0][position]) : input;
    if (picture && task.detections) view.boxes = boxes_on(*picture, *task.detections, outputs.at(side));
    if (picture) picture = thumbnail_of(*picture);
    if (picture && task.kind == mask && output.rank() > 2) paint_mask(*picture, task, output);
    if (picture) view.picture = png_of(*picture);
    view.text = text_of(model, task, output, batch);
  }
  const auto values = [&](std::size_t side) { return to_vector<float>(single_precision(outputs.at(side)[position])); };
  const bool is_shown =
      !views[0].text.empty() || (!views[0].picture.empty() && task.kind != binary && task.kind != embedding);
  if (!is_shown && is_float(outputs[0][position].type()) && is_float(outputs[1][position].type()))
    add_signals(views, {values(0), values(1)}, {});
  return views;
}

/// Keeps only the sample of the batch whose output is furthest off.
void keep_worst_row(Batch& batch, std::array<std::vector<Tensor>, 2>& outputs, const Tasks& tasks) {
  std::optional<std::pair<double, std::int64_t>> worst;
  const auto row_of = [&](std::size_t side, std::int64_t row) {
    return rows_of(outputs.at(side), batch.samples, row, row + 1);
  };
  for (std::int64_t row = 0; row < batch.samples && batch.samples > 1; ++row) {
    const auto expected = row_of(0, row);
    const auto actual = row_of(1, row);
    if (!expected || !actual) return;
    const std::pair own{accuracy_db(quality_of({score_batch(tasks, *expected, *actual, {})}, tasks)), row};
    worst = std::min(worst.value_or(own), own);
  }
  if (!worst) return;
  outputs = {row_of(0, worst->second).value_or(outputs[0]), row_of(1, worst->second).value_or(outputs[1])};
  batch = part_of(batch, worst->second, worst->second + 1);
}

}  // namespace

void add_sample_views(Diagnosis& diagnosis, Evaluator& evaluator, const JudgedModel& other, const Samples& samples,
                      const Quality& quality) {
  const Tasks& tasks = evaluator.tasks();
  auto task = std::ranges::find_if(tasks.outputs, [](const OutputTask& own) { return own.detections.has_value(); });
  if (task == tasks.outputs.end())
    task = std::ranges::find_if(tasks.outputs, [](const OutputTask& own) {
      return own.kind != TaskKind::ignore && own.kind != TaskKind::state;
    });
  if (task == tasks.outputs.end()) return;
  const auto position = static_cast<std::size_t>(task - tasks.outputs.begin());
  for (WorstSample& sample : diagnosis.worst_samples) {
    if (!tasks.states.empty() && quality.levels.contains(position)) {
      add_signals(sample.views, quality.levels.at(position),
                  std::ranges::lower_bound(samples.indices, sample.index) - samples.indices.begin());
      continue;
    }
    Batch batch = samples.dataset->read(sample.index);
    std::array outputs{evaluator.expected(samples.dataset, sample.index, batch), other.run(batch.inputs)};
    if (!task->is_time_major) keep_worst_row(batch, outputs, tasks);
    sample.views = views_of(evaluator.original(), *task, position, batch, outputs);
  }
}

}  // namespace bitwright
