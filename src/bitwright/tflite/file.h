/// The tables of a TFLite file, as plain data.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "bitwright/core/tensor.h"
#include "bitwright/plan/encoding.h"
#include "schema_generated.h"

namespace bitwright::tflite {

using schema::Op;
using File = schema::ModelT;

/// Throws `Error` unless the verifier passes the bytes, and every index in the first graph is in range.
File unpack(std::string_view bytes);
std::string pack(const File& file);

Op op_of(const schema::OperatorCodeT& code);
/// Returns "CONV_2D" and the like, or a custom operator's own name.
std::string name_of(const schema::OperatorCodeT& code);

/// These two throw `Error` for a type that the other side lacks.
ElemType elem_type(schema::Type type);
schema::Type file_type(ElemType type);

inline Shape shape_of(const schema::TensorT& tensor) { return {tensor.shape.begin(), tensor.shape.end()}; }
/// Returns nothing for a tensor that holds no codes. Throws `Error` for scales that make no sense.
std::optional<Encoding> encoding_of(const schema::TensorT& tensor);

/// Returns the elements of a constant, with the zeros that a sparse one leaves out.
Tensor dense_contents(const schema::TensorT& tensor, std::string_view stored);

/// Returns the zeros that SAME padding puts before and after one axis. `window` counts the gaps of a dilation.
inline std::pair<std::int64_t, std::int64_t> same_padding(std::int64_t extent, std::int64_t window,
                                                          std::int64_t stride) {
  const std::int64_t total = std::max<std::int64_t>((extent - 1) / stride * stride + window - extent, 0);
  return {total / 2, total - total / 2};
}

}  // namespace bitwright::tflite
