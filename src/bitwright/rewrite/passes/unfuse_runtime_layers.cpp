#include <array>
#include <numeric>

#include "bitwright/core/convert.h"
#include "bitwright/rewrite/passes.h"
#include "bitwright/rewrite/pattern.h"

namespace bitwright {
namespace {

/// Those that the runtime fuses into a Conv or a Gemm, and that take no more than an alpha and a beta.
constexpr auto fused_activations = std::to_array<std::string_view>(
    {"Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "Clip", "Elu", "Softplus", "Softsign"});

/// FusedConv lists its activation's parameters, and FusedGemm names them.
std::vector<float> activation_parameters(const Node& node) {
  std::vector<float> parameters = node.get("activation_params", std::vector<float>{});
  for (const char* name : {"activation_alpha", "activation_beta"}) {
    if (const auto* parameter = node.find<float>(name)) parameters.push_back(*parameter);
  }
  return parameters;
}

ValueId add_activation(Change& change, const Model& model, const Node& node, ValueId input) {
  const auto op = node.get<std::string>("activation", "");
  const std::vector<float> parameters = activation_parameters(node);
  const auto names = op == "Clip" ? std::array{"min", "max"} : std::array{"alpha", "beta"};
  std::vector inputs{input};
  Attributes attributes;
  for (std::size_t i = 0; i < std::min(parameters.size(), names.size()); ++i) {
    if (op == "Clip" && model.opset() >= 11) {
      inputs.push_back(change.add_constant(names.at(i), Tensor::scalar(parameters[i])));
    } else if (op == "Clip" || op == "HardSigmoid" || (i == 0 && (op == "LeakyRelu" || op == "Elu"))) {
      attributes[names.at(i)] = parameters[i];
    }
  }
  return op.empty() ? input : change.add(op, inputs, attributes);
}

Rewrite unfuse_activation(const Model& model, NodeId id) {
  const Node& node = model[id];
  const auto activation = node.get<std::string>("activation", "");
  if (!activation.empty() && std::ranges::count(fused_activations, activation) == 0)
    return Decline{"its activation is none of the usual ones"};
  if (node.op == "FusedGemm" && node.input(2) == ValueId::none && model.opset() < 11)
    return Decline{"a Gemm of this opset needs a bias"};
  Attributes attributes = node.attributes;
  std::erase_if(attributes, [](const auto& entry) { return entry.first.starts_with("activation"); });
  std::vector inputs{node.input(0), node.input(1)};
  if (node.input(2) != ValueId::none) inputs.push_back(node.input(2));

  Change change(model);
  ValueId result = change.add(node.op == "FusedConv" ? "Conv" : "Gemm", inputs, attributes, id);
  if (node.input(3) != ValueId::none) result = change.add("Add", {result, node.input(3)});
  change.replace(node.output(), add_activation(change, model, node, result));
  return change;
}

/// The swap of the last two axes of a tensor of that rank.
Ints matrix_transposition(int rank) {
  Ints order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.at(rank - 1), order.at(rank - 2));
  return order;
}

Rewrite unfuse_matmul(const Model& model, NodeId id, const Tensor& weights) {
  const Node& node = model[id];
  const int rank = rank_of(model, node.input(0)).value_or(0);
  if (node.get_int("transBatchA") != 0 || node.get_int("transBatchB") != 0 || (node.get_int("transA") != 0 && rank < 2))
    return Decline{"it moves a batch axis, or transposes an input whose rank is not known"};
  Change change(model);
  std::vector inputs{node.input(0), node.input(1)};
  if (node.get_int("transA") != 0)
    inputs[0] = change.add("Transpose", {inputs[0]}, {{"perm", matrix_transposition(rank)}});
  if (node.get_int("transB") != 0)
    inputs[1] = change.add_constant(model[inputs[1]].name, transposed(weights, matrix_transposition(weights.rank())));
  ValueId result = change.add("MatMul", inputs, {}, id);
  if (const float alpha = node.get("alpha", 1.0F); alpha != 1)
    result = change.add("Mul", {result, change.add_constant("alpha", Tensor::scalar(alpha))});
  change.replace(node.output(), result);
  return change;
}

Rewrite match_unfuse_runtime_layers(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  const Node& node = model[id];
  if (!rewriter.settings().for_quantizing || node.domain != contrib_domain || model.opset() == 0) return no_match;
  const Tensor* weights = model.constant(node.input(1));
  if (!weights || weights->type() != ElemType::float32 || weights->rank() < 2 || node.input(0) == ValueId::none ||
      node.output() == ValueId::none || rewriter.records().has_any(model, id))
    return no_match;
  if (node.op == "FusedConv" || node.op == "FusedGemm") return unfuse_activation(model, id);
  if (node.op == "FusedMatMul" || node.op == "TransposeMatMul") return unfuse_matmul(model, id, *weights);
  return no_match;
}

}  // namespace

Pass unfuse_runtime_layers() {
  return {.name = "unfuse-runtime-layers",
          .description =
              "Before quantizing, writes ONNX Runtime's FusedConv, FusedGemm and FusedMatMul as standard operators",
          .run = at_each({}, match_unfuse_runtime_layers),
          .revision = 2};
}

}  // namespace bitwright
