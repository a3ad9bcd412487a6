#include "bitwright/rewrite/passes.h"

namespace bitwright {
namespace {

/// A constant is transposed at once, since one with a record would not be folded.
ValueId transposed_input(Change& change, const Model& model, ValueId id, const Ints& order) {
  const Tensor* constant = model.constant(id);
  return constant && constant->rank() == std::ssize(order)
             ? change.add_constant(model[id].name, transposed(*constant, order))
             : change.add("Transpose", {id}, {{"perm", order}});
}

Rewrite match_gemm(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  const Node& node = model[id];
  Change change(model);
  std::vector<ValueId> inputs = node.inputs;
  Attributes attributes = node.attributes;
  for (const auto& [slot, flag] : {std::pair{0, "transA"}, std::pair{1, "transB"}}) {
    if (node.get_int(flag) != 0) inputs[slot] = transposed_input(change, model, inputs[slot], {1, 0});
    attributes.erase(flag);
  }
  if (inputs == node.inputs) return no_match;
  change.replace(node.output(), change.add("Gemm", inputs, attributes, id));
  for (const int slot : {0, 1}) {
    const auto record = rewriter.records().read({id, slot});
    if (!record || inputs[slot] == node.inputs[slot]) continue;
    Quantizer quantizer = rewriter.records().plan[*record];
    if (!quantizer.encoding.axis) continue;
    quantizer.encoding.axis = 1 - *quantizer.encoding.axis;
    change.encode(slot, std::move(quantizer));
  }
  return change;
}

/// With the batch first, the sequence is [batch, time, direction, hidden], and each state [batch, direction, hidden].
Rewrite match_recurrent(const Model& model, NodeId id) {
  const Node& node = model[id];
  if (node.get_int("layout") == 0) return no_match;
  const Ints swap{1, 0, 2};
  Change change(model);
  Node successor{node.op, node.inputs, node.outputs, node.attributes};
  successor.attributes.erase("layout");
  for (const int slot : {0, 5, 6}) {
    if (node.input(slot) != ValueId::none)
      successor.inputs[slot] = transposed_input(change, model, node.input(slot), swap);
  }
  for (ValueId& output : successor.outputs) output = output == ValueId::none ? output : change.add_value(node.op);
  change.add_node(successor, id);
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] != ValueId::none && model[node.outputs[i]].used())
      change.replace(node.outputs[i],
                     change.add("Transpose", {successor.outputs[i]}, {{"perm", i == 0 ? Ints{2, 0, 1, 3} : swap}}));
  }
  return change;
}

Rewrite match_make_transposes_explicit(const Rewriter& rewriter, NodeId id) {
  return rewriter.model()[id].is("Gemm") ? match_gemm(rewriter, id) : match_recurrent(rewriter.model(), id);
}

}  // namespace

Pass make_transposes_explicit() {
  return {.name = "make-transposes-explicit",
          .description = "Writes a Gemm's transA and transB, and a recurrent layer's batch-first layout, as Transposes",
          .run = at_each({"Gemm", "RNN", "GRU", "LSTM"}, match_make_transposes_explicit),
          .groups = {"scaled", "power-of-two"}};
}

}  // namespace bitwright
