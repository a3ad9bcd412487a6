/// What the translations of TFLite's operators work through. Private to this folder.
#pragma once

#include <functional>

#include "bitwright/core/error.h"
#include "bitwright/graph/names.h"
#include "bitwright/tflite/carried.h"
#include "bitwright/tflite/file.h"
#include "bitwright/tflite/read.h"

namespace bitwright::tflite {

struct Constant {
  std::string name;
  Tensor values;
  std::optional<Encoding> encoding;
  /// A DEQUANTIZE has made floats of it.
  bool is_expanded = false;

  /// It first gets leading axes of extent 1, if `order` is longer than its shape.
  [[nodiscard]] Constant permuted(const Ints& order) const;
};

/// A tensor exists in the file's layout, with its channels first, or both. Transposes are added only on demand.
class Reader {
 public:
  Reader(const File& file, std::size_t file_size, Monitor& monitor);
  Translation run(std::string_view bytes) &&;

  Model model;
  Carried carried;

  /// The rest is about the operator that is being read. Slots are those of its inputs.
  const schema::OperatorT& op() const { return *op_; }
  Op code() const { return op_of(*file_.operator_codes[op_->opcode_index]); }
  /// Returns the defaults if the operator has no such options.
  template <class Options>
  Options options() const {
    const schema::OptionsUnion& own = op_->builtin_options;
    const bool has_them = own.type == schema::OptionsUnionTraits<Options>::enum_value && own.value;
    return has_them ? *static_cast<const Options*>(own.value) : Options{};
  }
  bool has(std::size_t slot) const { return slot < op_->inputs.size() && op_->inputs[slot] >= 0; }
  const schema::TensorT& tensor(std::size_t slot) const { return *graph_.tensors[index_of(slot)]; }
  const schema::TensorT& result(std::size_t slot = 0) const { return *graph_.tensors[op_->outputs[slot]]; }
  /// Throws `Error` unless the input has that rank.
  Shape shape(std::size_t slot, std::optional<std::size_t> rank = {}) const;
  bool is_constant(std::size_t slot) const;
  /// These two throw `Error` if the input is computed.
  const Constant& constant(std::size_t slot);
  Ints integers(std::size_t slot, std::optional<std::size_t> count = {});
  /// Returns true if the result and all computed inputs are images, and one was made with its channels first.
  bool prefers_channels_first(std::size_t slots = SIZE_MAX) const;

  ValueId input(std::size_t slot, bool channels_first = false);
  ValueId add(const Constant& constant);
  ValueId add(const Tensor& tensor) { return model.add_constant(GraphId::main, "constant", tensor); }
  ValueId add(const std::string& op, std::vector<ValueId> inputs, Attributes attributes = {});
  /// The node takes the name of the operator's result.
  ValueId add_named(const std::string& op, std::vector<ValueId> inputs, Attributes attributes = {});
  ValueId reshaped(ValueId value, const Shape& shape);
  ValueId activated(ValueId value, schema::Activation activation);
  /// Adds the Q and the DQ of that tensor, if it has codes.
  ValueId rounded(ValueId value, const schema::TensorT& like);
  void give(ValueId value, bool channels_first = false, std::size_t slot = 0);
  void give(Constant constant) { constants_.insert_or_assign(op_->outputs[0], std::move(constant)); }
  /// Throws `Error` once the graph would be far larger than the file.
  void spend(std::uint64_t bytes);
  void warn_once(const std::string& message);

 private:
  struct Forms {
    ValueId plain = ValueId::none;
    ValueId channels_first = ValueId::none;
    bool was_made_first = false;
  };

  int index_of(std::size_t slot) const;
  ValueId value_of(int index, bool channels_first);
  const Constant* find_constant(int index);
  ValueId convert(const std::string& op, ValueId value, const Encoding& encoding, const std::string& name);
  void read_operator(const schema::OperatorT& op);
  void add_input(int index);
  void add_output(int index);
  std::string port_name(int index);
  void carry(std::string_view bytes);

  const File& file_;
  const schema::SubGraphT& graph_;
  Monitor& monitor_;
  const schema::OperatorT* op_ = nullptr;
  std::uint64_t budget_;
  std::map<int, Forms> forms_;
  std::map<int, Constant> constants_;
  std::map<std::string, Encoding> integer_ports_;
  std::set<std::string> warnings_;
  NamePool node_names_;
  NamePool port_names_;
};

using Translations = std::map<Op, std::function<void(Reader&)>>;
Translations layer_translations();
Translations operator_translations();

/// Axis i of an image with its channels first is this axis of the file's.
inline Ints to_channels_first() { return {0, 3, 1, 2}; }
inline Ints to_channels_last() { return {0, 2, 3, 1}; }

inline void require(bool holds, std::string_view what) {
  if (!holds) fail("{}; convert the model again without that", what);
}

}  // namespace bitwright::tflite
