#include "bitwright/language/matrices.h"

#include <algorithm>

#include "bitwright/core/convert.h"
#include "bitwright/graph/operators.h"

namespace bitwright {
namespace {

/// Returns a few of its elements, from places that do not depend on how it is stored.
std::string signature_of(const Matrix& matrix) {
  constexpr std::int64_t places = 16;
  const std::size_t width = bit_width(matrix.weights.type()) / 8;
  std::string signature = to_string(Shape{matrix.channels(), matrix.depth()});
  for (std::int64_t i = 0; i < places; ++i) {
    const std::int64_t channel = i * matrix.channels() / places;
    const std::int64_t input = i * 7 % matrix.depth();
    const std::int64_t index =
        matrix.channel_axis == 0 ? channel * matrix.depth() + input : input * matrix.channels() + channel;
    signature += matrix.weights.bytes().substr(index * width, width);
  }
  return signature;
}

bool are_equal(const Matrix& a, const Matrix& b) {
  return a.weights == (a.channel_axis == b.channel_axis ? b.weights : transposed(b.weights, {1, 0}));
}

}  // namespace

bool Matrix::is_table() const { return std::ranges::any_of(readers, &Reader::is_table); }

bool Matrix::is_product() const { return !std::ranges::all_of(readers, &Reader::is_table); }

Quantizer Matrix::for_reader(Quantizer quantizer, const Reader& reader) const {
  quantizer.encoding.axis = reader.channel_axis;
  if (quantizer.codes && reader.channel_axis != channel_axis) quantizer.codes = transposed(*quantizer.codes, {1, 0});
  return quantizer;
}

std::vector<Matrix> matrices_of(const ModelFolder& folder) {
  constexpr int least_block = 16;
  std::vector<Matrix> matrices;
  std::multimap<std::string, std::size_t> by_signature;
  for (std::size_t file = 0; file < folder.files.size(); ++file) {
    const Model& model = folder.files[file].model;
    for (const NodeId id : model.nodes()) {
      if (block_obstacle(model, model[id], least_block)) continue;
      const auto [slot, axis] = weights_of(model, model[id])[0];
      Matrix own{*model.constant(model[id].input(slot)), axis, {{file, {id, slot}, axis, slot == 0}}};
      if (own.weights.size() < least_matrix_weights || !all_finite(own.weights)) continue;
      const std::string signature = signature_of(own);
      auto [known, end] = by_signature.equal_range(signature);
      while (known != end && !are_equal(matrices[known->second], own)) ++known;
      if (known != end) {
        matrices[known->second].readers.push_back(own.readers[0]);
      } else {
        by_signature.emplace(signature, matrices.size());
        matrices.push_back(std::move(own));
      }
    }
  }
  return matrices;
}

}  // namespace bitwright
