#include "bitwright/onnx/metadata.h"

#include <onnx/defs/parser.h>

#include <algorithm>
#include <stdexcept>

#include "bitwright/onnx/proto.h"

namespace bitwright {

std::optional<std::string> metadata(const Model& model, const std::string& key) {
  const onnx::ModelProto proto = carried_fields(model);
  const auto found = std::ranges::find(proto.metadata_props(), key, &onnx::StringStringEntryProto::key);
  return found == proto.metadata_props().end() ? std::nullopt : std::optional(found->value());
}

void set_metadata(Model& model, const std::string& key, const std::string& value) {
  onnx::ModelProto proto = carried_fields(model);
  auto& entries = *proto.mutable_metadata_props();
  const auto found = std::ranges::find(entries, key, &onnx::StringStringEntryProto::key);
  auto& entry = found == entries.end() ? *entries.Add() : *found;
  entry.set_key(key);
  entry.set_value(value);
  model.carried = proto.SerializeAsString();
}

void add_function(Model& model, const std::string& text) {
  constexpr std::int64_t first_ir_version_with_functions = 8;
  onnx::ModelProto proto = carried_fields(model);
  const auto status = onnx::OnnxParser::Parse(*proto.add_functions(), text.c_str());
  if (!status.IsOK()) throw std::logic_error(status.ErrorMessage());
  model.carried = proto.SerializeAsString();
  model.ir_version = std::max(model.ir_version, first_ir_version_with_functions);
}

void remove_functions(Model& model) {
  onnx::ModelProto proto = carried_fields(model);
  proto.clear_functions();
  model.carried = proto.SerializeAsString();
}

}  // namespace bitwright
