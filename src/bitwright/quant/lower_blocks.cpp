
#include "bitwright/core/convert.h"
#include "bitwright/plan/weights.h"
#include "bitwright/quant/lower_steps.h"

namespace bitwright {
namespace {

/// The kernel rounds each block of its input to 8 bits too, and multiplies integers.
constexpr std::int64_t integer_accuracy_level = 4;

/// Each row of bytes is padded to `length`, which is even, and packed.
Tensor packed_rows(const Tensor& codes, std::int64_t length, Shape shape) {
  const std::int64_t width = codes.shape()[1];
  const std::string_view bytes = codes.bytes();
  std::string padded(codes.shape()[0] * length, '\0');
  for (std::int64_t row = 0; row < codes.shape()[0]; ++row) bytes.copy(&padded[row * length], width, row * width);
  return {ElemType::uint8, std::move(shape), packed_nibbles(padded)};
}

/// In the layout of MatMulNBits: one row per channel.
struct Blocks {
  Tensor codes;
  Tensor scales;
  Tensor zero_points;
};

Blocks blocks_of(const Tensor& weights, const Quantizer& quantizer) {
  const Encoding& encoding = quantizer.encoding;
  const Tensor codes = encode(weights, quantizer);
  const std::int64_t blocks = blocks_per_channel(weights.shape(), encoding);
  const std::int64_t rows = std::ssize(encoding.scales) / blocks;
  return {packed_rows(encoding.axis == 0 ? codes : transposed(codes, {1, 0}), blocks * encoding.block,
                      {rows, blocks, encoding.block / 2}),
          convert({{rows, blocks}, encoding.scales}, weights.type()),
          packed_rows(zero_points(encoding).reshaped({rows, blocks}), blocks + blocks % 2, {rows, (blocks + 1) / 2})};
}

void write_block_product(Model& model, NodeId id, const Layer& layer, const Quantizer& quantizer, ConstantPool& pool) {
  const Node& node = model[id];
  const std::string& name = model[node.input(1)].name;
  const Blocks blocks = blocks_of(layer.weights, quantizer);
  Node product{.op = "MatMulNBits",
               .inputs = {node.input(0), pool.add(name + "_q", blocks.codes), pool.add(name + "_scale", blocks.scales),
                          pool.add(name + "_zero_point", blocks.zero_points)},
               .outputs = node.outputs,
               .attributes = {{"K", layer.weights.shape()[layer.reduction_axis]},
                              {"N", layer.channels},
                              {"bits", std::int64_t{4}},
                              {"block_size", std::int64_t{quantizer.encoding.block}},
                              {"accuracy_level", integer_accuracy_level}},
               .domain = contrib_domain};
  if (node.input(2) != ValueId::none) product.inputs.insert(product.inputs.end(), {ValueId::none, node.input(2)});
  replace_node(model, id, std::move(product));
}

void write_block_table(Model& model, NodeId id, const Quantizer& quantizer, ConstantPool& pool) {
  const Node& node = model[id];
  const std::string& name = model[node.input(0)].name;
  const Tensor& table = *model.constant(node.input(0));
  const Blocks blocks = blocks_of(table, quantizer);
  const Shape flat{table.shape()[0], table.shape()[1] / 2};
  const ValueId tied = pool.find(blocks.codes);
  const ValueId codes = tied == ValueId::none
                            ? pool.add(name + "_q", blocks.codes.reshaped(flat))
                            : Cursor::before(model, id).add("Reshape", {tied, pool.add("shape", Tensor::list(flat))},
                                                            name + "_q", ElemType::uint8);
  replace_node(model, id,
               {.op = "GatherBlockQuantized",
                .inputs = {codes, node.input(1), pool.add(name + "_scale", blocks.scales),
                           pool.add(name + "_zero_point", blocks.zero_points)},
                .outputs = node.outputs,
                .attributes = {{"bits", std::int64_t{4}}, {"block_size", std::int64_t{quantizer.encoding.block}}},
                .domain = contrib_domain});
}

}  // namespace

void write_block_kernels(Model& model, const Plan& plan, ConstantPool& constants) {
  std::vector<NodeId> tables;
  for (const Kernel& kernel : plan.kernels) {
    if (!info(kernel.precision).has_blocks) continue;
    const NodeId id = kernel.node;
    if (const auto layer = as_layer(model, model[id])) {
      // The kernel repacks only the weights that are in its own graph.
      ConstantPool own(model, model[id].scope);
      write_block_product(model, id, *layer, plan[plan.uses.at(Layer::weight(id))],
                          model[id].scope == GraphId::main ? constants : own);
    } else {
      tables.push_back(id);
    }
  }
  for (const NodeId id : tables) write_block_table(model, id, plan[plan.uses.at({id, 0})], constants);
}

}  // namespace bitwright
