/// Reading ONNX files, and TFLite files as ONNX. Each function throws `Error` naming the file and the remedy.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "bitwright/core/monitor.h"
#include "bitwright/graph/model.h"

namespace bitwright {

/// Local functions are inlined, Constant nodes and initializers become constants, and types are inferred.
Model load_model(const Path& path, Monitor& monitor = silent());

/// The same from the bytes of a file, which cannot have external data.
Model parse_model(std::string_view bytes, Monitor& monitor = silent());

/// The same from ONNX's text form.
Model parse_model_text(const std::string& text);

/// The operator and attributes of a serialized NodeProto, which cannot hold sub-graphs.
Node parse_node(std::string_view bytes);

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// A serialized TensorProto.
NamedTensor load_tensor(const Path& path);

struct NodeOutline {
  std::string op;
  std::string name;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

/// The nodes of a model, in any scope, by name alone. Its weights are not read.
std::vector<NodeOutline> load_outline(const Path& path);

}  // namespace bitwright
