/// Conversion between numeric element types.
#pragma once

#include <optional>
#include <vector>

#include "bitwright/core/tensor.h"

namespace bitwright {

/// Floats are rounded to the nearest. Throws `Error` for a value that `type` cannot hold: a fraction for an integer
/// type, or a finite number beyond the type's range.
Tensor convert(const Tensor& tensor, ElemType type);

/// Like `convert`, but gives nothing where that throws.
std::optional<Tensor> try_convert(const Tensor& tensor, ElemType type);

/// The elements as a vector of `T`.
template <class T>
std::vector<T> to_vector(const Tensor& tensor) {
  const Tensor converted = convert(tensor, elem_type_of<T>());
  return {converted.values<T>().begin(), converted.values<T>().end()};
}

/// Packs the low 2, 4 or 8 bits of each byte-sized code, with the first code lowest in its byte.
Bytes packed_codes(std::string_view codes, int bits);

/// Between int8, with values from -8 to 7, and int4.
Tensor to_int4(const Tensor& tensor);
Tensor from_int4(const Tensor& tensor);

bool has_nan(const Tensor& tensor);
bool all_finite(const Tensor& tensor);

}  // namespace bitwright
