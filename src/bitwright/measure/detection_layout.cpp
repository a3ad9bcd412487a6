// Finding which columns of a detector's outputs are its boxes, scores and classes, from their values.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "bitwright/measure/decisions.h"
#include "bitwright/measure/detections.h"

namespace bitwright {
namespace {

class LayoutFinder {
 public:
  LayoutFinder(std::span<const std::vector<Tensor>> runs, const LayoutSearch& search) : runs_(runs), search_(search) {}

  std::optional<DetectionLayout> find() const {
    const auto has_four_columns = [&](std::size_t output) {
      return shape_of(output).size() > 1 && shape_of(output).back() == 4;
    };
    // A head for each stride means that the boxes are not decoded.
    if (!search_.selected && std::ranges::count_if(search_.candidates, has_four_columns) > 1) return std::nullopt;
    for (const bool is_centred : {false, true}) {
      for (const Columns& boxes : possible_boxes()) {
        DetectionLayout layout{.boxes = boxes, .is_centred = is_centred, .needs_suppression = !search_.selected};
        if (!are_boxes(boxes, is_centred) || !find_scores(layout)) continue;
        find_classes(layout);
        layout.threshold = threshold_for(layout);
        return layout;
      }
    }
    return std::nullopt;
  }

 private:
  using Row = std::vector<float>;

  const Shape& shape_of(std::size_t output) const { return runs_[0][output].shape(); }

  /// Returns the share of the rows that pass the test. Rows of zeros are padding.
  double share_of(const Columns& columns, const auto& test) const {
    constexpr std::int64_t most_rows = 2000;
    double passed = 0;
    double count = 0;
    for (const std::vector<Tensor>& outputs : runs_) {
      const ColumnReader reader(columns, outputs);
      for (std::int64_t index = 0; index < reader.rows(); index += 1 + reader.rows() / most_rows) {
        const Row row = reader.row(index);
        if (columns.count > 1 && std::ranges::count(row, 0.0F) == columns.count) continue;
        passed += test(row) ? 1 : 0;
        ++count;
      }
    }
    return count > 0 ? passed / count : 0;
  }

  bool are_whole(const Columns& columns) const {
    return share_of(columns, [](const Row& row) { return row[0] == std::round(row[0]); }) == 1;
  }
  bool are_probabilities(const Columns& columns) const {
    return share_of(columns,
                    [](const Row& row) { return std::ranges::min(row) >= 0 && std::ranges::max(row) <= 1.001F; }) == 1;
  }
  bool add_up_to_one(const Columns& columns) const {
    return share_of(columns,
                    [](const Row& row) { return std::abs(std::reduce(row.begin(), row.end()) - 1) < 0.02F; }) == 1;
  }

  std::vector<Columns> possible_boxes() const {
    constexpr std::int64_t least_anchors = 16;
    std::vector<Columns> all;
    for (const std::size_t output : search_.candidates) {
      const Shape& shape = shape_of(output);
      if (!is_float(runs_[0][output].type()) || shape.size() < (search_.selected ? 2 : 3)) continue;
      if (shape.size() > 3 && std::ranges::count(shape.begin() + 1, shape.end() - 1, 1) < std::ssize(shape) - 3)
        continue;
      const bool is_transposed = !search_.selected && shape.size() == 3 && shape[2] > 4 * shape[1];
      const std::int64_t width = is_transposed ? shape[1] : shape.back();
      if (width < 4 || (width > 4 && std::ranges::count(search_.joined, output) == 0)) continue;
      if (!search_.selected && runs_[0][output].size() < least_anchors * width) continue;
      for (std::int64_t first = 0; first <= std::min<std::int64_t>(width - 4, search_.selected ? 3 : 0); ++first)
        all.push_back({output, width, is_transposed, first, 4});
    }
    return all;
  }

  bool are_boxes(const Columns& boxes, bool is_centred) const {
    Columns last = boxes;
    last.first += 3;
    // A column of classes or of image numbers is no coordinate.
    if (are_whole(boxes) != are_whole({last.output, last.width, last.is_transposed, last.first}) ||
        add_up_to_one(boxes))
      return false;
    // The best four scores would pass for a centre and a size.
    if (share_of(boxes, [](const Row& row) { return std::ranges::is_sorted(row, std::greater()); }) == 1) return false;
    return share_of(boxes, [&](const Row& box) {
             return is_centred ? std::ranges::min(box) >= 0 : box[2] >= box[0] && box[3] >= box[1];
           }) > 0.97;
  }

  /// Returns what else has one row for each box: the other columns beside the boxes one by one, then other outputs.
  std::vector<Columns> neighbours_of(const Columns& boxes) const {
    std::vector<Columns> all;
    for (std::int64_t column = boxes.width - 1; column >= 0 && search_.selected; --column) {
      if (column < boxes.first || column >= boxes.first + 4) all.push_back({boxes.output, boxes.width, false, column});
    }
    if (!search_.selected && boxes.width > 4)
      all.push_back({boxes.output, boxes.width, boxes.is_transposed, 4, boxes.width - 4});
    const auto rows_in = [&](const std::vector<Tensor>& run) { return run[boxes.output].size() / boxes.width; };
    const std::vector<Tensor>& fullest = *std::ranges::max_element(runs_, {}, rows_in);
    for (const std::size_t output : search_.candidates) {
      const Tensor& tensor = fullest[output];
      const std::int64_t width = tensor.size() / std::max<std::int64_t>(rows_in(fullest), 1);
      const auto fits = [&](const std::vector<Tensor>& run) { return run[output].size() == width * rows_in(run); };
      if (output == boxes.output || !is_numeric(tensor.type()) || tensor.rank() > 3 || width == 0 ||
          !std::ranges::all_of(runs_, fits))
        continue;
      if (width == 1 || tensor.shape().back() == width || (tensor.rank() == 3 && tensor.shape()[1] == width))
        all.push_back({output, width, width > 1 && tensor.shape().back() != width, 0, width});
    }
    return all;
  }

  std::optional<std::int64_t> background_of(const Columns& scores) const {
    for (const std::int64_t column : {std::int64_t{0}, scores.count - 1}) {
      const auto wins = [&](const Row& row) { return row[column] > 0 && row[column] == std::ranges::max(row); };
      if (scores.count > 1 && share_of(scores, wins) > 0.5) return column;
    }
    return std::nullopt;
  }

  bool find_scores(DetectionLayout& layout) const {
    std::vector<Columns> neighbours = neighbours_of(layout.boxes);
    std::erase_if(neighbours, [&](const Columns& columns) { return columns.count == 1 && are_whole(columns); });
    const auto bounded =
        std::ranges::find_if(neighbours, [&](const Columns& columns) { return are_probabilities(columns); });
    if (bounded == neighbours.end()) {
      if (neighbours.size() != 1 ||
          (neighbours[0].output == layout.boxes.output && neighbours[0].count == 1 && layout.boxes.width > 5))
        return false;
      layout.scores = neighbours[0];
      layout.background = background_of(layout.scores);
      layout.activation =
          layout.background ? DetectionLayout::Activation::softmax : DetectionLayout::Activation::sigmoid;
      return true;
    }
    Columns& scores = layout.scores = *bounded;
    if (add_up_to_one(scores)) {
      layout.background = background_of(scores);
    } else if (scores.output == layout.boxes.output && scores.count > 1 && !scores.is_transposed &&
               share_of(scores, [](const Row& row) { return std::ranges::max(row) > row[0] + 0.05F; }) > 0.5) {
      // Class scores that are high on the background hold only if there is an object.
      layout.objectness = {scores.output, scores.width, scores.is_transposed, scores.first++};
      --scores.count;
    }
    return true;
  }

  /// A column that numbers the images would come first in its row, and the neighbours are listed from the last.
  void find_classes(DetectionLayout& layout) const {
    for (const Columns& columns : neighbours_of(layout.boxes)) {
      if (!layout.classes && layout.scores.count == 1 && columns.count == 1 && are_whole(columns))
        layout.classes = columns;
    }
  }

  /// Where the samples show few objects, weaker detections must serve.
  float threshold_for(const DetectionLayout& layout) const {
    constexpr float faintest = 1e-4F;
    DetectionLayout unsuppressed = layout;
    unsuppressed.needs_suppression = false;
    std::vector<float> best;
    for (const std::vector<Tensor>& outputs : runs_) {
      const std::vector<Detection> found = decode_detections(unsuppressed, outputs, faintest);
      best.push_back(found.empty() ? faintest : found[0].score);
    }
    std::ranges::sort(best, std::greater());
    const float in_a_quarter = best[best.size() / 4];
    return in_a_quarter >= 0.5F ? 0.5F : std::min(in_a_quarter, 0.25F);
  }

  std::span<const std::vector<Tensor>> runs_;
  const LayoutSearch& search_;
};

}  // namespace

std::optional<DetectionLayout> find_detection_layout(std::span<const std::vector<Tensor>> runs,
                                                     const LayoutSearch& search) {
  return LayoutFinder(runs, search).find();
}

}  // namespace bitwright
