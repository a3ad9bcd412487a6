#include <algorithm>
#include <cmath>

#include "bitwright/backend/litert/writer.h"
#include "bitwright/core/convert.h"
#include "bitwright/plan/weights.h"

namespace bitwright::litert {
namespace {

/// Returns nothing unless the layer quantizes its input as it runs, and else whether that gets a zero point.
std::optional<bool> dynamic_form(const Writer& writer) {
  if (writer.is_integer() || !writer.records.read(Layer::weight(writer.id()))) return std::nullopt;
  const auto found = writer.carried.dynamic_layers.find(writer.node().name);
  if (found != writer.carried.dynamic_layers.end()) return found->second;
  return is_dynamic(writer.records.precision(writer.id())) ? std::optional(true) : std::nullopt;
}

/// `channel_axis` is that of the arranged weights.
int layer_weights(Writer& writer, const Layer& layer, const Arrange& arrange, int channel_axis) {
  const auto quantizer = writer.records.read(Layer::weight(writer.id()));
  Encoding encoding = quantizer ? writer.records.plan[*quantizer].encoding : Encoding{};
  require(encoding.axis.value_or(layer.channel_axis) == layer.channel_axis,
          "its weights' scales run along another axis");
  if (!writer.is_integer() && !dynamic_form(writer).has_value())
    return stored_weights(writer, 1, arrange, channel_axis);
  const ElemType type = writer.coding(0).type == ElemType::uint8 ? ElemType::uint8 : ElemType::int8;
  require(bit_width(encoding.type) == 8 && encoding.block == 0, "its weights have other than 8 bits");
  encoding = with_signedness_of(std::move(encoding), type);
  // The vector kernels get the sign of -128 wrong.
  encoding.codes.min = std::max(encoding.codes.min, -127);
  require(encoding.zero_points.empty() && (type == ElemType::uint8 ? !encoding.axis : encoding.zero_point == 0),
          "its weights have a zero point");
  Coding coding = Coding::of(encoding);
  coding.axis = encoding.axis ? channel_axis : 0;
  return writer.out.add_constant(arrange(encode(layer.weights, encoding)), coding,
                                 writer.model[writer.node().input(1)].name);
}

/// Several kernels need a bias, so each layer gets one.
int layer_bias(Writer& writer, const Layer& layer, int weights) {
  const Tensor* given = writer.model.constant(writer.node().input(2));
  const std::vector<double> bias = given ? to_vector<double>(*given) : std::vector<double>(layer.channels);
  if (!writer.is_integer()) return writer.constant(Tensor::list(bias), {}, writer.out.label + "_bias");
  return bias_codes(writer.out, bias, writer.coding(0), writer.out[weights].coding.scales);
}

Layer plain_layer(const Writer& writer) {
  const auto layer = as_layer(writer.model, writer.node());
  if (!layer || !layer->plain) fail("its weights are computed, or its bias is not one constant for each channel");
  return *layer;
}

/// A window over one axis is taken as one over an image of height 1.
struct Window {
  Shape image;
  Shape result;
  Ints kernel;
  Ints strides;
  Ints dilations;
  Ints before;
  Ints after{0, 0};
  bool is_same = true;

  Window(const Writer& writer, const Ints& extents) : image(writer.shape(0)), result(writer.result_shape()) {
    const Node& node = writer.node();
    const std::size_t axes = image.size() - 2;
    require(axes == 1 || axes == 2, "it has other than one or two spatial axes");
    const auto widened = [&](Ints list, std::int64_t neutral) {
      list.resize(axes, neutral);
      list.insert(list.begin(), 2 - axes, neutral);
      return list;
    };
    for (Shape* shape : {&image, &result}) shape->insert(shape->begin() + 2, 2 - axes, 1);
    kernel = widened(extents, 1);
    strides = widened(node.get("strides", Ints{}), 1);
    dilations = widened(node.get("dilations", Ints{}), 1);
    before = widened(node.get("pads", Ints{}), 0);
    const std::string mode = node.get("auto_pad", std::string());
    const bool spreads = node.is("ConvTranspose");
    for (const std::size_t i : {0, 1}) {
      // A transposed convolution pads its result as the plain one pads its input.
      const std::int64_t wide = (spreads ? result : image)[i + 2];
      const std::int64_t narrow = (spreads ? image : result)[i + 2];
      const std::int64_t span = (kernel[i] - 1) * dilations[i] + 1;
      const std::int64_t total = std::max<std::int64_t>((narrow - 1) * strides[i] + span - wide, 0);
      if (mode.starts_with("SAME")) before[i] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
      after[i] = std::max<std::int64_t>((narrow - 1) * strides[i] + span - wide - before[i], 0);
      is_same &=
          narrow == (wide - 1) / strides[i] + 1 && before[i] == tflite::same_padding(wide, span, strides[i]).first;
    }
  }

  bool has_pads() const { return std::ranges::max(before) + std::ranges::max(after) > 0; }

  int input(Writer& writer) const {
    return writer.arranged(writer.reshaped(writer.operand(0), image), channels_last());
  }

  /// Returns the input, with the pads that the kernel cannot add itself.
  int padded_input(Writer& writer, float fill) const {
    return is_same ? input(writer)
                   : padded(writer, input(writer), {0, before[0], before[1], 0}, {0, after[0], after[1], 0}, fill);
  }

  template <class Options>
  Options options() const {
    Options own;
    own.padding = is_same && has_pads() ? schema::Padding::SAME : schema::Padding::VALID;
    own.stride_h = static_cast<int>(strides[0]);
    own.stride_w = static_cast<int>(strides[1]);
    if constexpr (requires { own.dilation_h_factor; }) {
      own.dilation_h_factor = static_cast<int>(dilations[0]);
      own.dilation_w_factor = static_cast<int>(dilations[1]);
    }
    return own;
  }

  Shape stored_result() const { return permuted(result, channels_last()); }
  void give(Writer& writer, int tensor) const {
    writer.give(writer.reshaped(operand_of(tensor, result, channels_last()), writer.result_shape()));
  }
  Arrange arranging(const Ints& order) const {
    return [this, order](const Tensor& weights) {
      return transposed(weights.reshaped({weights.shape()[0], weights.shape()[1], kernel[0], kernel[1]}), order);
    };
  }
};

Ints kernel_of(const Layer& layer) { return {layer.weights.shape().begin() + 2, layer.weights.shape().end()}; }

void write_convolution(Writer& writer) {
  const Layer layer = plain_layer(writer);
  const Window window(writer, kernel_of(layer));
  const bool is_depthwise = layer.groups > 1 && layer.groups == window.image[1];
  const int weights = layer_weights(writer, layer, window.arranging(is_depthwise ? Ints{1, 2, 3, 0} : channels_last()),
                                    is_depthwise ? 3 : 0);
  const std::vector inputs{window.padded_input(writer, 0), weights, layer_bias(writer, layer, weights)};
  auto plain = window.options<schema::Conv2DOptionsT>();
  auto depthwise = window.options<schema::DepthwiseConv2DOptionsT>();
  plain.fused_activation_function = depthwise.fused_activation_function = writer.fuse_activation();
  depthwise.depth_multiplier = static_cast<int>(layer.channels / layer.groups);
  window.give(writer, writer.out.add(is_depthwise ? Op::DEPTHWISE_CONV_2D : Op::CONV_2D, inputs, window.stored_result(),
                                     writer.result_coding(), is_depthwise ? options_of(depthwise) : options_of(plain)));
}

void write_transposed_convolution(Writer& writer) {
  const Layer layer = plain_layer(writer);
  const Window window(writer, kernel_of(layer));
  require(layer.groups == 1 && window.dilations == Ints{1, 1} && !writer.node().attributes.contains("output_shape"),
          "it has groups, dilations or an output_shape");
  const int weights = layer_weights(writer, layer, window.arranging({1, 2, 3, 0}), 0);
  Shape whole = window.stored_result();
  for (const std::size_t i : {0, 1}) whole[i + 1] += window.is_same ? 0 : window.before[i] + window.after[i];
  auto options = window.options<schema::TransposeConvOptionsT>();
  options.padding = window.is_same ? schema::Padding::SAME : schema::Padding::VALID;
  // Older runtimes ignore an activation here, so only saturation stands in for one.
  const std::vector inputs{writer.out.add_list(whole), weights, window.input(writer),
                           layer_bias(writer, layer, weights)};
  const int result = writer.out.add(Op::TRANSPOSE_CONV, inputs, whole, writer.result_coding(), options_of(options));
  const Ints begin = window.is_same ? Ints(4) : Ints{0, window.before[0], window.before[1], 0};
  window.give(writer, sliced(writer.out, result, begin, window.stored_result(), Ints(4, 1)));
}

/// Returns, for each window, what makes the mean over all of it the mean over the part that ONNX counts.
Tensor window_factors(const Writer& writer, const Window& window) {
  const bool counts_pads = writer.node().get_int("count_include_pad") != 0;
  // The part of a window that `ceil_mode` puts past the pads never counts.
  Ints own = writer.node().get("pads", Ints(4));
  own = writer.node().get("auto_pad", std::string()).starts_with("SAME") ? window.after
        : own.size() == 2                                                ? Ints{0, own[1]}
                                                                         : Ints{own.at(2), own.at(3)};
  std::vector<float> factors{1};
  for (const std::size_t i : {0, 1}) {
    for (const float outer : std::exchange(factors, {})) {
      for (std::int64_t position = 0; position < window.result[i + 2]; ++position) {
        const std::int64_t start = position * window.strides[i] - window.before[i];
        const std::int64_t end = std::min(start + window.kernel[i], window.image[i + 2] + (counts_pads ? own[i] : 0));
        const std::int64_t counted = end - (counts_pads ? start : std::max<std::int64_t>(start, 0));
        require(counted > 0, "a window holds only padding");
        factors.push_back(outer * static_cast<float>(window.kernel[i]) / static_cast<float>(counted));
      }
    }
  }
  return {{1, window.result[2], window.result[3], 1}, std::move(factors)};
}

void write_pool(Writer& writer) {
  const Node& node = writer.node();
  const Shape input = writer.shape(0);
  const bool is_max = node.op.ends_with("MaxPool");
  Window window(writer, node.get("kernel_shape", Ints(input.begin() + 2, input.end())));
  require(window.dilations == Ints{1, 1} && node.outputs.size() == 1, "it has dilations, or gives indices");
  // TFLite's own padding never counts in a mean.
  window.is_same &= is_max || node.get_int("count_include_pad") == 0;
  const int tensor = window.padded_input(writer, is_max ? -INFINITY : 0);
  const Tensor factors = is_max || window.is_same ? Tensor::scalar(1.0F) : window_factors(writer, window);
  const bool needs_factors = std::ranges::max(factors.values<float>()) != 1;
  auto options = window.options<schema::Pool2DOptionsT>();
  options.filter_height = static_cast<int>(window.kernel[0]);
  options.filter_width = static_cast<int>(window.kernel[1]);
  if (!needs_factors) options.fused_activation_function = writer.fuse_activation();
  const Coding coding = writer.out[tensor].coding;
  const int pooled = writer.out.add(is_max ? Op::MAX_POOL_2D : Op::AVERAGE_POOL_2D, {tensor}, window.stored_result(),
                                    coding, options_of(options));
  window.give(writer, needs_factors ? multiplied(writer, pooled, factors, coding) : pooled);
}

void write_batch_matmul(Writer& writer) {
  const Node& node = writer.node();
  require(node.input(2) == ValueId::none && node.get("alpha", 1.0F) == 1, "it has an unusual bias or factor");
  require(writer.shape(0).size() > 1 && writer.shape(1).size() > 1, "an operand is a vector");
  const Shape shape = writer.result_shape();
  const auto operand = [&](int slot, const char* flag) {
    return writer.input(slot, node.get_int(flag) != 0 ? Ints{1, 0} : plain_order(shape.size()), shape.size());
  };
  writer.give(writer.out.add(Op::BATCH_MATMUL, {operand(0, "transA"), operand(1, "transB")}, shape,
                             writer.result_coding(), options_of(schema::BatchMatMulOptionsT{})),
              plain_order(shape.size()));
}

void write_product(Writer& writer) {
  const auto found = as_layer(writer.model, writer.node());
  if (!found || found->weights.rank() != 2) return write_batch_matmul(writer);
  const Layer layer = plain_layer(writer);
  Operand input = writer.operand(0);
  if (layer.input_axis == 0) input.layout = input.layout.transposed({1, 0});
  const std::int64_t depth = layer.weights.shape()[layer.reduction_axis];
  const std::int64_t rows = element_count(input.layout.shape()) / depth;
  input = writer.reshaped(input, {rows, depth});
  // The columns of the weights follow the features of a flattened image, which then need not move.
  const Ints columns = input.layout.sort_axis(1);
  const auto arrange = [&](const Tensor& weights) {
    const Tensor by_input = layer.reduction_axis == 0 ? weights : transposed(weights, {1, 0});
    return transposed(concatenated(transformed(columns, [&](auto i) { return by_input.rows(i, i + 1); })), {1, 0});
  };
  const int weights = layer_weights(writer, layer, arrange, 0);
  schema::FullyConnectedOptionsT options;
  options.fused_activation_function = writer.fuse_activation();
  options.asymmetric_quantize_inputs = dynamic_form(writer).value_or(false);
  // The kernel flattens its input itself.
  const int features = input.layout.factors({0, 1}).size() <= 1 ? input.tensor : writer.arranged(input, {0, 1});
  const Shape shape{rows, layer.channels};
  const int result = writer.out.add(Op::FULLY_CONNECTED, {features, weights, layer_bias(writer, layer, weights)}, shape,
                                    writer.result_coding(), options_of(options));
  writer.give(writer.reshaped(operand_of(result, shape, {0, 1}), writer.result_shape()));
}

/// Returns the step between indices that are evenly spaced and rise, or else 0.
std::int64_t even_step(const Ints& indices) {
  const std::int64_t step = indices.size() > 1 ? indices[1] - indices[0] : 1;
  const auto differs = [&](std::int64_t a, std::int64_t b) { return b - a != step; };
  return step > 0 && std::ranges::adjacent_find(indices, differs) == indices.end() ? step : 0;
}

void write_gather(Writer& writer) {
  Builder& out = writer.out;
  const std::int64_t axis = writer.axis(0);
  Shape shape = writer.shape(0);
  Ints indices = integers_of(writer.model, writer.node().input(1)).value_or(Ints{});
  for (std::int64_t& index : indices) index += index < 0 ? shape[axis] : 0;
  const bool is_table = !weights_of(writer.model, writer.node()).empty() && !writer.is_integer();
  const Operand data = is_table
                           ? operand_of(stored_weights(writer, 0, std::identity()), shape, plain_order(shape.size()))
                           : writer.operand(0);
  Shape kept = shape;
  kept[axis] = 2;
  const Ints order = writer.order_of(data, kept);
  const auto position = std::ranges::find(order, axis) - order.begin();
  const int tensor = writer.arranged(data, order);
  shape[axis] = element_count(writer.shape(1));
  Ints begin(order.size());
  Ints steps(order.size(), 1);
  int result = 0;
  if (steps[position] = indices.empty() ? 0 : even_step(indices); steps[position] > 0) {
    begin[position] = indices[0];
    result = sliced(out, tensor, begin, permuted(shape, order), steps);
  } else {
    const int list = indices.empty() ? writer.arranged(writer.reshaped(writer.operand(1), {shape[axis]}), {0})
                                     : out.add_list(indices);
    result = out.add(Op::GATHER, {tensor, list}, permuted(shape, order), out[tensor].coding,
                     options_of(schema::GatherOptionsT{{}, static_cast<int>(position)}));
  }
  writer.give(writer.reshaped(operand_of(result, shape, order), writer.result_shape()));
}

void write_global_mean(Writer& writer) {
  const Coding coding = writer.coding(0);
  // Only MEAN can rescale.
  if (coding.has_codes() && coding == writer.result_coding() && writer.shape(0).size() <= 4) return write_pool(writer);
  const Ints axes = plain_order(writer.shape(0).size());
  write_reduction(writer, Op::MEAN, {axes.begin() + 2, axes.end()});
}

}  // namespace

int stored_weights(Writer& writer, int slot, const Arrange& arrange, std::optional<int> channel_axis) {
  const ValueId value = writer.node().input(slot);
  const Tensor& values = *writer.model.constant(value);
  const std::string& name = writer.model[value].name;
  const Precision precision = writer.records.precision(writer.id());
  if (is_quantized(precision) && !has_integer_weights(precision))
    return writer.out.converted(writer.constant(arrange(values), {ElemType::float16}, name), {});
  const auto quantizer = writer.records.read({writer.id(), slot});
  if (!quantizer) return writer.constant(arrange(values), {}, name);
  const Encoding& encoding = writer.records.plan[*quantizer].encoding;
  require(encoding.block == 0 && bit_width(encoding.type) == 8 && encoding.type != ElemType::float8 &&
              encoding.zero_points.empty(),
          "its weights are in blocks, are no 8-bit integers, or have several zero points");
  Coding coding = Coding::of(encoding);
  coding.axis = encoding.axis ? channel_axis.value_or(*encoding.axis) : 0;
  return writer.out.converted(writer.out.add_constant(arrange(encode(values, encoding)), coding, name), {});
}

int bias_codes(Builder& out, const std::vector<double>& bias, const Coding& input, const std::vector<float>& scales) {
  Coding coding{input.type == ElemType::int16 ? ElemType::int64 : ElemType::int32,
                transformed(scales, [&](float scale) { return input.scales[0] * scale; })};
  std::vector<double> codes = bias;
  for (std::size_t i = 0; i < codes.size(); ++i) codes[i] = std::nearbyint(codes[i] / coding.scales[i % scales.size()]);
  // A code at the very limit comes back from float32 a little beyond it.
  constexpr double limit = INT32_MAX;
  for (double& code : codes) {
    if (coding.type == ElemType::int32 && std::abs(code) < limit * (1 + 1e-6)) code = std::clamp(code, -limit, limit);
  }
  const auto whole = try_convert(Tensor::list(codes), coding.type);
  if (!whole) fail("its bias is too large for the scales of its weights");
  return out.add_constant(*whole, coding, out.label + "_bias");
}

Translations layer_translations() {
  return {{"Conv", write_convolution},   {"ConvTranspose", write_transposed_convolution},
          {"Gemm", write_product},       {"MatMul", write_product},
          {"LSTM", write_lstm},          {"Gather", write_gather},
          {"MaxPool", write_pool},       {"AveragePool", write_pool},
          {"GlobalMaxPool", write_pool}, {"GlobalAveragePool", write_global_mean}};
}

}  // namespace bitwright::litert
