#include <algorithm>
#include <cmath>

#include "bitwright/backend/litert/writer.h"
#include "bitwright/core/convert.h"
#include "bitwright/tflite/operator_names.h"

namespace bitwright::litert {
namespace {

schema::OptionsUnion arithmetic_options(Op code, schema::Activation activation = {}) {
  switch (code) {
    case Op::ADD: return options_of(schema::AddOptionsT{{}, activation, false});
    case Op::SUB: return options_of(schema::SubOptionsT{{}, activation, false});
    case Op::MUL: return options_of(schema::MulOptionsT{{}, activation});
    case Op::DIV: return options_of(schema::DivOptionsT{{}, activation});
    default: return {};
  }
}

/// The result has the shape of `a`.
int combined(Builder& out, Op code, int a, int b, const Coding& coding) {
  return out.add(code, {a, b}, out[a].shape, coding, arithmetic_options(code));
}

/// Returns constants in the type of `like`, with a scale that covers them.
int constant_beside(Writer& writer, const Tensor& values, const Coding& like) {
  if (!like.has_codes()) return writer.constant(values, like);
  const auto [low, high] = std::ranges::minmax(values.values<float>());
  const Scheme scheme{.type = like.type, .symmetric = like.type == ElemType::int16, .scaling = Scaling::full};
  return writer.constant(values, Coding::of(choose_encoding(Range{low, high}, scheme)));
}

/// The result of an operator with one input lies as that does.
void write_unary(Writer& writer, Op code, schema::OptionsUnion options = {}) {
  const Operand input = writer.operand(0);
  writer.give(
      {writer.out.add(code, {input.tensor}, writer.out[input.tensor].shape, writer.result_coding(), std::move(options)),
       input.layout});
}

void write_broadcasting(Writer& writer, Op code) {
  const Node& node = writer.node();
  if (node.inputs.size() == 1 && code != Op::ADD && code != Op::MAXIMUM && code != Op::MINIMUM)
    return write_unary(writer, code);
  const Shape shape = writer.result_shape();
  const auto size_of = [&](int slot) {
    return writer.model.constant(node.input(slot)) ? 0 : element_count(writer.shape(slot));
  };
  const int largest = std::ranges::max(std::views::iota(0, static_cast<int>(node.inputs.size())), {}, size_of);
  Shape widened = writer.shape(largest);
  widened.insert(widened.begin(), shape.size() - widened.size(), 1);
  const Ints order = writer.order_of(writer.reshaped(writer.operand(largest), widened), shape);
  std::vector<int> inputs;
  for (int slot = 0; slot < std::ssize(node.inputs); ++slot) {
    // An exponent may have another type than its base.
    inputs.push_back(
        writer.input(slot, order, shape.size(), code == Op::POW ? std::optional(writer.coding(0)) : std::nullopt));
  }
  if (code == Op::SELECT_V2)
    return writer.give(writer.out.add(code, inputs, permuted(shape, order), writer.result_coding()), order);
  const bool fuses = inputs.size() == 2 && arithmetic_options(code).value;
  const schema::Activation activation = fuses ? writer.fuse_activation() : schema::Activation::NONE;
  int result = inputs[0];
  for (const int next : inputs | std::views::drop(1)) {
    const Shape both = broadcast_shape(writer.out[result].shape, writer.out[next].shape).value_or(Shape{});
    result = writer.out.add(code, {result, next}, both, writer.result_coding(), arithmetic_options(code, activation));
  }
  writer.give(result, order);
}

/// It keeps the tensor's coding.
int clamped(Writer& writer, int tensor, Bounds bounds) {
  const Builder::Entry& own = writer.out[tensor];
  if (enforces(own.coding, bounds)) return tensor;
  if (enforces(own.coding, {-INFINITY, bounds.high})) bounds.high = INFINITY;
  if (enforces(own.coding, {bounds.low, INFINITY})) bounds.low = -INFINITY;
  if (bounds.low == 0 && (std::isinf(bounds.high) || (bounds.high == 6 && !own.coding.has_codes())))
    return writer.out.add(bounds.high == 6 ? Op::RELU6 : Op::RELU, {tensor}, own.shape, own.coding);
  for (const auto& [code, bound] : {std::pair{Op::MAXIMUM, bounds.low}, {Op::MINIMUM, bounds.high}}) {
    if (std::isfinite(bound))
      tensor = combined(writer.out, code, tensor, writer.constant(Tensor::scalar(bound), own.coding), own.coding);
  }
  return tensor;
}

void write_clamp(Writer& writer) {
  const auto bounds = clamp_bounds(writer.model, writer.node());
  if (!bounds) fail("its bounds are computed");
  // The result's codes cover all that the clamp lets through.
  Operand input = writer.operand(0, writer.result_coding());
  input.tensor = clamped(writer, input.tensor, *bounds);
  writer.give(input);
}

/// Returns alpha · x + beta, between 0 and 1.
int hard_sigmoid(Writer& writer, int tensor, float alpha, float beta, const Coding& result) {
  require(alpha > 0, "its alpha is not positive");
  // The product keeps the very codes.
  Coding scaled = writer.out[tensor].coding;
  for (float& scale : scaled.scales) scale *= alpha;
  const std::vector terms{multiplied(writer, tensor, Tensor::scalar(alpha), scaled),
                          constant_beside(writer, Tensor::scalar(beta), scaled)};
  const int sum = writer.out.add(Op::ADD, terms, writer.out[tensor].shape, result,
                                 arithmetic_options(Op::ADD, schema::Activation::RELU));
  return clamped(writer, sum, {-INFINITY, 1});
}

void write_hard_sigmoid(Writer& writer) {
  Operand input = writer.operand(0);
  input.tensor = hard_sigmoid(writer, input.tensor, writer.node().get("alpha", 0.2F), writer.node().get("beta", 0.5F),
                              writer.result_coding());
  writer.give(input);
}

void write_hard_swish(Writer& writer) {
  if (writer.coding(0).type != ElemType::int16) return write_unary(writer, Op::HARD_SWISH);
  // The runtimes have no such kernel in 16 bits.
  Operand input = writer.operand(0);
  const int gate = hard_sigmoid(writer, input.tensor, 1.0F / 6, 0.5F, {ElemType::int16, {1.0F / INT16_MAX}});
  input.tensor = combined(writer.out, Op::MUL, input.tensor, gate, writer.result_coding());
  writer.give(input);
}

void write_cast(Writer& writer) {
  const ElemType declared = writer.model[writer.node().input(0)].type.elem;
  // Indices are stored in 32 bits where that serves.
  const ElemType from = declared == ElemType::int64 ? writer.coding(0).type : declared;
  const ElemType to = writer.model[writer.node().output()].type.elem;
  from == to || (is_float(from) && is_float(to)) ? writer.give(writer.operand(0)) : write_unary(writer, Op::CAST);
}

void write_reciprocal(Writer& writer) {
  Operand input = writer.operand(0);
  input.tensor = writer.out.add(Op::DIV, {writer.constant(Tensor::scalar(1.0F), {}), input.tensor},
                                writer.out[input.tensor].shape, {}, arithmetic_options(Op::DIV));
  writer.give(input);
}

void write_along_axis(Writer& writer, Op code, schema::OptionsUnion options = {}) {
  const std::int64_t axis = writer.axis(-1);
  const Operand input = writer.operand(0);
  Ints order = writer.order_of(input, writer.shape(0));
  std::erase(order, axis);
  order.push_back(axis);
  writer.give(writer.out.add(code, {writer.arranged(input, order)}, permuted(writer.shape(0), order),
                             writer.result_coding(), std::move(options)),
              order);
}

/// The reduced axes stay, with the extent 1.
int reduced(Builder& out, Op code, int tensor, const Ints& axes, const Coding& coding) {
  Shape shape = out[tensor].shape;
  for (const std::int64_t axis : axes) shape[axis] = 1;
  return out.add(code, {tensor, out.add_list(axes)}, shape, coding, options_of(schema::ReducerOptionsT{{}, true}));
}

void write_layer_norm(Writer& writer) {
  Builder& out = writer.out;
  require(writer.node().outputs.size() == 1, "it also gives its statistics");
  const Ints order = plain_order(writer.shape(0).size());
  const Ints axes(order.begin() + writer.axis(-1), order.end());
  const int input = writer.input(0, order, order.size());
  const int centred = combined(out, Op::SUB, input, reduced(out, Op::MEAN, input, axes, {}), {});
  const int variance =
      combined(out, Op::ADD, reduced(out, Op::MEAN, combined(out, Op::MUL, centred, centred, {}), axes, {}),
               writer.constant(Tensor::scalar(writer.node().get("epsilon", 1e-5F)), {}), {});
  int result = combined(out, Op::MUL, centred, out.add(Op::RSQRT, {variance}, out[variance].shape, {}), {});
  result = combined(out, Op::MUL, result, writer.input(1, order, order.size()), {});
  if (writer.node().input(2) != ValueId::none)
    result = combined(out, Op::ADD, result, writer.input(2, order, order.size()), {});
  writer.give(result, order);
}

void write_listed_reduction(Writer& writer, Op code) {
  const auto rank = std::ssize(writer.shape(0));
  auto axes = integer_parameter(writer.model, writer.node(), "axes", 1);
  if (!axes) fail("its axes are computed");
  if (axes->empty() && writer.node().get_int("noop_with_empty_axes") == 0) axes = plain_order(rank);
  for (std::int64_t& axis : *axes) axis += axis < 0 ? rank : 0;
  axes->empty() ? writer.give(writer.operand(0)) : write_reduction(writer, code, *axes);
}

void write_extreme_index(Writer& writer) {
  Builder& out = writer.out;
  require(writer.node().get_int("select_last_index") == 0, "it selects the last index");
  const std::int64_t axis = writer.axis(0);
  // Codes are in the order of the values that they stand for.
  const auto rounding = writer.records.seen(writer.model, {writer.id(), 0});
  const Coding codes = rounding ? writer.native(writer.records.plan[*rounding].encoding) : writer.coding(0);
  const Operand input = writer.operand(0, codes.type == ElemType::int16 ? Coding{} : codes);
  Shape shape = writer.shape(0);
  Ints order = input.layout.order(out[input.tensor].shape);
  const std::vector inputs{writer.arranged(input, order),
                           out.add_list({std::ranges::find(order, axis) - order.begin()})};
  std::erase(order, axis);
  shape[axis] = 1;
  // Micro's kernels give only int32, and have no CAST to int64.
  int result = writer.node().is("ArgMax") ? out.add(Op::ARG_MAX, inputs, permuted(shape, order), {ElemType::int32},
                                                    options_of(schema::ArgMaxOptionsT{{}, schema::Type::INT32}))
                                          : out.add(Op::ARG_MIN, inputs, permuted(shape, order), {ElemType::int32},
                                                    options_of(schema::ArgMinOptionsT{{}, schema::Type::INT32}));
  const auto takes_any_type = [&](Use use) { return writer.model[use.node].is("Cast"); };
  if (!std::ranges::all_of(writer.model[writer.node().output()].uses, takes_any_type))
    result = out.add(Op::CAST, {result}, out[result].shape, {ElemType::int64});
  writer.give(writer.reshaped(operand_of(result, shape, order), writer.result_shape()));
}

}  // namespace

int multiplied(Writer& writer, int tensor, const Tensor& factors, const Coding& result) {
  return combined(writer.out, Op::MUL, tensor, constant_beside(writer, factors, result), result);
}

void write_reduction(Writer& writer, Op code, const Ints& axes) {
  const Operand input = writer.operand(0);
  Shape shape = writer.shape(0);
  const Ints order = input.layout.order(writer.out[input.tensor].shape);
  Ints positions = permuted(inverse(order), axes);
  std::ranges::sort(positions);
  for (const std::int64_t axis : axes) shape[axis] = 1;
  const bool only_moves = has(writer.node(), Trait::moves_values);
  const int result = reduced(writer.out, code, writer.arranged(input, order), positions,
                             only_moves ? writer.out[input.tensor].coding : writer.result_coding());
  writer.give(writer.reshaped(operand_of(result, shape, order), writer.result_shape()));
}

Translations elementwise_translations() {
  const auto as = [](auto write, Op code) { return [=](Writer& writer) { write(writer, code); }; };
  Translations table{
      {"Add", as(write_broadcasting, Op::ADD)},
      {"Sum", as(write_broadcasting, Op::ADD)},
      {"Sub", as(write_broadcasting, Op::SUB)},
      {"Mul", as(write_broadcasting, Op::MUL)},
      {"Div", as(write_broadcasting, Op::DIV)},
      {"Relu", write_clamp},
      {"Clip", write_clamp},
      {"HardSigmoid", write_hard_sigmoid},
      {"HardSwish", write_hard_swish},
      {"Cast", write_cast},
      {"Reciprocal", write_reciprocal},
      {"LayerNormalization", write_layer_norm},
      {"ArgMax", write_extreme_index},
      {"ArgMin", write_extreme_index},
      {"Elu",
       [](Writer& writer) {
         require(writer.node().get("alpha", 1.0F) == 1, "its alpha is not 1");
         write_unary(writer, Op::ELU);
       }},
      {"LeakyRelu",
       [](Writer& writer) {
         write_unary(writer, Op::LEAKY_RELU,
                     options_of(schema::LeakyReluOptionsT{{}, writer.node().get("alpha", 0.01F)}));
       }},
      {"Gelu",
       [](Writer& writer) {
         const bool is_approximate = writer.node().get("approximate", std::string()) == "tanh";
         write_unary(writer, Op::GELU, options_of(schema::GeluOptionsT{{}, is_approximate}));
       }},
      {"Softmax",
       [](Writer& writer) { write_along_axis(writer, Op::SOFTMAX, options_of(schema::SoftmaxOptionsT{{}, 1})); }},
      {"LogSoftmax", [](Writer& writer) { write_along_axis(writer, Op::LOG_SOFTMAX); }},
      {"LpNormalization", [](Writer& writer) {
         require(writer.node().get_int("p", 2) == 2, "its p is not 2");
         write_along_axis(writer, Op::L2_NORMALIZATION);
       }}};
  for (const auto& [name, code] : tflite::plain_elementwise_operators)
    table.emplace(name, as(write_broadcasting, code));
  for (const auto& [name, code] : tflite::reductions) table.emplace(name, as(write_listed_reduction, code));
  return table;
}

}  // namespace bitwright::litert
