#include "bitwright/observe/shard_files.h"

#include "bitwright/core/error.h"
#include "bitwright/graph/fingerprint.h"

namespace bitwright {
namespace {

/// A table of labels does not count, as calibration reads none.
std::uint64_t stamp_of(const Dataset& data) {
  std::uint64_t stamp = data.size();
  for (const Path& file : data.files()) {
    if (file == data.origin()->options.images.labels) continue;
    const FileStamp own = FileStamp::of(file);
    stamp = hash_of(fmt::format("{} {} {}", file.filename().string(), own.size, own.modified_ns), stamp);
  }
  return stamp;
}

template <class T>
void carry(nlohmann::json& field, T& value, bool reads) {
  reads ? void(field.get_to(value)) : void(field = value);
}

template <class T>
void carry(nlohmann::json& field, std::optional<T>& value, bool reads);

void carry(nlohmann::json& field, ImageSize& size, bool reads) {
  carry(field["width"], size.width, reads);
  carry(field["height"], size.height, reads);
}

template <class T>
void carry(nlohmann::json& field, std::optional<T>& value, bool reads) {
  if (reads && !field.is_null()) value.emplace();
  if (value) carry(field, *value, reads);
}

/// It lists the fields once, for reading and for writing.
void carry(nlohmann::json& fields, DataOptions& options, bool reads) {
  ImageOptions& images = options.images;
  std::size_t position = 0;
  const auto each = [&](auto&... values) { (carry(fields[position++], values, reads), ...); };
  each(options.batch_size, options.sample_rate, images.resize, images.crop, images.mean, images.std, images.pixel_range,
       images.channel_order, images.layout);
}

}  // namespace

nlohmann::json describe_files(const Dataset& data) {
  DatasetOrigin origin = *data.origin();
  nlohmann::json described{{"path", origin.path.string()}, {"stamp", stamp_of(data)}};
  carry(described["options"], origin.options, false);
  for (const Port& input : origin.inputs) {
    nlohmann::json& port =
        described["inputs"].emplace_back(nlohmann::json{{"name", input.name}, {"type", input.type.elem}});
    if (input.type.dims)
      port["dims"] = transformed(*input.type.dims, [](const Dim& dim) { return std::pair{dim.size, dim.symbol}; });
  }
  return described;
}

std::unique_ptr<Dataset> open_same_files(const nlohmann::json& described) {
  DataOptions options;
  nlohmann::json fields = described.at("options");
  carry(fields, options, true);
  Model model;
  for (const nlohmann::json& port : described.value("inputs", nlohmann::json::array())) {
    ValueType type{port.at("type")};
    if (port.contains("dims"))
      type.dims = transformed(port["dims"], [](const nlohmann::json& dim) { return Dim{dim[0], dim[1]}; });
    model.add_input(GraphId::main, {port.at("name"), model.add_value(GraphId::main, port.at("name"), type), type});
  }
  model.add_output(GraphId::main, {"unknown", model.add_value(GraphId::main, "unknown")});
  try {
    auto data = open_dataset(described.at("path").get<std::string>(), model, options);
    return stamp_of(*data) == described.at("stamp") ? std::move(data) : nullptr;
  } catch (const Error&) {
    return nullptr;
  }
}

}  // namespace bitwright
