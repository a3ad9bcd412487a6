#include "bitwright/language/awq.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "bitwright/core/convert.h"
#include "bitwright/core/kernels.h"
#include "bitwright/graph/operators.h"
#include "bitwright/language/matrix_noise.h"
#include "bitwright/language/norms.h"

namespace bitwright {
namespace {

/// Each is a constant, and the axis along which it scales the channels of a value.
using Sources = std::vector<std::pair<Use, int>>;

/// Returns none if no constants scale the value's channels, and nothing else.
Sources sources_of(const Model& model, ValueId value) {
  const NodeId id = model[value].producer;
  if (id == NodeId::none || model[id].output() != value) return {};
  const Node& node = model[id];
  const auto before = [&](int slot) {
    return model.sole_consumer(node.input(slot)) == id ? sources_of(model, node.input(slot)) : Sources{};
  };
  const auto with_bias = [&](Sources sources, Use bias) {
    if (node.input(bias.slot) == ValueId::none) return sources;
    sources.emplace_back(bias, -1);
    const Tensor* added = model.constant(node.input(bias.slot));
    return added && added->rank() == 1 ? sources : Sources{};
  };
  if (const auto gain = gain_of(model, id))
    return node.is("Mul") || is_rms_norm(node) ? Sources{{*gain, -1}} : with_bias({{*gain, -1}}, {id, gain->slot + 1});
  if (const auto layer = as_layer(model, node); layer && !block_obstacle(model, node, 1))
    return with_bias({{Layer::weight(id), layer->channel_axis}}, Layer::bias(id));
  if (node.is("Relu") || node.is("Cast")) return before(0);
  if (!node.is("Mul")) return {};
  // In a gated feed-forward block, one factor is linear.
  return before(1).empty() ? before(0) : before(1);
}

/// Returns the sum of the squares in each column of a matrix.
std::vector<float> squares_of(const Tensor& rows) {
  std::vector<float> sums(rows.shape()[1]);
  const auto values = rows.values<float>();
  AxisSplit(rows.shape(), 1).for_each([&](std::size_t index, std::size_t column) {
    sums[column] += values[index] * values[index];
  });
  return sums;
}

Tensor with_columns_scaled(const Tensor& rows, const std::vector<float>& factors) {
  std::vector<float> values = to_vector<float>(rows);
  AxisSplit(rows.shape(), 1).for_each([&](std::size_t index, std::size_t column) { values[index] *= factors[column]; });
  return {rows.shape(), std::move(values)};
}

/// Rounding a weight costs its input's energy, and enlarging it coarsens its block. A quarter of their ratio's
/// logarithm balances the two.
std::vector<std::int8_t> exponents_for(const std::vector<float>& ratios, float power) {
  std::vector<float> sorted = ratios;
  std::ranges::sort(sorted);
  const float usual = std::max(sorted[sorted.size() / 2], 1e-30F);
  return transformed(ratios, [&](float ratio) {
    return static_cast<std::int8_t>(
        std::lround(Factor::steps_per_octave * power * std::log2(std::clamp(ratio / usual, 1e-2F, 1e5F))));
  });
}

/// Returns none if no strength gains.
std::vector<std::int8_t> best_exponents(const FittingJob& job, const ModelStage& stage, const Activations& exact,
                                        const Config& format) {
  const auto channels = transformed(
      stage.products, [&](const ModelStage::Product& own) { return some_channels(job.matrices[own.matrix]); });
  const std::int64_t depth = channels[0].shape()[1];
  std::vector<float> ratios(depth);
  for (std::size_t i = 0; i < exact.size(); ++i)
    add_scaled(ratios, 1, squares_of(rows_at(exact, i, 1, stage.input, depth)).data());
  std::ranges::transform(ratios, squares_of(concatenated(channels)), ratios.begin(),
                         [](float energy, float size) { return std::isfinite(energy / size) ? energy / size : 0; });
  if (BlockFormat::of(format).bits == 8) return exponents_for(ratios, 0.25F);

  constexpr std::array powers{0.0F, 0.13F, 0.22F};
  const Hessian hessian = hessian_at(job, stage, exact);
  const Tensor inputs = rows_at(exact, 0, std::min<std::size_t>(exact.size(), 2), stage.input, depth);
  std::array<double, powers.size()> losses{};
  for_each_task(powers.size(), job.context.workers(), "smoothing", silent(), [&](std::size_t i) {
    const std::vector<float> gains =
        to_vector<float>(multipliers_of(Tensor::list(exponents_for(ratios, powers.at(i)))));
    const std::vector<float> shrinks = transformed(gains, [](float gain) { return 1 / gain; });
    for (const Tensor& own : channels)
      losses.at(i) += std::log(noise_of(job, with_columns_scaled(own, gains), format, hessian.scaled(shrinks),
                                        with_columns_scaled(inputs, shrinks)));
  });
  // A smaller gain is within what a few channels can tell.
  losses[0] -= 0.005 * static_cast<double>(channels.size());
  const std::size_t best = std::ranges::min_element(losses) - losses.begin();
  return best == 0 ? std::vector<std::int8_t>{} : exponents_for(ratios, powers.at(best));
}

/// It gathers the factors of one file.
class FileFactors {
 public:
  explicit FileFactors(const Model& model) : model_(model) {
    for (const NodeId id : model.nodes()) positions_.emplace(id, positions_.size());
  }

  /// Each reader's weights are enlarged along their depth, and what it reads or looks up is shrunk.
  void smooth(const std::vector<Matrix::Reader>& readers, const std::vector<std::int8_t>& exponents) {
    const auto inverse =
        transformed(exponents, [](std::int8_t exponent) { return static_cast<std::int8_t>(-exponent); });
    std::map<ValueId, std::set<NodeId>> by_input;
    for (const Matrix::Reader& reader : readers) {
      add(reader.use, 1 - reader.channel_axis, exponents);
      reader.is_table ? add({reader.use.node, Factor::output}, -1, inverse)
                      : static_cast<void>(by_input[model_[reader.use.node].input(0)].insert(reader.use.node));
    }
    for (const auto& [input, layers] : by_input) {
      const auto all = layers_reading(model_, input).value_or(std::vector<NodeId>{});
      Sources sources = std::set(all.begin(), all.end()) == layers ? sources_of(model_, input) : Sources{};
      // Without a constant to take the factors, they cost a Mul.
      if (sources.empty())
        std::ranges::transform(layers, back_inserter(sources),
                               [](NodeId id) { return std::pair{Layer::input(id), -1}; });
      for (const auto& [use, axis] : sources) add(use, axis, inverse);
    }
  }

  std::vector<Factor> factors;

 private:
  /// The axis is the last, or the first of a matrix.
  void add(Use use, int axis, const std::vector<std::int8_t>& exponents) {
    const std::int64_t count = std::ssize(exponents);
    factors.push_back({positions_.at(use.node), use.slot, {axis == 0 ? Shape{count, 1} : Shape{count}, exponents}});
  }

  const Model& model_;
  std::map<NodeId, std::size_t> positions_;
};

}  // namespace

Smoothing smooth_matrices(const ModelFolder& folder, const FittingJob& job, const Config& format,
                          std::span<const Sequence> sequences) {
  std::vector<FileFactors> files =
      transformed(folder.files, [](const ModelFolder::File& file) { return FileFactors(file.model); });
  std::set<std::size_t> seen;
  std::size_t layers = 0;
  walk_float_model(job, sequences, "smoothing", [&](const ModelStage& stage, const Activations& exact) {
    const auto is_unfit = [&](const ModelStage::Product& product) {
      return job.matrices[product.matrix].weights.type() != ElemType::float32 || !seen.insert(product.matrix).second;
    };
    if (std::ranges::any_of(stage.products, is_unfit)) return;
    const std::vector<std::int8_t> exponents = best_exponents(job, stage, exact, format);
    if (exponents.empty()) return;
    std::vector<std::vector<Matrix::Reader>> readers(files.size());
    for (const ModelStage::Product& product : stage.products) {
      for (const Matrix::Reader& reader : job.matrices[product.matrix].readers) readers[reader.file].push_back(reader);
    }
    for (std::size_t file = 0; file < files.size(); ++file) files[file].smooth(readers[file], exponents);
    layers += stage.products.size();
  });
  return {transformed(files, &FileFactors::factors), layers};
}

}  // namespace bitwright
