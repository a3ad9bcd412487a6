#include <algorithm>
#include <charconv>

#include "bitwright/core/error.h"
#include "bitwright/core/spill.h"
#include "bitwright/onnx/proto.h"

namespace bitwright {
namespace {

namespace fs = std::filesystem;

/// The low `width` bytes of each number.
template <class Numbers>
Bytes packed(const Numbers& numbers, std::size_t width) {
  std::string bytes;
  width = std::min(width, sizeof(numbers[0]));
  bytes.reserve(numbers.size() * width);
  for (const auto& number : numbers) bytes.append(reinterpret_cast<const char*>(&number), width);
  return Bytes::adopt(std::move(bytes));
}

Bytes typed_field_bytes(const onnx::TensorProto& proto, ElemType type) {
  const std::size_t width = std::max(bit_width(type) / 8, 1);
  if (proto.float_data_size() > 0) return packed(proto.float_data(), width);
  if (proto.double_data_size() > 0) return packed(proto.double_data(), width);
  if (proto.int64_data_size() > 0) return packed(proto.int64_data(), width);
  if (proto.uint64_data_size() > 0) return packed(proto.uint64_data(), width);
  return packed(proto.int32_data(), width);
}

std::size_t parse_size(const onnx::StringStringEntryProto& entry) {
  std::size_t size = 0;
  const char* end = entry.value().data() + entry.value().size();
  if (std::from_chars(entry.value().data(), end, size) != std::from_chars_result{end, {}}) {
    fail("its external {} '{}' is not a number; export the model again", entry.key(), entry.value());
  }
  return size;
}

bool is_inside(const Path& file, const Path& folder) {
  const Path relative = file.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

/// A model may be a link. Its weights are then in the folder that it points to, or are links into that folder.
Path locate(const Path& model_file, const Path& location) {
  const Path folder = fs::absolute(model_file).parent_path();
  std::error_code error;
  const Path real_folder = fs::weakly_canonical(model_file, error).parent_path();
  const Path real =
      fs::weakly_canonical((fs::exists(folder / location, error) ? folder : real_folder) / location, error);
  if (error || !(is_inside(real, fs::weakly_canonical(folder, error)) || is_inside(real, real_folder))) {
    fail("its weights file '{}' is outside the model's folder; move it there and export again", location.string());
  }
  if (!fs::exists(real, error)) {
    fail("its weights file '{}' is missing; copy it into '{}', beside the model", location.string(), folder.string());
  }
  return real;
}

}  // namespace

Bytes TensorReader::external_bytes(const onnx::TensorProto& proto, std::size_t needed) {
  if (!model_file_) fail("its weights are in another file; load the model by its path");
  std::string location;
  std::size_t offset = 0;
  std::size_t length = needed;
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = parse_size(entry);
    if (entry.key() == "length") length = parse_size(entry);
  }
  const Path path = locate(*model_file_, location);
  if (!external_files_.contains(path)) external_files_[path] = map_file(path);
  const Bytes& file = external_files_[path];
  if (offset > file.view.size() || length > file.view.size() - offset) {
    fail("its weights file '{}' is cut short, with {} bytes where {} from offset {} are needed; copy it again",
         location, file.view.size(), length, offset);
  }
  return {file.owner, file.view.substr(offset, length)};
}

Tensor TensorReader::take(onnx::TensorProto& proto) {
  return within(fmt::format("tensor '{}'", proto.name()), [&]() -> Tensor {
    const auto type = static_cast<ElemType>(proto.data_type());
    const Shape shape(proto.dims().begin(), proto.dims().end());
    if (type <= ElemType::undefined) fail("it has no element type; export the model again");
    if (type == ElemType::string) return {shape, std::vector(proto.string_data().begin(), proto.string_data().end())};
    if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
      return {type, shape, external_bytes(proto, byte_count(type, shape))};
    }
    Tensor tensor{
        type, shape,
        proto.has_raw_data() ? Bytes::adopt(std::move(*proto.mutable_raw_data())) : typed_field_bytes(proto, type)};
    return spills_ ? spilled_if_large(std::move(tensor)) : tensor;
  });
}

void describe_tensor(const Tensor& tensor, onnx::TensorProto& proto) {
  proto.set_data_type(static_cast<std::int32_t>(tensor.type()));
  proto.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
}

void fill_tensor(const Tensor& tensor, onnx::TensorProto& proto) {
  describe_tensor(tensor, proto);
  for (const std::string& text : tensor.strings()) proto.add_string_data(text);
  if (tensor.type() != ElemType::string) proto.mutable_raw_data()->assign(tensor.bytes());
}

ValueType read_type(const onnx::TypeProto& proto) {
  ValueType type{static_cast<ElemType>(proto.tensor_type().elem_type())};
  if (!proto.tensor_type().has_shape()) return type;
  std::vector<Dim> dims;
  for (const auto& dim : proto.tensor_type().shape().dim()) {
    dims.push_back({dim.has_dim_value() ? dim.dim_value() : -1, dim.dim_param()});
  }
  type.dims = std::move(dims);
  return type;
}

void write_type(const ValueType& type, onnx::TypeProto& proto) {
  auto& tensor_type = *proto.mutable_tensor_type();
  tensor_type.set_elem_type(static_cast<std::int32_t>(type.elem));
  if (!type.dims) return;
  auto& shape = *tensor_type.mutable_shape();
  for (const Dim& dim : *type.dims) {
    auto& written = *shape.add_dim();
    if (dim.fixed()) written.set_dim_value(dim.size);
    if (!dim.symbol.empty()) written.set_dim_param(dim.symbol);
  }
}

}  // namespace bitwright
