#include <algorithm>

#include "bitwright/backend/litert/writer.h"

namespace bitwright::litert {
namespace {

int paddings(Builder& out, const Ints& before, const Ints& after, Shape& shape) {
  Ints pairs;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    pairs.insert(pairs.end(), {before[axis], after[axis]});
    shape[axis] += before[axis] + after[axis];
  }
  return out.add_list(pairs, Shape{std::ssize(shape), 2});
}

void write_reshape(Writer& writer) { writer.give(writer.reshaped(writer.operand(0), writer.result_shape())); }

void write_transpose(Writer& writer) {
  const auto order = permutation_of(writer.model, writer.node());
  if (!order) fail("its perm is no order of its axes");
  const Operand input = writer.operand(0);
  writer.give({input.tensor, input.layout.transposed(*order)});
}

/// Returns the shape in which that axis is never one of extent 1, and so is never left out.
Shape keeping(Shape shape, std::int64_t axis) {
  shape[axis] = 2;
  return shape;
}

void write_concat(Writer& writer) {
  const Node& node = writer.node();
  const Shape shape = writer.result_shape();
  const std::int64_t axis = writer.axis(0);
  const auto is_computed = [&](ValueId input) { return !writer.model.constant(input); };
  const auto lead =
      std::min(std::ranges::find_if(node.inputs, is_computed) - node.inputs.begin(), std::ssize(node.inputs) - 1);
  const Ints order = writer.order_of(writer.operand(static_cast<int>(lead)), keeping(shape, axis));
  std::vector<int> inputs;
  for (int slot = 0; slot < std::ssize(node.inputs); ++slot) inputs.push_back(writer.input(slot, order, shape.size()));
  const schema::ConcatenationOptionsT options{{}, static_cast<int>(std::ranges::find(order, axis) - order.begin())};
  // Micro's kernel takes no more inputs than this.
  constexpr std::size_t most_inputs = 10;
  while (inputs.size() > 1) {
    const std::vector<int> parts = std::exchange(inputs, {});
    for (auto first = parts.begin(); first != parts.end();) {
      const std::vector<int> group(first, first + std::min<std::ptrdiff_t>(most_inputs, parts.end() - first));
      Shape joined = writer.out[group[0]].shape;
      for (const int part : group | std::views::drop(1)) joined[options.axis] += writer.out[part].shape[options.axis];
      inputs.push_back(group.size() == 1 ? group[0]
                                         : writer.out.add(Op::CONCATENATION, group, joined, writer.out[group[0]].coding,
                                                          options_of(options)));
      first += std::ssize(group);
    }
  }
  writer.give(inputs[0], order);
}

void write_split(Writer& writer) {
  Builder& out = writer.out;
  const std::int64_t axis = writer.axis(0);
  const Operand input = writer.operand(0);
  const Ints order = writer.order_of(input, keeping(writer.shape(0), axis));
  const int count = static_cast<int>(writer.node().outputs.size());
  Ints sizes;
  std::vector<int> parts;
  for (int slot = 0; slot < count; ++slot) {
    sizes.push_back(writer.result_shape(slot)[axis]);
    parts.push_back(out.add_tensor(permuted(writer.result_shape(slot), order), out[input.tensor].coding));
  }
  const int position = out.add_list({std::ranges::find(order, axis) - order.begin()}, Shape{});
  out.add({Op::SPLIT_V,
           {writer.arranged(input, order), out.add_list(sizes), position},
           parts,
           options_of(schema::SplitVOptionsT{{}, count})});
  for (int slot = 0; slot < count; ++slot) writer.give(parts[slot], order, slot);
}

void write_slice(Writer& writer) {
  const auto cuts = cuts_of(writer.model, writer.node());
  if (!cuts) fail("its bounds are computed");
  const Shape shape = writer.shape(0);
  Ints begin(shape.size());
  Ints steps(shape.size(), 1);
  for (const Cut& cut : *cuts) {
    const Positions positions = positions_of(cut, shape[cut.axis]);
    begin[cut.axis] = positions.first;
    if (positions.count > 1) steps[cut.axis] = cut.step;
  }
  const Operand input = writer.operand(0);
  const Ints order = writer.order_of(input, shape);
  writer.give(sliced(writer.out, writer.arranged(input, order), permuted(begin, order),
                     permuted(writer.result_shape(), order), permuted(steps, order)),
              order);
}

/// Returns the pads before each axis, and after.
std::pair<Ints, Ints> pads_of(const Writer& writer) {
  const auto rank = std::ssize(writer.shape(0));
  const auto pads = integer_parameter(writer.model, writer.node(), "pads", 1);
  auto axes = integer_parameter(writer.model, writer.node(), "axes", 3);
  if (!pads || !axes) fail("its pads are computed");
  if (axes->empty()) axes = plain_order(rank);
  require(pads->size() == 2 * axes->size() && std::ranges::all_of(*pads, [](auto pad) { return pad >= 0; }),
          "a pad is negative");
  std::pair sides{Ints(rank), Ints(rank)};
  for (std::size_t i = 0; i < axes->size(); ++i) {
    const std::int64_t axis = (*axes)[i] + ((*axes)[i] < 0 ? rank : 0);
    sides.first.at(axis) = (*pads)[i];
    sides.second.at(axis) = (*pads)[i + axes->size()];
  }
  return sides;
}

void write_pad(Writer& writer) {
  Builder& out = writer.out;
  const Operand input = writer.operand(0);
  const Ints order = writer.order_of(input, writer.result_shape());
  const auto sides = pads_of(writer);
  const Ints before = permuted(sides.first, order);
  const Ints after = permuted(sides.second, order);
  int tensor = writer.arranged(input, order);
  Shape shape = out[tensor].shape;
  const auto mode = writer.node().get<std::string>("mode", "constant");
  if (mode == "constant") {
    const auto fill = fill_of(writer.model, writer.node());
    if (!fill) fail("its fill is computed, or is no float");
    return writer.give(padded(writer, tensor, before, after, static_cast<float>(*fill)), order);
  }
  if (mode == "reflect" || (mode == "edge" && std::max(std::ranges::max(before), std::ranges::max(after)) <= 1)) {
    const int list = paddings(out, before, after, shape);
    const schema::MirrorPadOptionsT options{{}, static_cast<std::int8_t>(mode == "edge" ? 1 : 0)};
    return writer.give(out.add(Op::MIRROR_PAD, {tensor, list}, shape, out[tensor].coding, options_of(options)), order);
  }
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const std::int64_t extent = shape[axis];
    const auto source = [&](std::int64_t i) {
      return mode == "edge" ? std::clamp<std::int64_t>(i, 0, extent - 1) : (i % extent + extent) % extent;
    };
    tensor = gathered(out, tensor, axis, transformed(std::views::iota(-before[axis], extent + after[axis]), source));
  }
  writer.give(tensor, order);
}

void write_block_shuffle(Writer& writer) {
  const std::int64_t block = writer.node().get_int("blocksize");
  const Shape from = writer.shape(0);
  const Shape to = writer.result_shape();
  Operand input = writer.operand(0);
  const bool spreads = writer.node().is("DepthToSpace");
  // PyTorch keeps each block's channels together, and TFLite each position's.
  if (writer.node().get("mode", std::string()) == "CRD") {
    input = writer.reshaped(input, {from[0], to[1], block * block, from[2], from[3]});
    input = writer.reshaped({input.tensor, input.layout.transposed({0, 2, 1, 3, 4})}, from);
  }
  const int size = static_cast<int>(block);
  writer.give(
      writer.out.add(spreads ? Op::DEPTH_TO_SPACE : Op::SPACE_TO_DEPTH, {writer.arranged(input, channels_last())},
                     permuted(to, channels_last()), writer.out[input.tensor].coding,
                     spreads ? options_of(schema::DepthToSpaceOptionsT{{}, size})
                             : options_of(schema::SpaceToDepthOptionsT{{}, size})),
      channels_last());
}

/// A Tile is a broadcast along a new axis before each that repeats, which Micro can run too.
void write_repeat(Writer& writer) {
  const Shape result = writer.result_shape();
  Shape from = writer.shape(0);
  from.insert(from.begin(), result.size() - from.size(), 1);
  const Operand input = writer.reshaped(writer.operand(0), from);
  const Ints order = writer.order_of(input, result);
  int tensor = writer.arranged(input, order);
  Shape shape = writer.out[tensor].shape;
  for (std::size_t i = 0; i < order.size(); ++i) {
    const std::int64_t times = result[order[i]] / shape[i];
    if (times == 1) continue;
    const std::int64_t outer = element_count(std::span(shape).first(i));
    const Shape wide{outer, times, element_count(shape) / outer};
    tensor =
        writer.out.add(Op::BROADCAST_TO, {writer.out.reshaped(tensor, {outer, 1, wide[2]}), writer.out.add_list(wide)},
                       wide, writer.out[tensor].coding);
    shape[i] *= times;
  }
  writer.give(tensor, order);
}

}  // namespace

int gathered(Builder& out, int tensor, int axis, const Ints& indices) {
  Shape shape = out[tensor].shape;
  if (indices == plain_order(shape[axis])) return tensor;
  shape[axis] = std::ssize(indices);
  return out.add(Op::GATHER, {tensor, out.add_list(indices)}, shape, out[tensor].coding,
                 options_of(schema::GatherOptionsT{{}, axis}));
}

int padded(Writer& writer, int tensor, const Ints& before, const Ints& after, float fill) {
  Builder& out = writer.out;
  const Coding& coding = out[tensor].coding;
  Shape shape = out[tensor].shape;
  const int list = paddings(out, before, after, shape);
  if (shape == out[tensor].shape) return tensor;
  if (coding.has_codes() ? coding.encoding().quantize(fill) == coding.zero_point : fill == 0)
    return out.add(Op::PAD, {tensor, list}, shape, coding);
  return out.add(Op::PADV2, {tensor, list, writer.constant(Tensor::scalar(fill), coding)}, shape, coding);
}

int sliced(Builder& out, int tensor, const Ints& begin, const Shape& shape, const Ints& steps) {
  if (shape == out[tensor].shape && std::ranges::min(steps) > 0) return tensor;
  schema::StridedSliceOptionsT options;
  Ints end;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    end.push_back(begin[axis] + (shape[axis] - 1) * steps[axis] + (steps[axis] > 0 ? 1 : -1));
    // An end of -1 would count from the back.
    if (end.back() < 0) options.end_mask |= 1 << axis;
  }
  return out.add(Op::STRIDED_SLICE, {tensor, out.add_list(begin), out.add_list(end), out.add_list(steps)}, shape,
                 out[tensor].coding, options_of(options));
}

Translations moving_translations() {
  Translations table{{"Transpose", write_transpose},
                     {"Concat", write_concat},
                     {"Split", write_split},
                     {"Slice", write_slice},
                     {"Pad", write_pad},
                     {"Resize", write_resize},
                     {"DepthToSpace", write_block_shuffle},
                     {"SpaceToDepth", write_block_shuffle},
                     {"Expand", write_repeat},
                     {"Tile", write_repeat}};
  for (const char* op : {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}) table[op] = write_reshape;
  return table;
}

}  // namespace bitwright::litert
