#include "bitwright/onnx/save.h"

#include <limits>

#include "bitwright/core/error.h"
#include "bitwright/onnx/proto.h"

namespace bitwright {
namespace {

/// Protobuf's limit, less room for the length fields that `total_bytes` leaves out.
constexpr std::uint64_t most_proto_bytes = std::numeric_limits<int>::max() - (1U << 24);

/// Lets a runtime map each weight of an external file.
constexpr std::size_t page_size = 4096;

std::uint64_t total_bytes(const Exported& exported) {
  std::uint64_t bytes = exported.proto.ByteSizeLong();
  for (const auto& weight : exported.weights) bytes += weight.tensor.bytes().size();
  return bytes;
}

void mark_external(const Exported::Weight& weight, const std::string& location, std::size_t offset) {
  weight.proto->set_data_location(onnx::TensorProto::EXTERNAL);
  for (const auto& [key, value] :
       std::map<std::string, std::string>{{"location", location},
                                          {"offset", std::to_string(offset)},
                                          {"length", std::to_string(weight.tensor.bytes().size())}}) {
    auto& entry = *weight.proto->add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
}

std::string bytes_of(const onnx::ModelProto& proto) {
  if (proto.ByteSizeLong() > most_proto_bytes) {
    fail("the model holds more than 2 GB in sub-graphs or attributes; move those weights to its main graph");
  }
  return proto.SerializeAsString();
}

}  // namespace

bool fits_one_file(const Model& model) { return total_bytes(export_model(model)) <= most_proto_bytes; }

std::string serialize(const Model& model) {
  const Exported exported = export_model(model);
  if (total_bytes(exported) > most_proto_bytes)
    fail("the model is over 2 GB, too large for one message; save it to a file");
  for (const auto& weight : exported.weights) fill_tensor(weight.tensor, *weight.proto);
  return bytes_of(exported.proto);
}

SplitModel serialize_without_weights(const Model& model) {
  const Exported exported = export_model(model);
  SplitModel split;
  for (const auto& weight : exported.weights) {
    if (weight.scope == GraphId::main && is_numeric(weight.tensor.type())) {
      mark_external(weight, "weights", 0);
      split.weights.push_back({weight.proto->name(), weight.tensor});
    } else {
      fill_tensor(weight.tensor, *weight.proto);
    }
  }
  split.proto = bytes_of(exported.proto);
  return split;
}

std::uint64_t saved_size(const Model& model) {
  const Exported exported = export_model(model);
  if (const std::uint64_t bytes = total_bytes(exported); bytes > most_proto_bytes) return bytes;
  for (const auto& weight : exported.weights) fill_tensor(weight.tensor, *weight.proto);
  return exported.proto.ByteSizeLong();
}

void stage_model(StagedFiles& files, const Model& model, const Path& path) {
  check_outputs({path}, model.source.files);
  if (fits_one_file(model)) return files.add(path, {serialize(model)});

  const Path data_path = path.string() + ".data";
  check_outputs({data_path}, model.source.files);
  const Exported exported = export_model(model);
  const std::string zeros(page_size, '\0');
  std::vector<std::string_view> parts;
  std::size_t offset = 0;
  for (const auto& weight : exported.weights) {
    const std::size_t padding = (page_size - offset % page_size) % page_size;
    mark_external(weight, data_path.filename().string(), offset + padding);
    parts.push_back(std::string_view(zeros).substr(0, padding));
    parts.push_back(weight.tensor.bytes());
    offset += padding + weight.tensor.bytes().size();
  }
  files.add(data_path, parts);
  files.add(path, {bytes_of(exported.proto)});
}

void save_model(const Model& model, const Path& path) {
  StagedFiles files;
  stage_model(files, model, path);
  files.commit();
}

}  // namespace bitwright
