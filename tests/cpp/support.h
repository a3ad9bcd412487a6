/// What the C++ tests share.
#pragma once

#include <gmock/gmock.h>

#include <limits>
#include <random>

#include "bitwright/core/error.h"
#include "bitwright/graph/model.h"
#include "bitwright/runtime/session.h"

/// Expects an `Error` whose message matches the regular expression.
#define EXPECT_REFUSAL(statement, pattern)        \
  EXPECT_THAT([&] { std::ignore = (statement); }, \
              testing::ThrowsMessage<bitwright::Error>(testing::ContainsRegex(pattern)))

namespace bitwright {

constexpr float infinity = std::numeric_limits<float>::infinity();

/// Seeded values.
class Draws {
 public:
  explicit Draws(unsigned seed) : engine_(seed) {}

  std::vector<float> normal(std::size_t count);
  Tensor tensor(const Shape& shape);
  std::size_t below(std::size_t limit) { return engine_() % limit; }

 private:
  std::mt19937 engine_;
};

/// A graph in ONNX's text form. Its inputs whose names start with "k" become constants, drawn from 0.5 to 1.5 in size.
Model model_of(const std::string& graph, int opset = 17);

std::vector<std::string> operators_of(const Model& model);

/// Returns the graph that the rewrites for every target make, before its outputs get their names back.
Model simplify(const Model& model);

/// Seeded inputs.
Feeds feeds_of(const Model& model);

/// The outputs of the unoptimized graph on those inputs, one after another.
std::vector<float> results_of(const Model& model);

}  // namespace bitwright
