#include "bitwright/quant/attention.h"

#include <algorithm>
#include <optional>

#include "bitwright/graph/patch.h"
#include "bitwright/quant/writer.h"

namespace bitwright {
namespace {

/// Over [batch, heads, positions, width], but for the keys, whose last two axes are swapped.
struct Attention {
  ValueId queries = ValueId::none;
  ValueId keys = ValueId::none;
  ValueId values = ValueId::none;
  std::int64_t heads = 0;
  float scale = 1;
  /// An Add of a mask to the scores, or a Where that fills them; and which of its inputs they are.
  std::optional<Use> masking;
  /// Whether rows that are wholly masked become zeros instead of NaN.
  bool zeroes_nans = false;
  NodeId last = NodeId::none;
};

class AttentionMatcher {
 public:
  explicit AttentionMatcher(const Model& model) : model_(model) {}

  std::optional<Attention> match(NodeId softmax) && {
    const Node& node = model_[softmax];
    const std::int64_t axis = node.get_int("axis", model_.opset() < 13 ? 1 : -1);
    if (!node.is("Softmax") || (axis != -1 && axis != 3)) return std::nullopt;
    const ValueId weights = past_nan_guard(node.output());
    found_.last = model_.sole_consumer(weights);
    if (found_.last == NodeId::none || !model_[found_.last].is("MatMul") || model_[found_.last].input(0) != weights)
      return std::nullopt;
    const Node* product = private_producer(unscaled(unmasked(node.input(0)), found_.scale), "MatMul");
    if (!product) return std::nullopt;
    found_.queries = unscaled(product->input(0), found_.scale);
    found_.keys = unscaled(product->input(1), found_.scale);
    found_.values = model_[found_.last].input(1);
    // The kernel takes a scale of 0 for its default.
    return has_heads() && found_.scale > 0 ? std::optional(found_) : std::nullopt;
  }

 private:
  /// Null unless the value is made by that operator, for one reader.
  const Node* private_producer(ValueId id, std::string_view op) const {
    const NodeId producer = model_[id].producer;
    return producer != NodeId::none && model_[producer].is(op) && model_.sole_consumer(id) != NodeId::none
               ? &model_[producer]
               : nullptr;
  }

  std::optional<float> number(ValueId id) const {
    const Tensor* tensor = model_.constant(id);
    if (!tensor || tensor->size() != 1 || tensor->rank() > 4 || tensor->type() != ElemType::float32)
      return std::nullopt;
    return tensor->values<float>()[0];
  }

  ValueId unscaled(ValueId id, float& scale) const {
    if (const Node* division = private_producer(id, "Div"); division && number(division->input(1))) {
      scale /= number(division->input(1)).value_or(1);
      return unscaled(division->input(0), scale);
    }
    const Node* product = private_producer(id, "Mul");
    for (const int slot : {0, 1}) {
      if (!product || !number(product->input(slot))) continue;
      scale *= number(product->input(slot)).value_or(1);
      return unscaled(product->input(1 - slot), scale);
    }
    return id;
  }

  ValueId unmasked(ValueId id) {
    // Adding a fill of this size leaves nothing of the score.
    constexpr float swamping = -1e20F;
    if (const Node* fill = private_producer(id, "Where"); fill && number(fill->input(1)).value_or(0) < swamping) {
      found_.masking = {model_[id].producer, 2};
      return fill->input(2);
    }
    const Node* sum = private_producer(id, "Add");
    for (const int slot : {0, 1}) {
      float ignored = 1;
      if (!sum || !private_producer(unscaled(sum->input(slot), ignored), "MatMul")) continue;
      found_.masking = {model_[id].producer, slot};
      return sum->input(slot);
    }
    return id;
  }

  /// Where(IsNaN(weights), 0, weights).
  ValueId past_nan_guard(ValueId weights) {
    const Value& value = model_[weights];
    for (const Use use : value.uses) {
      const Node& guard = model_[use.node];
      if (value.uses.size() != 2 || value.output_count > 0 || !guard.is("Where") || use.slot != 2) continue;
      const Node* test = private_producer(guard.input(0), "IsNaN");
      found_.zeroes_nans = test && test->input(0) == weights && number(guard.input(1)) == 0;
      if (found_.zeroes_nans) return guard.output();
    }
    return weights;
  }

  /// The kernel does not broadcast, so no operand may have one batch or head for another's many.
  bool has_heads() {
    std::vector<std::vector<Dim>> operands;
    for (const ValueId id : {found_.queries, found_.keys, found_.values}) {
      const ValueType& type = model_[id].type;
      if (type.elem != ElemType::float32 || !type.dims || type.dims->size() != 4) return false;
      operands.push_back(*type.dims);
      found_.heads = std::max(found_.heads, operands.back()[1].size);
    }
    return found_.heads > 0 && std::ranges::all_of(operands, [&](const std::vector<Dim>& dims) {
             return (dims[0].size == 1) == (operands[0][0].size == 1) &&
                    (!dims[1].fixed() || dims[1].size == found_.heads);
           });
  }

  const Model& model_;
  Attention found_;
};

class AttentionWriter {
 public:
  AttentionWriter(Model& model, const Attention& attention, ConstantPool& constants)
      : model_(model),
        attention_(attention),
        constants_(constants),
        cursor_(Cursor::before(model, attention.last)),
        name_(model[model[attention.last].output()].name) {}

  void write() {
    const Ints heads_last{0, 2, 1, 3};
    std::vector<ValueId> inputs{joined(attention_.queries, heads_last), joined(attention_.keys, {0, 3, 1, 2}),
                                joined(attention_.values, heads_last)};
    if (attention_.masking)
      inputs.insert(inputs.end(), {ValueId::none, ValueId::none, bias(*attention_.masking, inputs[0], inputs[1])});
    ValueId result = cursor_.add("MultiHeadAttention", inputs, name_ + "_attended", ElemType::float32,
                                 {{"num_heads", attention_.heads}, {"scale", attention_.scale}}, contrib_domain);
    if (attention_.zeroes_nans)
      result = add("Where", {cursor_.add("IsNaN", {result}, name_ + "_nan", ElemType::boolean), zero(), result});
    const Node last = model_[attention_.last];
    replace_node(model_, attention_.last,
                 {.op = "Transpose",
                  .inputs = {add("Reshape", {result, list({0, 0, attention_.heads, -1})})},
                  .outputs = last.outputs,
                  .attributes = {{"perm", heads_last}}});
    remove_if_dead(model_, model_[last.input(0)].producer);
  }

 private:
  ValueId add(const std::string& op, std::vector<ValueId> inputs, Attributes attributes = {}) {
    return cursor_.add(op, std::move(inputs), name_ + "_" + op, ElemType::float32, std::move(attributes));
  }
  ValueId list(Ints values) { return constants_.add("shape", Tensor::list(std::move(values))); }
  ValueId zero() { return constants_.add("zero", Tensor::scalar(0.0F)); }

  /// As [batch, positions, heads · width]. The runtime cancels this against the Transpose that split the heads.
  ValueId joined(ValueId operand, const Ints& order) {
    return add("Reshape", {add("Transpose", {operand}, {{"perm", order}}), list({0, 0, -1})});
  }

  ValueId extent(ValueId operand, std::int64_t axis) {
    const ValueId shape = cursor_.add("Shape", {operand}, name_ + "_shape", ElemType::int64);
    return cursor_.add("Gather", {shape, list({axis})}, name_ + "_extent", ElemType::int64);
  }

  /// Before release 1.22, the kernel misreads a mask that has several batches and one head. So such a mask gets all
  /// heads.
  ValueId mask_heads(ValueId joined_queries) {
    const ValueId several =
        cursor_.add("Greater", {extent(joined_queries, 0), list({1})}, name_ + "_batched", ElemType::boolean);
    return cursor_.add("Where", {several, list({attention_.heads}), list({1})}, name_ + "_heads", ElemType::int64);
  }

  /// The kernel broadcasts it over batches and heads alone.
  ValueId bias(Use scores, ValueId joined_queries, ValueId joined_keys) {
    const Node& masking = model_[scores.node];
    const ValueId mask =
        masking.is("Add") ? masking.input(1 - scores.slot) : add("Where", {masking.input(0), masking.input(1), zero()});
    const ValueId shape = cursor_.add(
        "Concat", {list({1}), mask_heads(joined_queries), extent(joined_queries, 1), extent(joined_keys, 1)},
        name_ + "_mask_shape", ElemType::int64, {{"axis", std::int64_t{0}}});
    return add("Expand", {mask, shape});
  }

  Model& model_;
  const Attention& attention_;
  ConstantPool& constants_;
  Cursor cursor_;
  std::string name_;
};

}  // namespace

int fuse_attention(Model& model) {
  constexpr std::int64_t first_opset_with_where = 9;
  ConstantPool constants(model);
  int count = 0;
  for (const NodeId id : model.nodes()) {
    if (!model.contains(id) || model.opset() < first_opset_with_where) continue;
    const auto attention = AttentionMatcher(model).match(id);
    if (!attention) continue;
    AttentionWriter(model, *attention, constants).write();
    ++count;
  }
  return count;
}

}  // namespace bitwright
