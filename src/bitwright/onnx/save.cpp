#include "bitwright/onnx/save.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <array>
#include <deque>
#include <limits>
#include <unordered_map>

#include "bitwright/core/error.h"
#include "bitwright/core/file_formats.h"
#include "bitwright/graph/operators.h"
#include "bitwright/onnx/proto.h"

namespace bitwright {
namespace {

/// Protobuf's limit, less room for the length fields that `total_bytes` leaves out.
constexpr std::uint64_t most_proto_bytes = std::numeric_limits<int>::max() - (1U << 24);

/// Lets a runtime map each large weight of an external file.
constexpr std::size_t page_size = 4096;
constexpr std::size_t least_mapped_bytes = 16 * page_size;
constexpr std::size_t cache_line_size = 64;

/// The runtime's shape inference cannot read a shape that is external.
constexpr std::size_t least_external_bytes = 128;

std::uint64_t total_bytes(const Exported& exported) {
  std::uint64_t bytes = exported.proto.ByteSizeLong();
  for (const auto& weight : exported.weights) bytes += weight.tensor.bytes().size();
  return bytes;
}

void mark_external(const Exported::Weight& weight, const std::string& location, std::size_t offset) {
  weight.proto->set_data_location(onnx::TensorProto::EXTERNAL);
  weight.proto->clear_external_data();
  for (const auto& [key, value] :
       std::map<std::string, std::string>{{"location", location},
                                          {"offset", std::to_string(offset)},
                                          {"length", std::to_string(weight.tensor.bytes().size())}}) {
    auto& entry = *weight.proto->add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
}

std::string bytes_of(const google::protobuf::MessageLite& proto) {
  if (proto.ByteSizeLong() > most_proto_bytes) {
    fail("the model holds more than 2 GB in sub-graphs or attributes; move those weights to its main graph");
  }
  return proto.SerializeAsString();
}

/// What comes before the contents of a nested message or of bytes.
std::string field_header(std::uint32_t number, std::uint64_t length) {
  using Stream = google::protobuf::io::CodedOutputStream;
  constexpr std::uint32_t length_delimited = 2;
  std::array<std::uint8_t, 16> header{};
  std::uint8_t* end = Stream::WriteTagToArray(number << 3U | length_delimited, header.data());
  return {header.data(), Stream::WriteVarint64ToArray(length, end)};
}

/// A model's bytes, in parts. The main graph's weights stay where they are: protobuf would copy them twice.
class WholeFile {
 public:
  explicit WholeFile(Exported exported) : exported_(std::move(exported)) {
    std::unordered_map<const onnx::TensorProto*, std::string_view> contents;
    for (const auto& weight : exported_.weights) {
      if (weight.scope == GraphId::main && weight.tensor.type() != ElemType::string) {
        contents[weight.proto] = weight.tensor.bytes();
      } else {
        fill_tensor(weight.tensor, *weight.proto);
      }
    }
    onnx::GraphProto& graph = *exported_.proto.mutable_graph();
    for (const onnx::TensorProto& tensor : graph.initializer()) {
      std::string start = tensor.SerializeAsString();
      const std::string_view raw = contents[&tensor];
      if (!raw.empty()) start += field_header(onnx::TensorProto::kRawDataFieldNumber, raw.size());
      parts_.push_back(
          keep(field_header(onnx::GraphProto::kInitializerFieldNumber, start.size() + raw.size()) + start));
      parts_.push_back(raw);
    }
    graph.clear_initializer();
    parts_.insert(parts_.begin(), keep(bytes_of(graph)));
    exported_.proto.clear_graph();
    // OpenVINO knows the format by its first fields, and gives up at one that repeats. So the opsets follow the graph.
    onnx::ModelProto repeated;
    repeated.mutable_opset_import()->Swap(exported_.proto.mutable_opset_import());
    repeated.mutable_metadata_props()->Swap(exported_.proto.mutable_metadata_props());
    repeated.mutable_functions()->Swap(exported_.proto.mutable_functions());
    parts_.insert(parts_.begin(),
                  keep(bytes_of(exported_.proto) + field_header(onnx::ModelProto::kGraphFieldNumber, size())));
    parts_.push_back(keep(bytes_of(repeated)));
  }

  const std::vector<std::string_view>& parts() const { return parts_; }

  std::uint64_t size() const {
    std::uint64_t bytes = 0;
    for (const std::string_view part : parts_) bytes += part.size();
    return bytes;
  }

 private:
  std::string_view keep(std::string bytes) { return owned_.emplace_back(std::move(bytes)); }

  Exported exported_;
  std::deque<std::string> owned_;
  std::vector<std::string_view> parts_;
};

/// Marks the weights as external, and returns the parts of their file.
std::vector<std::string_view> lay_out_data(const Exported& exported, const std::string& name) {
  static const std::string zeros(page_size, '\0');
  std::vector<std::string_view> parts;
  std::size_t offset = 0;
  for (const auto& weight : exported.weights) {
    const std::size_t alignment = weight.tensor.bytes().size() < least_mapped_bytes ? cache_line_size : page_size;
    const std::size_t padding = (alignment - offset % alignment) % alignment;
    mark_external(weight, name, offset + padding);
    parts.push_back(std::string_view(zeros).substr(0, padding));
    parts.push_back(weight.tensor.bytes());
    offset += padding + weight.tensor.bytes().size();
  }
  return parts;
}

/// `predecessor` gives a new data file its permissions.
void stage_with_data(StagedFiles& files, const Exported& exported, const Path& path, const Path& data_path,
                     const Path& predecessor) {
  files.add_companion(data_path, lay_out_data(exported, data_path.filename()), predecessor);
  files.add(path, {bytes_of(exported.proto)});
}

Exported export_to_save(const Model& model, const SaveOptions& options) {
  return export_model(model, {std::max(options.least_external_bytes, least_external_bytes), options.declare_types});
}

/// A runtime looks for the weights beside the path that it is given. So a link to the model needs one to them.
void stage_link_to_data(StagedFiles& files, const Path& path, const Path& data_path) {
  namespace fs = std::filesystem;
  const Path link = path.parent_path() / data_path.filename();
  if (destination(link) == data_path || destination(fs::absolute(path).parent_path()) == data_path.parent_path())
    return;
  std::error_code ignored;
  const bool is_taken = fs::exists(link, ignored) && link != path.string() + ".data" &&
                        (!fs::is_symlink(link, ignored) || fs::exists(Path(link).replace_extension(), ignored));
  if (is_taken)
    fail(
        "'{}' is a link, and a runtime that follows it would take '{}' for its weights; move that file, or write to "
        "'{}'",
        path.string(), link.string(), destination(path).string());
  files.add_link(link, data_path);
}

bool only_layers_read(const Model& model, ValueId id) {
  const auto is_layer = [&](Use use) {
    const Node& node = model[use.node];
    return has(node, Trait::product) || has(node, Trait::recurrent) || node.op.starts_with("Gather");
  };
  return std::ranges::all_of(model[id].uses, [&](Use use) {
    const Node& node = model[use.node];
    const bool converts = (node.op == "DequantizeLinear" || node.is("Cast")) && node.output() != ValueId::none;
    return converts ? std::ranges::all_of(model[node.output()].uses, is_layer) : is_layer(use);
  });
}

}  // namespace

bool fits_one_file(const Model& model) { return total_bytes(export_model(model)) <= most_proto_bytes; }

std::string serialize(const Model& model) {
  Exported exported = export_model(model);
  if (total_bytes(exported) > most_proto_bytes)
    fail("the model is over 2 GB, too large for one message; save it to a file");
  const WholeFile file(std::move(exported));
  std::string bytes;
  bytes.reserve(file.size());
  for (const std::string_view part : file.parts()) bytes += part;
  return bytes;
}

SplitModel serialize_without_weights(const Model& model) {
  const Exported exported = export_model(model);
  SplitModel split;
  for (const auto& weight : exported.weights) {
    if (weight.scope == GraphId::main && is_numeric(weight.tensor.type())) {
      mark_external(weight, "weights", 0);
      split.weights.push_back({weight.proto->name(), weight.tensor});
      if (only_layers_read(model, weight.value)) split.of_layers.insert(weight.proto->name());
    } else {
      fill_tensor(weight.tensor, *weight.proto);
    }
  }
  split.proto = bytes_of(exported.proto);
  return split;
}

std::uint64_t saved_size(const Model& model, const SaveOptions& options) {
  Exported exported = export_to_save(model, options);
  if (options.external_data && !exported.weights.empty()) {
    std::uint64_t bytes = 0;
    for (const std::string_view part : lay_out_data(exported, options.data_file)) bytes += part.size();
    return bytes + exported.proto.ByteSizeLong();
  }
  if (const std::uint64_t bytes = total_bytes(exported); bytes > most_proto_bytes) return bytes;
  return WholeFile(std::move(exported)).size();
}

void stage_onnx(StagedFiles& files, const Model& model, const Path& path, const SaveOptions& options) {
  require_name_for(FileFormat::onnx, path);
  files.protect(model.source.files);
  Exported exported = export_to_save(model, options);
  if (exported.weights.empty() || (!options.external_data && total_bytes(exported) <= most_proto_bytes))
    return files.add(path, WholeFile(std::move(exported)).parts());
  if (Path(options.data_file).has_parent_path())
    fail("external data goes beside the model, so it cannot go to '{}'; give a plain file name", options.data_file);
  if (is_stream(path)) fail("'{}' is no file, so it cannot have external data; name a file", path.string());
  const Path real = destination(path);
  const Path data_path =
      options.data_file.empty() ? Path(real.string() + ".data") : real.parent_path() / options.data_file;
  check_outputs({path, data_path}, model.source.files);
  stage_link_to_data(files, path, data_path);
  // Two files cannot be replaced at once, so for a moment the new model has its weights under another name.
  if (std::error_code ignored; std::filesystem::exists(real, ignored) && std::filesystem::exists(data_path, ignored))
    stage_with_data(files, exported, path, interim_name(real), data_path);
  stage_with_data(files, exported, path, data_path, real);
}

}  // namespace bitwright
