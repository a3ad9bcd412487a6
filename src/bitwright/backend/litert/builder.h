/// A TFLite graph in the making. Private to this folder.
#pragma once

#include <map>

#include "bitwright/graph/names.h"
#include "bitwright/tflite/carried.h"
#include "bitwright/tflite/file.h"

namespace bitwright::litert {

namespace schema = tflite::schema;
using tflite::Op;

/// It says how a tensor holds its numbers. One without scales holds them as they are.
struct Coding {
  ElemType type = ElemType::float32;
  std::vector<float> scales;
  std::int32_t zero_point = 0;
  int axis = 0;

  static Coding of(const Encoding& encoding) {
    return {encoding.type, encoding.scales, encoding.zero_point, encoding.axis.value_or(0)};
  }
  bool has_codes() const { return !scales.empty(); }
  Encoding encoding() const { return {type, codes_of(type), scales, zero_point}; }
  auto operator<=>(const Coding&) const = default;
};

template <class Options>
schema::OptionsUnion options_of(Options options) {
  schema::OptionsUnion all;
  all.Set(std::move(options));
  return all;
}

/// Tensors are known by their numbers. Equal constants and conversions are made once, and what nothing reads is left
/// out.
class Builder {
 public:
  struct Entry {
    std::string name;
    Shape shape;
    Coding coding;
    std::optional<Tensor> contents;
    bool is_variable = false;
  };
  struct Operator {
    Op code;
    std::vector<int> inputs;
    std::vector<int> outputs;
    schema::OptionsUnion options;
    std::vector<int> intermediates;
  };

  /// New tensors are named after this.
  std::string label;

  const Entry& operator[](int tensor) const { return tensors_.at(tensor); }
  int add_tensor(Shape shape, Coding coding, bool is_variable = false);
  int add_constant(const Tensor& contents, const Coding& coding, const std::string& name);
  /// Shapes, axes and the like are int32.
  int add_list(const Ints& numbers, const std::optional<Shape>& shape = {});
  void add(Operator op) { operators_.push_back(std::move(op)); }
  /// Adds an operator with one output, and returns that.
  int add(Op code, std::vector<int> inputs, Shape shape, Coding coding, schema::OptionsUnion options = {});

  /// Each of these three adds nothing if the tensor is so already.
  int converted(int tensor, const Coding& coding);
  int reshaped(int tensor, const Shape& shape);
  int transposed(int tensor, const Ints& order);

  int add_input(const std::string& name, Shape shape, Coding coding);
  void add_output(const std::string& name, int tensor);
  std::string finish(const tflite::Carried& carried) &&;

 private:
  void drop_unread_operators();
  tflite::File tables() const;

  std::deque<Entry> tensors_;
  std::vector<Operator> operators_;
  std::vector<int> inputs_;
  std::vector<int> outputs_;
  std::multimap<std::uint64_t, int> constants_;
  std::map<std::pair<int, Coding>, int> conversions_;
  std::map<std::tuple<Op, int, Ints>, int> moves_;
  /// It gives the tensor that each result of a RESHAPE was first made of.
  std::map<int, int> unshaped_;
};

/// Returns the least version of the operator that has this kernel. LiteRT refuses one that it does not know.
int version_of(const Builder::Operator& op, const Builder& tensors);

}  // namespace bitwright::litert
