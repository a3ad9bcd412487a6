#include "support.h"

#include <fmt/ranges.h>

#include "bitwright/core/convert.h"
#include "bitwright/onnx/load.h"
#include "bitwright/quant/prepare.h"

namespace bitwright {

std::vector<float> Draws::normal(std::size_t count) {
  std::normal_distribution<float> distribution;
  std::vector<float> values(count);
  for (float& value : values) value = distribution(engine_);
  return values;
}

Tensor Draws::tensor(const Shape& shape) { return {shape, normal(element_count(shape))}; }

Model model_of(const std::string& graph, int opset) {
  const auto parse = [&](const std::string& body) {
    return parse_model_text(fmt::format(R"(<ir_version: 8, opset_import: ["": {}]> main {})", opset, body));
  };
  const Model bare = parse(graph);
  Draws draws(1);
  std::string filled = graph;
  for (const Port& input : bare.inputs()) {
    if (!input.name.starts_with('k')) continue;
    std::vector<std::string> values;
    for (auto left = element_count(input.type.fixed_shape().value_or(Shape{})); left > 0; --left) {
      values.push_back(fmt::format("{:.3f}", 0.5 + static_cast<double>(draws.below(1000)) / 1000));
    }
    const std::string declared = "] " + input.name;
    filled.insert(filled.find(declared) + declared.size(), fmt::format(" = {{{}}}", fmt::join(values, ",")));
  }
  return parse(filled);
}

std::vector<std::string> operators_of(const Model& model) {
  std::vector<std::string> operators;
  for (const NodeId id : model.nodes()) operators.push_back(model[id].op);
  return operators;
}

Model simplify(const Model& model) { return prepare(model, Preparation{}, Runtime()).model; }

Feeds feeds_of(const Model& model) {
  Draws draws(2);
  Feeds feeds;
  for (const Port& input : model.inputs()) feeds[input.name] = draws.tensor(input.type.fixed_shape().value_or(Shape{}));
  return feeds;
}

std::vector<float> results_of(const Model& model) {
  std::vector<float> results;
  for (const Tensor& output : Session(Runtime(), model, {.optimize = false}).run(feeds_of(model))) {
    std::ranges::copy(to_vector<float>(output), back_inserter(results));
  }
  return results;
}

}  // namespace bitwright
