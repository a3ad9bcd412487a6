#include "bitwright/tflite/file.h"

#include <algorithm>
#include <cmath>

#include "bitwright/core/error.h"

namespace bitwright::tflite {
namespace {

constexpr std::size_t most_axes = 8;

constexpr auto element_types = std::to_array<std::pair<schema::Type, ElemType>>({
    {schema::Type::FLOAT32, ElemType::float32},
    {schema::Type::FLOAT16, ElemType::float16},
    {schema::Type::INT64, ElemType::int64},
    {schema::Type::INT32, ElemType::int32},
    {schema::Type::INT16, ElemType::int16},
    {schema::Type::INT8, ElemType::int8},
    {schema::Type::UINT8, ElemType::uint8},
    {schema::Type::BOOL, ElemType::boolean},
});

/// Counts the elements of all lists. Tables may share a list, so a small file could unpack to a huge one.
class ListCounter {
 public:
  std::uint64_t count = 0;

  void add(const schema::Model& model) {
    add_all(model.operator_codes(), model.subgraphs(), model.buffers(), model.metadata(), model.signature_defs());
  }

 private:
  void add(const schema::OperatorCode& code) { add_all(code.custom_code()); }
  void add(const schema::SubGraph& graph) {
    add_all(graph.tensors(), graph.inputs(), graph.outputs(), graph.operators(), graph.name());
  }
  void add(const schema::Tensor& tensor) {
    add_all(tensor.shape(), tensor.name(), tensor.shape_signature());
    if (const auto* own = tensor.quantization()) add_all(own->scale(), own->zero_point());
    if (const auto* own = tensor.sparsity()) add_all(own->traversal_order(), own->block_map(), own->dim_metadata());
  }
  void add(const schema::DimensionMetadata& axis) {
    const auto values = [](const auto* list) { return list ? list->values() : nullptr; };
    add_all(values(axis.array_segments_as_Int32Vector()), values(axis.array_segments_as_Uint16Vector()),
            values(axis.array_segments_as_Uint8Vector()), values(axis.array_indices_as_Int32Vector()),
            values(axis.array_indices_as_Uint16Vector()), values(axis.array_indices_as_Uint8Vector()));
  }
  void add(const schema::Operator& op) { add_all(op.inputs(), op.outputs(), op.intermediates()); }
  void add(const schema::Buffer& buffer) { add_all(buffer.data()); }
  void add(const schema::Metadata& entry) { add_all(entry.name()); }
  void add(const schema::TensorMap& port) { add_all(port.name()); }
  void add(const schema::SignatureDef& own) { add_all(own.inputs(), own.outputs(), own.signature_key()); }

  void add_list(const auto* list) {
    if (!list) return;
    count += list->size();
    if constexpr (std::is_pointer_v<decltype(list->Get(0))>) {
      for (const auto* table : *list) add(*table);
    }
  }
  void add_all(const auto*... lists) { (add_list(lists), ...); }
};

void require_sound(bool holds, std::string_view what) {
  if (!holds) fail("this TFLite file is damaged, as {}; download or convert it again", what);
}

void check_graph(const File& file) {
  require_sound(!file.subgraphs.empty() && !file.subgraphs[0]->outputs.empty(), "it has no outputs");
  const schema::SubGraphT& graph = *file.subgraphs[0];
  const auto check_indices = [&](const std::vector<int>& indices, int least) {
    const auto is_known = [&](int index) { return index >= least && index < std::ssize(graph.tensors); };
    require_sound(std::ranges::all_of(indices, is_known), "it refers to a tensor that it lacks");
  };
  check_indices(graph.inputs, 0);
  check_indices(graph.outputs, 0);
  for (const auto& op : graph.operators) {
    require_sound(op->opcode_index < file.operator_codes.size() && !op->outputs.empty(),
                  "an operator has no type or no output");
    check_indices(op->inputs, -1);
    check_indices(op->outputs, 0);
    check_indices(op->intermediates, 0);
  }
  for (const auto& tensor : graph.tensors) {
    require_sound(tensor->buffer == 0 || tensor->buffer < file.buffers.size(), "a tensor's buffer is missing");
    if (tensor->shape.size() > most_axes) fail("'{}' has over {} axes; convert it with fewer", tensor->name, most_axes);
    std::ignore = within(fmt::format("'{}'", tensor->name), [&] { return element_count(shape_of(*tensor)); });
  }
  for (const auto& entry : file.metadata) require_sound(entry->buffer < file.buffers.size(), "metadata is missing");
}

Ints sparse_indices(const schema::SparseIndexVectorUnion& list) {
  const auto widened = [](const auto* own) { return Ints(own->values.begin(), own->values.end()); };
  if (const auto* own = list.AsInt32Vector()) return widened(own);
  if (const auto* own = list.AsUint16Vector()) return widened(own);
  if (const auto* own = list.AsUint8Vector()) return widened(own);
  return {};
}

/// Returns the extent and the stride of each axis, and then of each axis within a block.
std::vector<std::pair<std::int64_t, std::int64_t>> sparse_axes(const Shape& shape,
                                                               const schema::SparsityParametersT& sparsity) {
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    axes.emplace_back(shape[axis], element_count(std::span(shape).subspan(axis + 1)));
  const std::vector<int>& order = sparsity.traversal_order;
  const auto count = static_cast<int>(shape.size() + sparsity.block_map.size());
  require_sound(std::ssize(sparsity.dim_metadata) == count && std::cmp_less_equal(count, 2 * most_axes) &&
                    std::ranges::is_permutation(order, std::views::iota(0, count)),
                "a sparse tensor's axes are in no order");
  for (const int axis : sparsity.block_map) {
    const int block = sparsity.dim_metadata[std::ranges::find(order, std::ssize(axes)) - order.begin()]->dense_size;
    require_sound(axis >= 0 && axis < std::ssize(shape) && block > 0 && axes[axis].first % block == 0,
                  "a sparse tensor has no such block");
    const auto [extent, stride] = axes[axis];
    axes.emplace_back(block, stride);
    axes[axis] = {extent / block, stride * block};
  }
  return axes;
}

/// Returns where each stored element of a sparse tensor lies in the dense one.
Ints sparse_positions(const Shape& shape, const schema::SparsityParametersT& sparsity) {
  const auto axes = sparse_axes(shape, sparsity);
  Ints positions{0};
  for (std::size_t level = 0; level < axes.size(); ++level) {
    const auto [extent, stride] = axes[sparsity.traversal_order[level]];
    const schema::DimensionMetadataT& own = *sparsity.dim_metadata[level];
    const Ints segments = sparse_indices(own.array_segments);
    const Ints indices = sparse_indices(own.array_indices);
    const Ints outer = std::exchange(positions, {});
    const bool is_dense = own.format == 0;
    require_sound(is_dense || (segments.size() == outer.size() + 1 && std::ranges::is_sorted(segments) &&
                               segments[0] == 0 && segments.back() == std::ssize(indices) &&
                               std::ranges::all_of(indices, [&](auto index) { return index >= 0 && index < extent; })),
                  "a sparse tensor's indices are out of range");
    for (std::size_t i = 0; i < outer.size(); ++i) {
      const std::int64_t count = is_dense ? extent : segments[i + 1] - segments[i];
      require_sound(count <= extent, "a sparse tensor repeats an index");
      for (std::int64_t j = 0; j < count; ++j)
        positions.push_back(outer[i] + stride * (is_dense ? j : indices[segments[i] + j]));
    }
  }
  return positions;
}

}  // namespace

File unpack(std::string_view bytes) {
  constexpr std::uint64_t most_sharing = 4;
  if (bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) fail("a TFLite file may take up to 2 GB; convert a smaller model");
  // A copy is aligned, and cannot change after it is verified.
  const std::vector<std::uint8_t> copy(bytes.begin(), bytes.end());
  flatbuffers::Verifier verifier(copy.data(), copy.size());
  require_sound(schema::VerifyModelBuffer(verifier), "it is cut short or its tables do not verify");
  ListCounter counter;
  counter.add(*schema::GetModel(copy.data()));
  require_sound(counter.count <= most_sharing * bytes.size(), "its tables hold far more than its size");
  File file;
  schema::GetModel(copy.data())->UnPackTo(&file);
  // Newer converters may put the weights after the tables.
  for (const auto& buffer : file.buffers) {
    if (buffer->offset <= 1) continue;
    require_sound(buffer->offset <= bytes.size() && buffer->size <= bytes.size() - buffer->offset &&
                      (counter.count += buffer->size) <= most_sharing * bytes.size(),
                  "its weights lie past its end");
    const std::string_view stored = bytes.substr(buffer->offset, buffer->size);
    buffer->data.assign(stored.begin(), stored.end());
  }
  check_graph(file);
  return file;
}

std::string pack(const File& file) {
  constexpr std::uint64_t room_for_tables = 1 << 26;
  std::uint64_t bytes = room_for_tables;
  for (const auto& buffer : file.buffers) bytes += buffer->data.size();
  if (bytes >= FLATBUFFERS_MAX_BUFFER_SIZE) fail("a TFLite file may take up to 2 GB; choose a smaller precision");
  flatbuffers::FlatBufferBuilder builder;
  schema::FinishModelBuffer(builder, schema::Model::Pack(builder, &file));
  return {builder.GetBufferPointer(), builder.GetBufferPointer() + builder.GetSize()};
}

Op op_of(const schema::OperatorCodeT& code) {
  return std::max(code.builtin_code, static_cast<Op>(code.deprecated_builtin_code));
}

std::string name_of(const schema::OperatorCodeT& code) {
  const std::string name = op_of(code) == Op::CUSTOM ? code.custom_code : schema::EnumNameOp(op_of(code));
  return name.empty() ? fmt::format("number {}", fmt::underlying(op_of(code))) : name;
}

ElemType elem_type(schema::Type type) {
  const auto* found = std::ranges::find(element_types, type, [](const auto& pair) { return pair.first; });
  if (found == element_types.end())
    fail("Bitwright reads no tensor of the type '{}'; convert the float model", schema::EnumNameType(type));
  return found->second;
}

schema::Type file_type(ElemType type) {
  const auto* found = std::ranges::find(element_types, type, [](const auto& pair) { return pair.second; });
  if (found == element_types.end())
    fail("Bitwright writes no {} to a TFLite file; export the model with another type", to_string(type));
  return found->first;
}

std::optional<Encoding> encoding_of(const schema::TensorT& tensor) {
  const ElemType type = elem_type(tensor.type);
  if (!tensor.quantization || is_float(type) || type == ElemType::boolean) return std::nullopt;
  const schema::QuantizationParametersT& own = *tensor.quantization;
  if (own.details_type != 0)
    fail("'{}' is quantized in blocks or in its own way; convert the float model", tensor.name);
  if (own.scale.empty() || own.scale == std::vector<float>{0}) return std::nullopt;
  Encoding encoding{type, codes_of(bit_width(type) > 32 ? ElemType::int32 : type), own.scale};
  // Some files give a bias the axis of its weights.
  const int axis = tensor.shape.size() == 1 ? 0 : own.quantized_dimension;
  if (own.scale.size() > 1) encoding.axis = axis;
  const auto is_scale = [](float scale) { return std::isfinite(scale) && scale > 0; };
  const auto is_code = [&](std::int64_t zero) { return zero >= encoding.codes.min && zero <= encoding.codes.max; };
  require_sound(std::ranges::all_of(own.scale, is_scale) && std::ranges::all_of(own.zero_point, is_code) &&
                    (own.zero_point.size() <= 1 || own.zero_point.size() == own.scale.size()) &&
                    (!encoding.axis ||
                     (axis >= 0 && axis < std::ssize(tensor.shape) && tensor.shape[axis] == std::ssize(own.scale))),
                fmt::format("the scales or zero points of '{}' do not fit it", tensor.name));
  if (!own.zero_point.empty()) encoding.zero_point = static_cast<std::int32_t>(own.zero_point[0]);
  if (std::ranges::count(own.zero_point, encoding.zero_point) < std::ssize(own.zero_point))
    encoding.zero_points.assign(own.zero_point.begin(), own.zero_point.end());
  return encoding;
}

Tensor dense_contents(const schema::TensorT& tensor, std::string_view stored) {
  const ElemType type = elem_type(tensor.type);
  const Shape shape = shape_of(tensor);
  const auto is_whole = [&](std::size_t bytes) {
    require_sound(stored.size() >= bytes, fmt::format("'{}' has too few elements for its shape", tensor.name));
  };
  if (!tensor.sparsity) {
    is_whole(byte_count(type, shape));
    return {type, shape, Bytes::adopt(std::string(stored.substr(0, byte_count(type, shape))))};
  }
  require_sound(element_count(shape) > 0, "a sparse tensor is empty");
  const std::size_t width = byte_count(type, {});
  const Ints positions = sparse_positions(shape, *tensor.sparsity);
  is_whole(positions.size() * width);
  std::string dense(byte_count(type, shape), '\0');
  for (std::size_t i = 0; i < positions.size(); ++i) stored.copy(&dense[positions[i] * width], width, i * width);
  return {type, shape, Bytes::adopt(std::move(dense))};
}

}  // namespace bitwright::tflite
