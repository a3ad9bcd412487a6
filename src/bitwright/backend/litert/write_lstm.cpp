#include <algorithm>
#include <cmath>

#include "bitwright/backend/litert/writer.h"
#include "bitwright/core/convert.h"
#include "bitwright/graph/lstm.h"
#include "bitwright/graph/unroll_lstm.h"

namespace bitwright::litert {
namespace {

/// This is where TFLite's input, forget, cell and output gates are among ONNX's.
constexpr std::array<std::int64_t, 4> gates{0, 2, 3, 1};

/// They are of the input, the eight weights, the hidden state and the cell.
using Codings = std::array<Coding, 11>;

/// The kernels take a power of two up to 2^-9. The range is the clip's, since a stream outgrows what samples show.
float cell_scale(float clip) {
  constexpr float widest = 64;
  return std::exp2(std::ceil(std::log2(clip > 0 ? std::clamp(clip, 1.0F, widest) : widest)) - 15);
}

bool starts_from_zeros(const Model& model, const Node& node) {
  return is_zero_state(model, node.input(5)) && is_zero_state(model, node.input(6));
}

Coding gate_coding(const Writer& writer, int slot, std::int64_t gate) {
  const auto quantizer = writer.records.read({writer.id(), slot});
  const Encoding encoding = quantizer ? writer.records.plan[*quantizer].encoding : Encoding{};
  require(quantizer && encoding.type == ElemType::int8 && encoding.zero_point == 0 && encoding.axis.value_or(1) == 1,
          "its weights are not symmetric int8");
  const std::size_t rows = encoding.scales.size() / gates.size();
  const auto scales = std::span(encoding.scales).subspan(gate * rows, std::max<std::size_t>(rows, 1));
  require(std::ranges::count(scales, scales[0]) == std::ssize(scales), "a gate has more than one scale");
  return {ElemType::int8, {scales[0]}};
}

Codings codings_of(const Writer& writer, const tflite::FusedLstm& fused) {
  Codings codings;
  if (!writer.is_integer()) return codings;
  if (fused.scales.size() == codings.size() && fused.zero_points.size() == codings.size()) {
    for (std::size_t i = 0; i < codings.size(); ++i)
      codings.at(i) = {i == 10 ? ElemType::int16 : ElemType::int8, {fused.scales[i]}, fused.zero_points[i]};
  } else {
    codings[0] = writer.coding(0);
    for (std::size_t i = 0; i < 8; ++i) codings.at(1 + i) = gate_coding(writer, i < 4 ? 1 : 2, gates.at(i % 4));
    codings[9] = writer.result_coding();
    codings[10] = {ElemType::int16, {cell_scale(fused.cell_clip)}};
    require(codings[9].type == ElemType::int8, "its activations are not int8");
  }
  return codings;
}

}  // namespace

/// Only an LSTM that came from a TFLite file is still whole here.
void write_lstm(Writer& writer) {
  const Node& node = writer.node();
  if (!writer.carried.lstms.contains(node.name))
    fail("{}", unrolling_obstacle(writer.model, writer.id()).value_or("it is not unrolled"));
  require(!unusual_lstm_form(writer.model, writer.id()) && node.input(3) != ValueId::none &&
              starts_from_zeros(writer.model, node) && node.outputs.size() == 1,
          "it has changed since it was read");
  const tflite::FusedLstm& fused = writer.carried.lstms.at(node.name);
  const Codings codings = codings_of(writer, fused);
  const bool has_codes = codings[0].has_codes();
  Builder& out = writer.out;
  const Ints order = fused.is_time_major ? Ints{0, 1, 2} : Ints{1, 0, 2};
  const std::int64_t size = node.get_int("hidden_size");
  const Shape steps{writer.shape(0)[0], writer.shape(0)[1], size};
  std::vector inputs(24, -1);
  inputs[0] = writer.input(0, order, 3, codings[0]);
  const auto part = [&](int slot, std::int64_t gate) {
    const Tensor& all = *writer.model.constant(node.input(slot));
    return all.reshaped({all.shape().begin() + 1, all.shape().end()}).rows(gate * size, (gate + 1) * size);
  };
  const auto weights = [&](int slot, std::int64_t gate, const Coding& coding) {
    if (has_codes || !is_quantized(writer.records.precision(writer.id())))
      return writer.constant(part(slot, gate), coding, writer.model[node.input(slot)].name);
    const std::int64_t columns = writer.shape(slot)[2];
    const auto as_matrix = [&](const Tensor& all) { return all.reshaped({4 * size, columns}); };
    return sliced(out, stored_weights(writer, slot, as_matrix, 0), {gate * size, 0}, {size, columns}, {1, 1});
  };
  for (std::size_t i = 0; const std::int64_t gate : gates) {
    inputs[1 + i] = weights(1, gate, codings.at(1 + i));
    inputs[5 + i] = weights(2, gate, codings.at(5 + i));
    inputs[12 + i] = has_codes ? bias_codes(out, to_vector<double>(part(3, gate)), codings[0], codings.at(1 + i).scales)
                               : writer.constant(part(3, gate), {}, out.label + "_bias");
    ++i;
  }
  inputs[18] = out.add_tensor({steps[1], size}, codings[9], true);
  inputs[19] = out.add_tensor({steps[1], size}, codings[10], true);
  std::vector<int> intermediates;
  for (int i = 0; has_codes && i < 5; ++i) intermediates.push_back(out.add_tensor({0}, i == 4 ? codings[9] : Coding{}));
  const int result = out.add_tensor(permuted(steps, order), codings[9]);
  out.add({Op::UNIDIRECTIONAL_SEQUENCE_LSTM,
           inputs,
           {result},
           options_of(schema::UnidirectionalSequenceLSTMOptionsT{
               {}, schema::Activation::TANH, fused.cell_clip, 0, fused.is_time_major}),
           intermediates});
  writer.give(writer.reshaped(operand_of(result, steps, order), writer.result_shape()));
}

}  // namespace bitwright::litert
