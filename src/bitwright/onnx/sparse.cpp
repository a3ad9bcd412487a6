#include "bitwright/onnx/sparse.h"

#include "bitwright/core/convert.h"
#include "bitwright/core/error.h"
#include "bitwright/onnx/proto.h"

namespace bitwright {

std::optional<SparseConstant> SparseConstant::of(const Node& node) {
  const auto* stored = node.is("Constant") ? node.find<OpaqueAttribute>("sparse_value") : nullptr;
  onnx::AttributeProto attribute;
  if (!stored || !attribute.ParseFromString(stored->bytes) || !attribute.sparse_tensor().has_indices())
    return std::nullopt;
  onnx::SparseTensorProto& proto = *attribute.mutable_sparse_tensor();
  SparseConstant sparse;
  sparse.shape_.assign(proto.dims().begin(), proto.dims().end());
  sparse.values_ = TensorReader().take(*proto.mutable_values());
  sparse.indices_ = TensorReader().take(*proto.mutable_indices());
  return sparse;
}

Tensor SparseConstant::dense() const {
  const Shape extents = indices_.rank() == 1 ? Shape{element_count(shape_)} : shape_;
  const Ints indices = to_vector<std::int64_t>(indices_);
  if (std::ssize(indices) != values_.size() * std::ssize(extents))
    fail("it has {} values and {} indices; export the model again", values_.size(), indices.size());
  const std::size_t width = bit_width(type()) / 8;
  const std::string_view values = values_.bytes();
  std::string bytes(byte_count(type(), shape_), '\0');
  auto index = indices.begin();
  for (std::size_t offset = 0; offset < values.size(); offset += width) {
    std::size_t position = 0;
    for (const std::int64_t extent : extents) {
      if (*index < 0 || *index >= extent) fail("its index {} is outside its shape; export the model again", *index);
      position = position * extent + *index++;
    }
    values.copy(&bytes[position * width], width, offset);
  }
  return {type(), shape_, Bytes::adopt(std::move(bytes))};
}

}  // namespace bitwright
