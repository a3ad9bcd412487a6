#include "bitwright/onnx/load.h"

#include <google/protobuf/io/coded_stream.h>
#include <onnx/defs/parser.h>

#include <limits>

#include "bitwright/core/error.h"
#include "bitwright/core/platform.h"
#include "bitwright/core/spill.h"
#include "bitwright/graph/fingerprint.h"
#include "bitwright/onnx/check.h"
#include "bitwright/onnx/metadata.h"
#include "bitwright/onnx/proto.h"
#include "bitwright/onnx/save.h"
#include "bitwright/tflite/read.h"

namespace bitwright {
namespace {

bool parse(google::protobuf::MessageLite& message, std::string_view bytes) {
  if (bytes.size() > std::numeric_limits<int>::max()) return false;
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  // A graph takes three levels. Far past our own limit, so that it is the one to be named.
  stream.SetRecursionLimit(3 * 10 * most_nesting);
  return message.ParseFromCodedStream(&stream) && stream.ConsumedEntireMessage();
}

onnx::ModelProto parse_model_proto(std::string_view bytes) {
  if (bytes.starts_with("version https://git-lfs"))
    fail("this is a Git LFS pointer, not the model; run 'git lfs pull'");
  onnx::ModelProto proto;
  if (!parse(proto, bytes) || !proto.has_graph()) {
    fail("this is not an ONNX model or a TFLite file, or it is cut short; download or export it again");
  }
  if (proto.graph().output().empty()) fail("its graph has no outputs; export it again");
  return proto;
}

Model finish(onnx::ModelProto& proto, TensorReader& tensors, Monitor& monitor) {
  Model model = import_model(proto, tensors, monitor);
  model.source.fingerprint = fingerprint(model);
  infer_types(model);
  return model;
}

/// The translation is read as any ONNX model is, and so meets the same checks and limits.
Model load_tflite(std::string_view bytes, Monitor& monitor) {
  const Bytes copy = Bytes::adopt(std::string(bytes));
  tflite::Translation translation = tflite::read(copy.view, monitor);
  for (const auto& [key, value] : translation.metadata) set_metadata(translation.model, key, value);
  onnx::ModelProto proto = parse_model_proto(serialize(translation.model));
  TensorReader tensors;
  Model model = finish(proto, tensors, monitor);
  if (const auto complaint = checker_complaint(model))
    fail("the types or shapes in this TFLite file do not fit its operators ({}); convert it again", *complaint);
  model.source.tflite = copy;
  return model;
}

/// `tensors` reads the weights of an ONNX model. The bytes are let go as soon as they are parsed.
Model load_bytes(Bytes bytes, TensorReader& tensors, Monitor& monitor) {
  if (tflite::is_tflite(bytes.view)) return load_tflite(bytes.view, monitor);
  onnx::ModelProto proto = parse_model_proto(std::exchange(bytes, {}).view);
  return finish(proto, tensors, monitor);
}

void collect_outline(const onnx::GraphProto& graph, std::vector<NodeOutline>& nodes) {
  for (const auto& node : graph.node()) {
    nodes.push_back({node.op_type(),
                     node.name(),
                     {node.input().begin(), node.input().end()},
                     {node.output().begin(), node.output().end()}});
    for (const auto& attribute : node.attribute()) {
      if (attribute.has_g()) collect_outline(attribute.g(), nodes);
    }
  }
}

}  // namespace

Model load_model(const Path& path, Monitor& monitor) {
  Bytes file = map_file(path);
  const std::size_t file_size = file.view.size();
  const std::string name = fmt::format("'{}'", path.string());
  return within(name, [&] {
    if (const Path owner = Path(path).replace_extension(); path.extension() == ".data" && owner.extension() == ".onnx")
      fail("this holds a model's weights; name the model itself, '{}'", owner.string());
    TensorReader tensors(path, file_size > least_spilled_bytes);
    Model model = load_bytes(std::move(file), tensors, monitor);
    if (file_size > least_spilled_bytes) trim_heap();
    model.source.name = name;
    model.source.add_file(path, file_size);
    for (const auto& [external, bytes] : tensors.external_files()) model.source.add_file(external, bytes.view.size());
    return model;
  });
}

Model parse_model(std::string_view bytes, Monitor& monitor) {
  return within("the model", [&] {
    TensorReader tensors;
    Model model = load_bytes({{}, bytes}, tensors, monitor);
    model.source.bytes = bytes.size();
    return model;
  });
}

Model parse_model_text(const std::string& text) {
  onnx::ModelProto proto;
  const auto status = onnx::OnnxParser::Parse(proto, text.c_str());
  if (!status.IsOK()) fail("the model's text does not parse: {}", status.ErrorMessage());
  return parse_model(proto.SerializeAsString());
}

Node parse_node(std::string_view bytes) {
  onnx::NodeProto proto;
  if (!parse(proto, bytes) || proto.op_type().empty()) fail("this is not an ONNX node; give one with an op_type");
  return import_lone_node(proto);
}

NamedTensor load_tensor(const Path& path) {
  const Bytes file = map_file(path);
  return within(fmt::format("'{}'", path.string()), [&] {
    onnx::TensorProto proto;
    if (!parse(proto, file.view)) fail("this is not an ONNX tensor, or it is cut short; save it again");
    return NamedTensor{proto.name(), TensorReader(path).take(proto)};
  });
}

std::vector<NodeOutline> load_outline(const Path& path) {
  std::vector<NodeOutline> nodes;
  collect_outline(parse_model_proto(map_file(path).view).graph(), nodes);
  return nodes;
}

}  // namespace bitwright
