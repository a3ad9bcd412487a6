#include <algorithm>

#include "bitwright/core/convert.h"
#include "bitwright/graph/operators.h"
#include "bitwright/graph/parameters.h"
#include "bitwright/graph/patch.h"
#include "bitwright/plan/blocks.h"
#include "bitwright/plan/weights.h"
#include "bitwright/quant/block_layout.h"
#include "bitwright/quant/importer.h"
#include "bitwright/quant/writer.h"

namespace bitwright {
namespace {

/// Returns the value that holds the stored constant, through any Reshape and any Cast between floats.
ValueId stored_operand(const Model& model, ValueId id) {
  while (id != ValueId::none && model[id].producer != NodeId::none) {
    const Node& producer = model[model[id].producer];
    if (!producer.is("Reshape") && !(producer.is("Cast") && is_float(model[producer.input(0)].type.elem))) break;
    id = producer.input(0);
  }
  return id;
}

/// Signed codes of 4 bits become unsigned ones that are 8 higher, and their zero points move with them.
Tensor as_unsigned(const Tensor& packed) {
  if (packed.type() != ElemType::int4) return packed;
  std::string bytes(packed.bytes());
  for (char& pair : bytes) pair = static_cast<char>(pair ^ 0x88);
  return {ElemType::uint4, packed.shape(), Bytes::adopt(std::move(bytes))};
}

std::optional<Quantizer> quantizer_of(const Model& model, const Node& node, bool is_table) {
  const Tensor* codes = model.constant(stored_operand(model, node.input(is_table ? 0 : 1)));
  const Tensor* scales = model.constant(stored_operand(model, node.input(2)));
  const Tensor* zeros = model.constant(stored_operand(model, node.input(3)));
  if (!codes || !scales || codes->size() == 0 || codes->rank() == 0 || (!zeros && node.input(3) != ValueId::none) ||
      node.input(4) != ValueId::none)
    return std::nullopt;
  const int bits = static_cast<int>(std::clamp<std::int64_t>(node.get_int("bits", 4), 1, 9));
  const int block = static_cast<int>(std::clamp<std::int64_t>(node.get_int("block_size", 128), 1, 512));
  const PackedBlocks blocks{as_unsigned(*codes), *scales, zeros ? std::optional(as_unsigned(*zeros)) : std::nullopt};
  if (!is_table) return unpack_blocks(blocks, node.get_int("N"), node.get_int("K"), bits, block);
  const std::int64_t axis = node.get_int("quantize_axis", 1);
  if (node.get_int("gather_axis") != 0 || (axis != 1 && axis != -1) || rank_of(model, node.input(0)).value_or(2) != 2 ||
      (codes->type() == ElemType::uint4 && !zeros))
    return std::nullopt;
  const std::int64_t rows = codes->shape()[0];
  return unpack_blocks(blocks, rows, std::ssize(codes->bytes()) / rows * 8 / bits, bits, block);
}

void import_block_kernel(Model& model, Records& records, NodeId id, bool is_table) {
  const Node node = model[id];
  auto quantizer = quantizer_of(model, node, is_table);
  if (!quantizer || !quantizer->codes) return;
  if (!is_table) {
    quantizer->codes = transposed(*quantizer->codes, {1, 0});
    quantizer->encoding.axis = 1;
  }
  const ValueId stored = stored_operand(model, node.input(is_table ? 0 : 1));
  const ElemType type = model[node.input(2)].type.elem;
  const ValueId weights = model.add_constant(node.scope, without_code_suffix(model[stored].name),
                                             convert(decode(*quantizer->codes, quantizer->encoding), type));
  const NodeId layer = model.insert_before(id, is_table ? Node{"Gather", {weights, node.input(1)}, node.outputs}
                                                        : Node{"MatMul", {node.input(0), weights}, node.outputs});
  succeed_in_float(model, layer, id);
  if (model.contains(id)) model.remove(id);
  if (node.input(5) != ValueId::none) {
    const ValueId product = model.add_value(node.scope, model[node.output()].name + "_product", {type});
    model.set_node_output(layer, 0, product);
    model.insert_after(layer, {"Add", {product, node.input(5)}, node.outputs});
  }
  for (const ValueId operand : node.inputs) {
    if (operand != ValueId::none) remove_if_dead(model, model[operand].producer);
  }
  records.kernels[layer] = {.node = layer, .precision = block_precision(quantizer->encoding.block_bits())};
  // The weights are on the grid now, so their nearest codes are these.
  if (type == ElemType::float32) quantizer->codes.reset();
  records.plan.uses[{layer, is_table ? 0 : 1}] = records.plan.add(*std::move(quantizer));
}

}  // namespace

void import_blocks(Model& model, Records& records) {
  for (const NodeId id : model.nodes()) {
    const bool is_table = model[id].op == "GatherBlockQuantized";
    if (model.contains(id) && model[id].domain == contrib_domain && (is_table || model[id].op == "MatMulNBits"))
      import_block_kernel(model, records, id, is_table);
  }
}

}  // namespace bitwright
