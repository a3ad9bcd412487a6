#include <algorithm>
#include <bit>
#include <numeric>

#include "bitwright/core/convert.h"
#include "bitwright/plan/weights.h"
#include "bitwright/tflite/operator_names.h"
#include "bitwright/tflite/reader.h"

namespace bitwright::tflite {
namespace {

std::int64_t axis_within(std::int64_t axis, std::size_t rank, bool channels_first = false) {
  const auto count = static_cast<std::int64_t>(rank);
  require(axis >= -count && axis < count, "an axis is out of range");
  axis += axis < 0 ? count : 0;
  return channels_first ? to_channels_last()[axis] : axis;
}

/// Returns the entries of a list by axis, in the order of ONNX's axes.
Ints by_axis(const Ints& list, bool channels_first) {
  return channels_first ? transformed(to_channels_first(), [&](std::int64_t axis) { return list[axis]; }) : list;
}

/// Where a signature has a free dimension, the shape beside it holds only a placeholder.
Shape fixed_result(const Reader& reader) {
  require(std::ranges::count(reader.result().shape_signature | std::views::drop(1), -1) == 0,
          "its result has free dimensions besides the batch");
  return shape_of(reader.result());
}

std::vector<ValueId> all_inputs(Reader& reader, bool channels_first) {
  std::vector<ValueId> inputs;
  for (std::size_t slot = 0; slot < reader.op().inputs.size(); ++slot)
    inputs.push_back(reader.input(slot, channels_first));
  require(!inputs.empty(), "it has no inputs");
  return inputs;
}

using Compute = std::function<ValueId(Reader&, const std::vector<ValueId>&)>;

auto elementwise(const Compute& compute) {
  return [compute](Reader& reader) {
    const bool channels_first = reader.prefers_channels_first();
    reader.give(compute(reader, all_inputs(reader, channels_first)), channels_first);
  };
}

template <class Options>
auto arithmetic(const std::string& op) {
  return elementwise([op](Reader& reader, const auto& inputs) {
    return reader.activated(reader.add_named(op, inputs), reader.options<Options>().fused_activation_function);
  });
}

auto clamp(float low, float high) {
  return elementwise([=](Reader& reader, const auto& inputs) {
    return reader.add_named("Clip", {inputs[0], reader.add(Tensor::scalar(low)), reader.add(Tensor::scalar(high))});
  });
}

/// `make` gives the attributes of an operator with one input.
auto unary(const std::string& op, const std::function<Attributes(const Reader&)>& make) {
  return elementwise(
      [=](Reader& reader, const auto& inputs) { return reader.add_named(op, {inputs[0]}, make(reader)); });
}

void read_conversion(Reader& reader) {
  if (reader.is_constant(0) && reader.code() != Op::QUANTIZE) {
    Constant same = reader.constant(0);
    same.is_expanded |= reader.code() == Op::DEQUANTIZE;
    return reader.give(std::move(same));
  }
  const bool channels_first = reader.prefers_channels_first();
  reader.give(reader.input(0, channels_first), channels_first);
}

void read_reshape(Reader& reader) {
  const Shape shape = shape_of(reader.result());
  require(element_count(shape) == element_count(reader.shape(0)), "it changes the number of elements");
  reader.give(reader.add_named("Reshape", {reader.input(0), reader.add(Tensor::list(shape))}));
}

void read_last_axis(Reader& reader, const std::string& op) {
  ValueId value = reader.input(0);
  if (const float beta = reader.options<schema::SoftmaxOptionsT>().beta; op == "Softmax" && beta != 1)
    value = reader.add("Mul", {value, reader.add(Tensor::scalar(beta))});
  reader.give(reader.add_named(op, {value}, {{"axis", std::int64_t{-1}}}));
}

void read_concatenation(Reader& reader) {
  const auto options = reader.options<schema::ConcatenationOptionsT>();
  const bool channels_first = reader.prefers_channels_first();
  const std::int64_t axis = axis_within(options.axis, reader.result().shape.size(), channels_first);
  const ValueId joined = reader.add_named("Concat", all_inputs(reader, channels_first), {{"axis", axis}});
  reader.give(reader.activated(joined, options.fused_activation_function), channels_first);
}

void read_pack(Reader& reader) {
  Shape each = shape_of(reader.result());
  const std::int64_t axis = axis_within(reader.options<schema::PackOptionsT>().axis, each.size());
  each[axis] = 1;
  std::vector<ValueId> inputs = all_inputs(reader, false);
  for (std::size_t slot = 0; slot < inputs.size(); ++slot)
    inputs[slot] = reader.rounded(reader.reshaped(inputs[slot], each), reader.tensor(slot));
  reader.give(reader.add_named("Concat", inputs, {{"axis", axis}}));
}

ValueId add_slice(Reader& reader, ValueId value, const Ints& starts, const Ints& ends, const Ints& axes,
                  const Ints& steps) {
  std::vector inputs{value};
  for (const Ints* list : {&starts, &ends, &axes, &steps}) inputs.push_back(reader.add(Tensor::list(*list)));
  return reader.add_named("Slice", inputs);
}

void read_split(Reader& reader) {
  const std::size_t slot = reader.code() == Op::SPLIT ? 1 : 0;
  const bool unpacks = reader.code() == Op::UNPACK;
  const std::size_t rank = reader.shape(slot).size();
  const std::int64_t axis = axis_within(
      unpacks ? reader.options<schema::UnpackOptionsT>().axis : reader.integers(slot == 1 ? 0 : 2, 1)[0], rank);
  const bool channels_first = rank == 4 && reader.prefers_channels_first();
  Node split{"Split", {reader.input(slot, channels_first)}, {}, {{"axis", axis_within(axis, rank, channels_first)}}};
  Ints sizes;
  for (std::size_t part = 0; part < reader.op().outputs.size(); ++part) {
    require(reader.result(part).shape.size() + (unpacks ? 1 : 0) == rank, "a part has another rank than it should");
    sizes.push_back(unpacks ? 1 : reader.result(part).shape[axis]);
    reader.spend(reader.result(part).name.size());
    split.outputs.push_back(reader.model.add_value(GraphId::main, reader.result(part).name + "_Split"));
  }
  split.inputs.push_back(reader.add(Tensor::list(sizes)));
  reader.model.append(GraphId::main, split);
  for (std::size_t part = 0; part < sizes.size(); ++part) {
    ValueId value = split.outputs[part];
    if (unpacks) value = reader.reshaped(reader.rounded(value, reader.result(part)), shape_of(reader.result(part)));
    reader.give(value, channels_first, part);
  }
}

void read_slice(Reader& reader) {
  const std::size_t rank = reader.shape(0).size();
  const bool channels_first = reader.prefers_channels_first(1);
  require(reader.result().shape.size() == rank, "it changes the rank");
  const Ints starts = reader.integers(1, rank);
  Ints ends = fixed_result(reader);
  std::ranges::transform(starts, ends, ends.begin(), std::plus());
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  reader.give(add_slice(reader, reader.input(0, channels_first), by_axis(starts, channels_first),
                        by_axis(ends, channels_first), axes, Ints(rank, 1)),
              channels_first);
}

/// Returns the end of a slice that takes this one index.
std::int64_t after(std::int64_t index) { return index == -1 ? INT64_MAX : index + 1; }

void read_strided_slice(Reader& reader) {
  constexpr std::size_t most_entries = 16;
  const auto options = reader.options<schema::StridedSliceOptionsT>();
  const std::size_t rank = reader.shape(0).size();
  const Ints begin = reader.integers(1);
  const Ints end = reader.integers(2, begin.size());
  const Ints strides = reader.integers(3, begin.size());
  require(begin.size() <= most_entries && std::ranges::count(strides, 0) == 0, "it has a stride of 0");
  const bool keeps_axes = (options.new_axis_mask | options.shrink_axis_mask) == 0;
  const bool channels_first = keeps_axes && reader.prefers_channels_first(1);
  std::array<Ints, 4> lists;
  std::int64_t axis = 0;
  for (std::size_t i = 0; i < begin.size(); ++i) {
    const auto is_in = [&](int mask) { return (mask >> i & 1) != 0; };
    // The entries after an ellipsis count from the end.
    if (is_in(options.ellipsis_mask))
      axis = std::popcount(static_cast<unsigned>(options.new_axis_mask) >> (i + 1)) + 1 + static_cast<std::int64_t>(i) -
             std::ssize(begin);
    if (is_in(options.ellipsis_mask | options.new_axis_mask)) continue;
    const auto [near, far] = strides[i] > 0 ? std::pair{0, INT64_MAX} : std::pair{-1, INT64_MIN};
    const std::int64_t start = is_in(options.begin_mask) ? near : begin[i];
    std::int64_t stop = is_in(options.end_mask) ? far : end[i] + (options.offset ? start : 0);
    std::int64_t step = strides[i];
    if (is_in(options.shrink_axis_mask)) std::tie(stop, step) = std::pair{after(start), 1};
    lists[0].push_back(start);
    lists[1].push_back(stop);
    lists[2].push_back(axis_within(axis++, rank, channels_first));
    lists[3].push_back(step);
  }
  ValueId value = add_slice(reader, reader.input(0, channels_first), lists[0], lists[1], lists[2], lists[3]);
  if (!keeps_axes) value = reader.reshaped(reader.rounded(value, reader.result()), shape_of(reader.result()));
  reader.give(value, channels_first);
}

/// Returns ONNX's list of pads, from a constant with two numbers for each axis.
Ints pads_of(const Ints& pairs, bool channels_first) {
  require(std::ranges::all_of(pairs, [](std::int64_t pad) { return pad >= 0; }), "a pad is negative");
  Ints pads;
  for (const std::size_t side : {0, 1}) {
    Ints own;
    for (std::size_t i = side; i < pairs.size(); i += 2) own.push_back(pairs[i]);
    std::ranges::copy(by_axis(own, channels_first), back_inserter(pads));
  }
  return pads;
}

void read_pad(Reader& reader) {
  const bool channels_first = reader.prefers_channels_first(1);
  const Ints pads = pads_of(reader.integers(1, 2 * reader.shape(0).size()), channels_first);
  std::vector inputs{reader.input(0, channels_first), reader.add(Tensor::list(pads))};
  if (reader.has(2)) {
    const Constant& fill = reader.constant(2);
    require(fill.values.size() == 1, "its fill is no single number");
    inputs.push_back(reader.add((fill.encoding ? decode(fill.values, *fill.encoding) : fill.values).reshaped({})));
  }
  const bool repeats_edge = reader.options<schema::MirrorPadOptionsT>().mode != 0;
  require(!repeats_edge || std::ranges::all_of(pads, [](std::int64_t pad) { return pad <= 1; }),
          "it pads symmetrically by more than 1");
  const std::string mode = reader.code() != Op::MIRROR_PAD ? "constant" : repeats_edge ? "edge" : "reflect";
  reader.give(reader.add_named("Pad", inputs, {{"mode", mode}}), channels_first);
}

void read_gather(Reader& reader) {
  const auto options = reader.options<schema::GatherOptionsT>();
  require(options.batch_dims == 0, "it has batch dimensions");
  const std::size_t table = reader.code() == Op::GATHER ? 0 : 1;
  reader.give(reader.add_named("Gather", {reader.input(table), reader.input(1 - table)},
                               {{"axis", axis_within(options.axis, reader.shape(table).size())}}));
}

void read_reduction(Reader& reader, const std::string& op) {
  const bool keeps_axes = reader.options<schema::ReducerOptionsT>().keep_dims;
  const bool channels_first = keeps_axes && reader.prefers_channels_first(1);
  std::set<std::int64_t> axes;
  for (const std::int64_t axis : reader.integers(1))
    axes.insert(axis_within(axis, reader.shape(0).size(), channels_first));
  const ValueId list = reader.add(Tensor::list(Ints(axes.begin(), axes.end())));
  Attributes attributes{{"keepdims", std::int64_t{keeps_axes}}};
  if (axes.empty()) attributes["noop_with_empty_axes"] = std::int64_t{1};
  reader.give(reader.add_named(op, {reader.input(0, channels_first), list}, attributes), channels_first);
}

void read_extreme_index(Reader& reader) {
  const std::int64_t axis = axis_within(reader.integers(1, 1)[0], reader.shape(0).size());
  const ValueId index = reader.add_named(reader.code() == Op::ARG_MAX ? "ArgMax" : "ArgMin", {reader.input(0)},
                                         {{"axis", axis}, {"keepdims", std::int64_t{0}}});
  reader.give(reader.add("Cast", {index}, {{"to", static_cast<std::int64_t>(elem_type(reader.result().type))}}));
}

template <class Options>
void read_resize(Reader& reader) {
  const auto options = reader.options<Options>();
  const bool is_linear = reader.code() == Op::RESIZE_BILINEAR;
  require(reader.result().shape.size() == 4 && !(options.align_corners && options.half_pixel_centers),
          "it both aligns corners and has half-pixel centres");
  const std::string coordinates = options.align_corners        ? "align_corners"
                                  : options.half_pixel_centers ? "half_pixel"
                                                               : "asymmetric";
  Attributes attributes{{"mode", is_linear ? "linear" : "nearest"}, {"coordinate_transformation_mode", coordinates}};
  if (!is_linear) attributes["nearest_mode"] = coordinates == "asymmetric" ? "floor" : "round_prefer_ceil";
  const ValueId sizes = reader.add(Tensor::list(by_axis(fixed_result(reader), true)));
  reader.give(reader.add_named("Resize", {reader.input(0, true), ValueId::none, ValueId::none, sizes}, attributes),
              true);
}

template <class Options>
void read_block_shuffle(Reader& reader) {
  const std::int64_t block = reader.options<Options>().block_size;
  require(block > 0 && block < 1 << 16, "its block size is out of range");
  const char* op = reader.code() == Op::DEPTH_TO_SPACE ? "DepthToSpace" : "SpaceToDepth";
  reader.give(reader.add_named(op, {reader.input(0, true)}, {{"blocksize", block}}), true);
}

/// Older converters write a dilated convolution as a plain one between these two.
void read_batch_shuffle(Reader& reader) {
  const Shape from = reader.shape(0, 4);
  const Shape to = fixed_result(reader);
  const Ints block = reader.integers(1, 2);
  const Ints margins = reader.integers(2, 4);
  require(to.size() == 4 && std::ranges::min(block) > 0 && std::ranges::max(block) < 1 << 16,
          "its block is out of range");
  const auto moved = [&](ValueId value) { return reader.rounded(value, reader.result()); };
  const auto shuffled = [&](ValueId value, const Shape& parts, const Ints& order, const Shape& whole) {
    value = reader.add("Transpose", {moved(reader.reshaped(value, parts))}, {{"perm", order}});
    return reader.reshaped(moved(value), whole);
  };
  if (reader.code() == Op::SPACE_TO_BATCH_ND) {
    const Ints pads = pads_of({0, 0, margins[0], margins[1], margins[2], margins[3], 0, 0}, false);
    const ValueId padded = moved(reader.add_named("Pad", {reader.input(0), reader.add(Tensor::list(pads))}));
    return reader.give(shuffled(padded, {from[0], to[1], block[0], to[2], block[1], to[3]}, {2, 4, 0, 1, 3, 5}, to));
  }
  const ValueId whole = shuffled(reader.input(0), {block[0], block[1], to[0], from[1], from[2], from[3]},
                                 {2, 3, 0, 4, 1, 5}, {to[0], from[1] * block[0], from[2] * block[1], from[3]});
  reader.give(add_slice(reader, moved(whole), {margins[0], margins[2]}, {margins[0] + to[1], margins[2] + to[2]},
                        {1, 2}, {1, 1}));
}

/// A condition with one axis chooses whole rows.
void read_select(Reader& reader) {
  std::vector<ValueId> inputs = all_inputs(reader, false);
  Shape condition = reader.shape(0);
  condition.resize(reader.result().shape.size(), 1);
  inputs[0] = reader.reshaped(inputs[0], condition);
  reader.give(reader.add_named("Where", inputs));
}

void add_elementwise(Translations& table) {
  for (const auto& [name, code] : plain_elementwise_operators)
    table[code] =
        elementwise([op = std::string(name)](Reader& reader, const auto& in) { return reader.add_named(op, in); });
  table[Op::ADD] = arithmetic<schema::AddOptionsT>("Add");
  table[Op::SUB] = arithmetic<schema::SubOptionsT>("Sub");
  table[Op::MUL] = arithmetic<schema::MulOptionsT>("Mul");
  table[Op::DIV] = arithmetic<schema::DivOptionsT>("Div");
  table[Op::RELU] = elementwise([](Reader& reader, const auto& in) { return reader.add_named("Relu", in); });
  table[Op::RELU6] = clamp(0, 6);
  table[Op::RELU_0_TO_1] = clamp(0, 1);
  table[Op::RELU_N1_TO_1] = clamp(-1, 1);
  table[Op::SELECT] = read_select;
  table[Op::ADD_N] = elementwise([](Reader& reader, const auto& in) { return reader.add_named("Sum", in); });
  table[Op::SQUARE] =
      elementwise([](Reader& reader, const auto& in) { return reader.add_named("Mul", {in[0], in[0]}); });
  table[Op::RSQRT] = elementwise(
      [](Reader& reader, const auto& in) { return reader.add("Reciprocal", {reader.add_named("Sqrt", in)}); });
  table[Op::NOT_EQUAL] =
      elementwise([](Reader& reader, const auto& in) { return reader.add("Not", {reader.add_named("Equal", in)}); });
  table[Op::SQUARED_DIFFERENCE] = elementwise([](Reader& reader, const auto& in) {
    const ValueId difference = reader.add_named("Sub", in);
    return reader.add("Mul", {difference, difference});
  });
  table[Op::LEAKY_RELU] = unary("LeakyRelu", [](const Reader& reader) {
    return Attributes{{"alpha", reader.options<schema::LeakyReluOptionsT>().alpha}};
  });
  table[Op::GELU] = unary("Gelu", [](const Reader& reader) {
    return Attributes{{"approximate", reader.options<schema::GeluOptionsT>().approximate ? "tanh" : "none"}};
  });
  table[Op::CAST] = unary("Cast", [](const Reader& reader) {
    require(!encoding_of(reader.tensor(0)) && !encoding_of(reader.result()), "it casts codes");
    return Attributes{{"to", static_cast<std::int64_t>(elem_type(reader.result().type))}};
  });
}

}  // namespace

Translations operator_translations() {
  const auto as = [](auto read, const std::string& op) { return [=](Reader& reader) { read(reader, op); }; };
  const auto with_list = [](const std::string& op, const std::function<Ints(Reader&)>& list) {
    return [=](Reader& reader) {
      const ValueId parameter = reader.add(Tensor::list(list(reader)));
      reader.give(reader.add_named(op, {reader.input(reader.code() == Op::FILL ? 1 : 0), parameter}));
    };
  };
  const auto expand = with_list("Expand", fixed_result);
  Translations table{
      {Op::QUANTIZE, read_conversion},
      {Op::DEQUANTIZE, read_conversion},
      {Op::DENSIFY, read_conversion},
      {Op::RESHAPE, read_reshape},
      {Op::SQUEEZE, read_reshape},
      {Op::EXPAND_DIMS, read_reshape},
      {Op::SOFTMAX, as(read_last_axis, "Softmax")},
      {Op::LOG_SOFTMAX, as(read_last_axis, "LogSoftmax")},
      {Op::L2_NORMALIZATION, as(read_last_axis, "LpNormalization")},
      {Op::CONCATENATION, read_concatenation},
      {Op::PACK, read_pack},
      {Op::UNPACK, read_split},
      {Op::SPLIT, read_split},
      {Op::SPLIT_V, read_split},
      {Op::SLICE, read_slice},
      {Op::STRIDED_SLICE, read_strided_slice},
      {Op::PAD, read_pad},
      {Op::PADV2, read_pad},
      {Op::MIRROR_PAD, read_pad},
      {Op::GATHER, read_gather},
      {Op::EMBEDDING_LOOKUP, read_gather},
      {Op::ARG_MAX, read_extreme_index},
      {Op::ARG_MIN, read_extreme_index},
      {Op::RESIZE_BILINEAR, read_resize<schema::ResizeBilinearOptionsT>},
      {Op::RESIZE_NEAREST_NEIGHBOR, read_resize<schema::ResizeNearestNeighborOptionsT>},
      {Op::DEPTH_TO_SPACE, read_block_shuffle<schema::DepthToSpaceOptionsT>},
      {Op::SPACE_TO_DEPTH, read_block_shuffle<schema::SpaceToDepthOptionsT>},
      {Op::SPACE_TO_BATCH_ND, read_batch_shuffle},
      {Op::BATCH_TO_SPACE_ND, read_batch_shuffle},
      {Op::BROADCAST_TO, expand},
      {Op::FILL, expand},
      {Op::TILE, with_list("Tile", [](Reader& reader) { return reader.integers(1); })},
      {Op::TRANSPOSE,
       [](Reader& reader) {
         const std::size_t rank = reader.shape(0).size();
         const Ints order = transformed(reader.integers(1, rank), [&](auto axis) { return axis_within(axis, rank); });
         reader.give(reader.add_named("Transpose", {reader.input(0)}, {{"perm", order}}));
       }},
      {Op::SHAPE, [](Reader& reader) {
         reader.give(Constant{"shape", convert(Tensor::list(reader.shape(0)), elem_type(reader.result().type))});
       }}};
  for (const auto& [name, code] : reductions) table[code] = as(read_reduction, std::string(name));
  add_elementwise(table);
  return table;
}

}  // namespace bitwright::tflite
