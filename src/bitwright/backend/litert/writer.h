/// What the translations of ONNX's operators work through. Private to this folder.
#pragma once

#include <functional>

#include "bitwright/backend/litert/builder.h"
#include "bitwright/backend/litert/layout.h"
#include "bitwright/backend/litert/write.h"
#include "bitwright/core/error.h"
#include "bitwright/graph/operators.h"
#include "bitwright/graph/parameters.h"
#include "bitwright/plan/records.h"
#include "bitwright/plan/target.h"

namespace bitwright::litert {

struct Operand {
  int tensor;
  Layout layout;
};

/// The tensor holds the axes of `shape` in `order`.
inline Operand operand_of(int tensor, const Shape& shape, const Ints& order) { return {tensor, {shape, order}}; }

/// Writes a float graph by its plan. A node gets an integer kernel if the plan gives it codes on both sides, and the
/// `rules` have such a kernel.
class Writer {
 public:
  Writer(const Model& model, Plan plan, const Target& rules);
  WrittenFile run() &&;

  const Model& model;
  const Records records;
  const tflite::Carried carried;
  Builder out;

  /// The rest is about the node that is being written.
  NodeId id() const { return id_; }
  const Node& node() const { return model[id_]; }
  bool is_integer() const { return is_integer_; }
  Shape shape_of(ValueId value) const;
  Shape shape(int slot) const { return shape_of(node().input(slot)); }
  Shape result_shape(int slot = 0) const { return shape_of(node().outputs.at(slot)); }
  /// Returns the attribute as an axis of the first input.
  std::int64_t axis(std::int64_t otherwise) const;

  /// These say how the kernel reads that input, and how it writes its result.
  Coding coding(int slot) const;
  Coding result_coding(int slot = 0) const;
  /// Returns the codes of an activation, which are signed unless the model's layers are unsigned.
  Coding native(const Encoding& encoding) const;

  /// Returns the input in that coding, and else in the kernel's.
  Operand operand(int slot, const std::optional<Coding>& wanted = {});
  /// Returns it as a tensor with its axes in `order`, after it has been given leading axes up to `rank`.
  int input(int slot, const Ints& order, std::size_t rank, const std::optional<Coding>& wanted = {});
  int arranged(const Operand& operand, const Ints& order);
  Operand reshaped(const Operand& operand, const Shape& shape);
  /// Returns the order in which the operand moves least. Kernels take four axes, so it leaves out those in which
  /// `shape` has the extent 1 if there are more.
  Ints order_of(const Operand& operand, const Shape& shape) const;
  int constant(const Tensor& values, const Coding& coding, const std::string& name = "constant");

  /// Takes in the Relu or Clip that follows, if the kernel can do its work.
  schema::Activation fuse_activation();
  void give(const Operand& result, int slot = 0);
  void give(int tensor, const Ints& order, int slot = 0) { give(operand_of(tensor, result_shape(slot), order), slot); }

 private:
  std::optional<Coding> coding_of(std::optional<QuantizerId> quantizer) const;
  std::optional<Coding> planned_result(int slot) const;
  bool has_integer_kernel() const;
  Operand whole(ValueId value);
  void add_inputs(WrittenFile& file);
  void add_outputs(WrittenFile& file);
  void write_node(NodeId id);

  const Target& rules_;
  /// A model that came from a TFLite file keeps the layout of its ports.
  bool keeps_ports_;
  bool is_unsigned_ = false;
  std::map<ValueId, Operand> operands_;
  std::set<NodeId> fused_;
  NodeId id_ = NodeId::none;
  bool is_integer_ = false;
  const OperatorSupport* support_ = nullptr;
};

using Translations = std::map<std::string, std::function<void(Writer&)>, std::less<>>;
Translations layer_translations();
Translations elementwise_translations();
Translations moving_translations();

/// Returns true if saturation does all that a clamp to `bounds` would.
bool enforces(const Coding& coding, const Bounds& bounds);
/// Returns the tensor with those pads before and after each axis.
int padded(Writer& writer, int tensor, const Ints& before, const Ints& after, float fill);
int sliced(Builder& out, int tensor, const Ints& begin, const Shape& shape, const Ints& steps);
int gathered(Builder& out, int tensor, int axis, const Ints& indices);
int multiplied(Writer& writer, int tensor, const Tensor& factors, const Coding& result);
using Arrange = std::function<Tensor(const Tensor&)>;
/// Adds a constant that the runtime makes floats of, if the plan stores it smaller.
int stored_weights(Writer& writer, int slot, const Arrange& arrange, std::optional<int> channel_axis = {});
/// Returns the codes of a bias, at the input's scale times each of the weights'.
int bias_codes(Builder& out, const std::vector<double>& bias, const Coding& input, const std::vector<float>& scales);
void write_lstm(Writer& writer);
void write_resize(Writer& writer);
void write_reduction(Writer& writer, Op code, const Ints& axes);

inline void require(bool holds, std::string_view what) {
  if (!holds) fail("{}", what);
}

}  // namespace bitwright::litert
