#include <algorithm>

#include "bitwright/plan/weights.h"
#include "bitwright/quant/block_layout.h"
#include "bitwright/quant/lower_steps.h"

namespace bitwright {
namespace {

/// The kernel rounds each block of its input to 8 bits too, and multiplies integers.
constexpr std::int64_t integer_accuracy_level = 4;

/// It gives one kernel its operands. They are stored in the main graph, once for all kernels that have equal ones.
class BlockOperands {
 public:
  BlockOperands(Model& model, Use weights, const Plan& plan, ConstantPool& pool)
      : model_(model),
        cursor_(Cursor::before(model, weights.node)),
        pool_(pool),
        source_(model[model[weights.node].input(weights.slot)]),
        tensor_(*model.constant(model[weights.node].input(weights.slot))),
        blocks_(pack_blocks(tensor_, plan[plan.uses.at(weights)], plan.has_half_scales)),
        is_nested_(model[weights.node].scope != GraphId::main) {}

  /// Returns the codes, the scales and any zero points of a table.
  std::vector<ValueId> of_table() {
    const Tensor& flat = blocks_.codes;
    const ValueId tied = pool_.find(flat.reshaped(product_shape()));
    return with_parameters(tied == ValueId::none ? pool_.add(source_.name + "_q", flat) : reshaped(tied, flat.shape()),
                           false);
  }

  /// The kernel repacks only constants of its own graph, and the runtime folds a Reshape into one as it loads. With
  /// folding switched off, the kernel gives zeros if its codes are constant and its scales are not.
  std::vector<ValueId> of_product() {
    const std::string name = source_.name + "_q";
    const bool is_folded = is_nested_ || blocks_.scales.type() != tensor_.type();
    return with_parameters(is_folded ? reshaped(pool_.add(name, blocks_.codes), product_shape())
                                     : pool_.add(name, blocks_.codes.reshaped(product_shape())),
                           is_nested_);
  }

 private:
  Shape product_shape() const {
    const Shape& scales = blocks_.scales.shape();
    return {scales[0], scales[1], blocks_.codes.shape()[1] / scales[1]};
  }

  ValueId reshaped(ValueId stored, const Shape& shape) {
    return cursor_.add("Reshape", {stored, pool_.add("shape", Tensor::list(shape))}, model_[stored].name,
                       model_[stored].type.elem);
  }

  std::vector<ValueId> with_parameters(ValueId codes, bool must_be_local) {
    const auto operand = [&](const char* suffix, const Tensor& tensor, ElemType type) {
      if (!must_be_local || tensor.type() != type) return cursor_.cast(pool_.add(source_.name + suffix, tensor), type);
      return reshaped(pool_.add(source_.name + suffix, tensor.reshaped({tensor.size()})), tensor.shape());
    };
    std::vector operands{codes, operand("_scale", blocks_.scales, tensor_.type())};
    if (blocks_.zero_points) operands.push_back(operand("_zero_point", *blocks_.zero_points, ElemType::uint8));
    return operands;
  }

  Model& model_;
  Cursor cursor_;
  ConstantPool& pool_;
  const Value& source_;
  Tensor tensor_;
  PackedBlocks blocks_;
  bool is_nested_;
};

Attributes block_attributes(const Encoding& encoding) {
  return {{"bits", std::int64_t{encoding.block_bits()}}, {"block_size", std::int64_t{encoding.block}}};
}

void write_block_product(Model& model, NodeId id, const Layer& layer, const Plan& plan, ConstantPool& pool) {
  const Node& node = model[id];
  Node product{.op = "MatMulNBits",
               .inputs = BlockOperands(model, Layer::weight(id), plan, pool).of_product(),
               .outputs = node.outputs,
               .attributes = block_attributes(plan[plan.uses.at(Layer::weight(id))].encoding),
               .domain = contrib_domain};
  product.attributes.insert({{"K", layer.weights.shape()[layer.reduction_axis]},
                             {"N", layer.channels},
                             {"accuracy_level", integer_accuracy_level}});
  product.inputs.insert(product.inputs.begin(), node.input(0));
  if (node.input(2) != ValueId::none) {
    product.inputs.resize(5, ValueId::none);
    product.inputs.push_back(node.input(2));
  }
  replace_node(model, id, std::move(product));
}

void write_block_table(Model& model, NodeId id, const Plan& plan, ConstantPool& pool) {
  Node table{.op = "GatherBlockQuantized",
             .inputs = BlockOperands(model, {id, 0}, plan, pool).of_table(),
             .outputs = model[id].outputs,
             .attributes = block_attributes(plan[plan.uses.at({id, 0})].encoding),
             .domain = contrib_domain};
  table.inputs.insert(table.inputs.begin() + 1, model[id].input(1));
  replace_node(model, id, std::move(table));
}

}  // namespace

void write_block_kernels(Model& model, const Plan& plan, ConstantPool& constants) {
  std::vector<NodeId> tables;
  for (const Kernel& kernel : plan.kernels) {
    if (!has_blocks(kernel.precision)) continue;
    const NodeId id = kernel.node;
    if (const auto layer = as_layer(model, model[id])) {
      write_block_product(model, id, *layer, plan, constants);
    } else {
      tables.push_back(id);
    }
  }
  for (const NodeId id : tables) write_block_table(model, id, plan, constants);
}

}  // namespace bitwright
