#include <algorithm>
#include <numeric>

#include "bitwright/core/convert.h"
#include "bitwright/graph/lstm.h"
#include "bitwright/plan/weights.h"
#include "bitwright/tflite/reader.h"

namespace bitwright::tflite {
namespace {

void require_positive(const Ints& numbers) {
  require(std::ranges::all_of(numbers, [](std::int64_t number) { return number > 0 && number < 1 << 24; }),
          "a stride, a window or an extent is out of range");
}

/// `image` is the shape in the file.
Attributes window_attributes(const Shape& image, const Ints& kernel, const Ints& strides, const Ints& dilations,
                             schema::Padding padding) {
  for (const Ints& numbers : {kernel, strides, dilations}) require_positive(numbers);
  Ints pads(4);
  for (const std::size_t axis : {0, 1}) {
    if (padding == schema::Padding::SAME)
      std::tie(pads[axis], pads[axis + 2]) =
          same_padding(image[axis + 1], (kernel[axis] - 1) * dilations[axis] + 1, strides[axis]);
  }
  Attributes attributes{{"kernel_shape", kernel}, {"strides", strides}, {"pads", pads}};
  if (dilations != Ints{1, 1}) attributes["dilations"] = dilations;
  return attributes;
}

/// Adds the weights and the bias to `input`, and notes a layer that quantizes its input as it runs.
ValueId add_layer(Reader& reader, const std::string& op, ValueId input, const Ints& order, std::size_t bias_slot,
                  Attributes attributes) {
  std::vector inputs{input};
  auto weights = reader.is_constant(1) ? std::optional(reader.constant(1)) : std::nullopt;
  const bool is_dynamic =
      weights && weights->encoding && !weights->is_expanded && reader.result().type == schema::Type::FLOAT32;
  // The first converters declared the signed weights of such a layer as unsigned.
  if (is_dynamic && weights->values.type() == ElemType::uint8) {
    const Tensor& values = weights->values;
    weights->values = {ElemType::int8, values.shape(), Bytes::adopt(std::string(values.bytes()))};
    weights->encoding = {ElemType::int8, codes_of(ElemType::int8), weights->encoding->scales, 0,
                         weights->encoding->axis};
  }
  inputs.push_back(weights ? reader.add(weights->permuted(order))
                           : reader.add("Transpose", {reader.input(1)}, {{"perm", order}}));
  if (reader.has(bias_slot)) inputs.push_back(reader.input(bias_slot));
  const ValueId result = reader.add_named(op, inputs, std::move(attributes));
  if (is_dynamic)
    reader.carried.dynamic_layers[reader.model[reader.model[result].producer].name] =
        reader.options<schema::FullyConnectedOptionsT>().asymmetric_quantize_inputs;
  return result;
}

template <class Options>
void read_convolution(Reader& reader) {
  const auto options = reader.options<Options>();
  const bool is_depthwise = reader.code() == Op::DEPTHWISE_CONV_2D;
  const Shape image = reader.shape(0, 4);
  const Shape kernel = reader.shape(1, 4);
  require_positive(kernel);
  Attributes attributes = window_attributes(image, {kernel[1], kernel[2]}, {options.stride_h, options.stride_w},
                                            {options.dilation_h_factor, options.dilation_w_factor}, options.padding);
  const std::int64_t groups = is_depthwise ? image[3] : image[3] / kernel[3];
  require(groups > 0 && kernel[is_depthwise ? 3 : 0] % groups == 0, "its channels do not divide into groups");
  attributes["group"] = groups;
  const ValueId result = add_layer(reader, "Conv", reader.input(0, true),
                                   is_depthwise ? Ints{3, 0, 1, 2} : to_channels_first(), 2, attributes);
  reader.give(reader.activated(result, options.fused_activation_function), true);
}

void read_transposed_convolution(Reader& reader) {
  const auto options = reader.options<schema::TransposeConvOptionsT>();
  const Shape kernel = reader.shape(1, 4);
  const Shape image = reader.shape(2, 4);
  const Shape output = shape_of(reader.result());
  require(output.size() == 4, "its result is no image");
  const Ints strides{options.stride_h, options.stride_w};
  require_positive({strides[0], strides[1], kernel[1], kernel[2]});
  Ints pads(4);
  Ints extra(2);
  for (const std::size_t axis : {0, 1}) {
    if (options.padding == schema::Padding::SAME)
      pads[axis] = same_padding(output[axis + 1], kernel[axis + 1], strides[axis]).first;
    const std::int64_t cut = (image[axis + 1] - 1) * strides[axis] + kernel[axis + 1] - pads[axis] - output[axis + 1];
    (cut >= 0 ? pads[axis + 2] : extra[axis]) = std::abs(cut);
  }
  const ValueId result = add_layer(reader, "ConvTranspose", reader.input(2, true), {3, 0, 1, 2}, 3,
                                   {{"strides", strides}, {"pads", pads}, {"output_padding", extra}});
  reader.give(reader.activated(result, options.fused_activation_function), true);
}

void read_fully_connected(Reader& reader) {
  const auto options = reader.options<schema::FullyConnectedOptionsT>();
  require(options.weights_format == 0, "its weights are shuffled");
  const Shape weights = reader.shape(1, 2);
  require(weights[1] > 0, "its weights are empty");
  const Shape rows{element_count(reader.shape(0)) / weights[1], weights[1]};
  ValueId value = reader.input(0);
  if (reader.shape(0) != rows) value = reader.rounded(reader.reshaped(value, rows), reader.tensor(0));
  value = add_layer(reader, "Gemm", value, {0, 1}, 2, {{"transB", std::int64_t{1}}});
  value = reader.activated(value, options.fused_activation_function);
  if (const Shape shape = shape_of(reader.result()); shape != Shape{rows[0], weights[0]})
    value = reader.reshaped(reader.rounded(value, reader.result()), shape);
  reader.give(value);
}

void read_batch_matmul(Reader& reader) {
  const auto options = reader.options<schema::BatchMatMulOptionsT>();
  const auto operand = [&](std::size_t slot, bool is_adjoint) {
    if (!is_adjoint) return reader.input(slot);
    Ints order(reader.shape(slot).size());
    require(order.size() >= 2, "an operand is no matrix");
    std::iota(order.begin(), order.end(), 0);
    std::swap(order.back(), order[order.size() - 2]);
    if (reader.is_constant(slot)) return reader.add(reader.constant(slot).permuted(order));
    return reader.rounded(reader.add("Transpose", {reader.input(slot)}, {{"perm", order}}), reader.tensor(slot));
  };
  reader.give(reader.add_named("MatMul", {operand(0, options.adj_x), operand(1, options.adj_y)}));
}

void read_pool(Reader& reader) {
  const auto options = reader.options<schema::Pool2DOptionsT>();
  const Attributes attributes = window_attributes(reader.shape(0, 4), {options.filter_height, options.filter_width},
                                                  {options.stride_h, options.stride_w}, {1, 1}, options.padding);
  const ValueId result = reader.add_named(reader.code() == Op::MAX_POOL_2D ? "MaxPool" : "AveragePool",
                                          {reader.input(0, true)}, attributes);
  reader.give(reader.activated(result, options.fused_activation_function), true);
}

/// Joins the four gates that start at `first_slot`, in ONNX's order: input, output, forget and cell.
Constant joined_gates(Reader& reader, std::size_t first_slot, const Shape& each, bool keeps_codes) {
  std::vector<Tensor> parts;
  Encoding encoding{ElemType::int8, codes_of(ElemType::int8), {}, 0, 1};
  for (const std::size_t gate : {0, 3, 1, 2}) {
    const Constant& own = reader.constant(first_slot + gate);
    require(own.values.shape() == each, "its gates differ in size");
    reader.spend(sizeof(float) * own.values.size());
    if (keeps_codes) {
      require(
          own.encoding && own.values.type() == ElemType::int8 && !own.encoding->axis && own.encoding->zero_point == 0,
          "its weights are not int8 with one scale");
      encoding.scales.insert(encoding.scales.end(), each[0], own.encoding.value_or(encoding).scales[0]);
    }
    parts.push_back(keeps_codes    ? own.values
                    : own.encoding ? decode(own.values, *own.encoding)
                                   : convert(own.values, ElemType::float32));
  }
  Shape shape{1, 4 * each[0]};
  if (each.size() > 1) shape.push_back(each[1]);
  return {reader.constant(first_slot).name, concatenated(parts).reshaped(shape),
          keeps_codes ? std::optional(encoding) : std::nullopt};
}

FusedLstm fused_form(Reader& reader) {
  const auto options = reader.options<schema::UnidirectionalSequenceLSTMOptionsT>();
  const auto has_any = [&](std::initializer_list<std::size_t> slots) {
    return std::ranges::any_of(slots, [&](std::size_t slot) { return reader.has(slot); });
  };
  require(reader.has(1) && !has_any({9, 10, 11, 16, 17, 20, 21, 22, 23}) &&
              options.fused_activation_function == schema::Activation::TANH,
          "it has coupled gates, peepholes, a projection, normalization or another activation than tanh");
  FusedLstm fused{options.cell_clip, options.time_major};
  if (reader.result().type == schema::Type::FLOAT32) return fused;
  require(reader.result().type == schema::Type::INT8, "it is neither float32 nor int8");
  for (const std::size_t slot : {0, 1, 2, 3, 4, 5, 6, 7, 8, 18, 19}) {
    const auto encoding = encoding_of(reader.tensor(slot));
    if (!encoding) fail("'{}' has no scale; convert the model again", reader.tensor(slot).name);
    fused.scales.push_back(encoding->scales[0]);
    fused.zero_points.push_back(encoding->zero_point);
  }
  return fused;
}

void read_lstm(Reader& reader) {
  const FusedLstm fused = fused_form(reader);
  const bool has_codes = !fused.scales.empty();
  Shape sequence = reader.shape(0, 3);
  const std::int64_t hidden = reader.shape(1, 2)[0];
  require_positive({sequence[0], sequence[1], sequence[2], hidden});
  ValueId input = reader.input(0);
  if (!fused.is_time_major) {
    input = reader.rounded(reader.add("Transpose", {input}, {{"perm", Ints{1, 0, 2}}}), reader.tensor(0));
    std::swap(sequence[0], sequence[1]);
  }
  reader.model.set_type(input, {ElemType::float32, transformed(sequence, [](auto size) { return Dim{size}; })});
  const ValueId weights = reader.add(joined_gates(reader, 1, {hidden, sequence[2]}, has_codes));
  const ValueId recurrence = reader.add(joined_gates(reader, 5, {hidden, hidden}, has_codes));
  std::vector<float> bias = to_vector<float>(joined_gates(reader, 12, {hidden}, false).values);
  bias.resize(8 * hidden);
  std::vector inputs{input, weights, recurrence, reader.add(Tensor({1, 8 * hidden}, bias))};
  Attributes attributes{{"hidden_size", hidden}};
  // A cell grows by at most 1 in a step.
  if (const float bound = fused.cell_bound(); static_cast<float>(sequence[0]) > bound) {
    reader.spend(sizeof(float) * sequence[1] * hidden);
    const ValueId zeros = reader.add(Tensor({1, sequence[1], hidden}, std::vector<float>(sequence[1] * hidden)));
    inputs.insert(inputs.end(), {ValueId::none, zeros, zeros});
    attributes[cell_clip_attribute] = bound;
  }
  const ValueId steps = reader.add_named("LSTM", inputs, attributes);
  ValueId result = reader.reshaped(reader.rounded(steps, reader.result()), {sequence[0], sequence[1], hidden});
  if (!fused.is_time_major)
    result = reader.add("Transpose", {reader.rounded(result, reader.result())}, {{"perm", Ints{1, 0, 2}}});
  reader.give(result);

  reader.carried.lstms[reader.model[reader.model[steps].producer].name] = fused;
  reader.warn_once(
      "TFLite keeps an LSTM's state from one run to the next, but if this is saved as ONNX, each run starts "
      "from zeros; for a stream in ONNX, export the model with its state as inputs and outputs");
}

}  // namespace

Translations layer_translations() {
  return {{Op::CONV_2D, read_convolution<schema::Conv2DOptionsT>},
          {Op::DEPTHWISE_CONV_2D, read_convolution<schema::DepthwiseConv2DOptionsT>},
          {Op::TRANSPOSE_CONV, read_transposed_convolution},
          {Op::FULLY_CONNECTED, read_fully_connected},
          {Op::BATCH_MATMUL, read_batch_matmul},
          {Op::MAX_POOL_2D, read_pool},
          {Op::AVERAGE_POOL_2D, read_pool},
          {Op::UNIDIRECTIONAL_SEQUENCE_LSTM, read_lstm}};
}

}  // namespace bitwright::tflite
