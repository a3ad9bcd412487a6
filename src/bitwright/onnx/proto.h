/// Conversion to and from protobuf messages. Only this folder may include it.
#pragma once

#include <onnx/onnx_pb.h>

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "bitwright/core/monitor.h"
#include "bitwright/graph/model.h"
#include "bitwright/graph/names.h"

namespace bitwright {

/// Sub-graphs and function calls may nest this deep.
constexpr int most_nesting = 64;

/// The newest standard opset that libonnx has schemas for.
int newest_known_opset();

/// Takes the contents out of TensorProtos, mapping external data from the model's folder.
class TensorReader {
 public:
  /// Without a model file, external data is refused. If it `spills`, the file's own weights take no more memory than
  /// that.
  explicit TensorReader(std::optional<Path> model_file = {}, bool spills = false)
      : model_file_(std::move(model_file)), spills_(spills) {}

  Tensor take(onnx::TensorProto& proto);
  const std::map<Path, Bytes>& external_files() const { return external_files_; }

 private:
  Bytes external_bytes(const onnx::TensorProto& proto, std::size_t needed);

  std::optional<Path> model_file_;
  bool spills_;
  std::map<Path, Bytes> external_files_;
};

/// Sets the type and shape only.
void describe_tensor(const Tensor& tensor, onnx::TensorProto& proto);
void fill_tensor(const Tensor& tensor, onnx::TensorProto& proto);

ValueType read_type(const onnx::TypeProto& proto);
void write_type(const ValueType& type, onnx::TypeProto& proto);

/// A sub-graph is left for the caller to fill in.
void write_attribute(const std::string& name, const Attribute& content, onnx::AttributeProto& proto);

onnx::ModelProto carried_fields(const Model& model);

/// A model's functions, by what a call says of them. The model must outlive it.
class LocalFunctions {
 public:
  explicit LocalFunctions(const onnx::ModelProto& model);

  /// Null if the node calls none.
  const onnx::FunctionProto* called_by(const onnx::NodeProto& node) const;

 private:
  std::map<std::tuple<std::string, std::string, std::string>, const onnx::FunctionProto*> functions_;
};

/// Throws `Error` for a depth beyond `most_nesting`.
void require_shallow(int depth);

/// Throws `Error` for too many nodes, or too deep a nesting, as they would be once functions are inlined.
void require_within_limits(const onnx::ModelProto& model);

/// Replaces each call of a local function by its body, named after the caller.
void inline_functions(onnx::ModelProto& model);

/// ONNX's LSTM cannot clip its cell, so one that does is a Scan in a file. Other nodes stay as they are.
void export_clipped_lstm(const Model& model, const Node& lstm, onnx::NodeProto& node, NamePool& pool);
void import_clipped_lstm(onnx::NodeProto& node);

/// Empties `proto` as it goes, so that weights are never held twice.
Model import_model(onnx::ModelProto& proto, TensorReader& tensors, Monitor& monitor);

/// Without its inputs and outputs.
Node import_lone_node(const onnx::NodeProto& proto);

struct ExportOptions {
  /// Smaller constants are shapes, scales and the like, whose contents inference needs.
  std::size_t least_weight_bytes = 4096;
  bool declare_types = false;
};

struct Exported {
  /// An initializer whose contents are yet to be filled in, or placed elsewhere.
  struct Weight {
    onnx::TensorProto* proto;
    Tensor tensor;
    GraphId scope;
    ValueId value;
  };

  onnx::ModelProto proto;
  ValueNames names;
  std::vector<Weight> weights;
};
Exported export_model(const Model& model, const ExportOptions& options = {});

}  // namespace bitwright
