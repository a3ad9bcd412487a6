/// Element types, numbered as in ONNX.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace bitwright {

/// Any other ONNX number is a valid value too: tensors of such types are carried, never read.
enum class ElemType : std::int32_t {
  undefined = 0,
  float32 = 1,
  uint8 = 2,
  int8 = 3,
  uint16 = 4,
  int16 = 5,
  int32 = 6,
  int64 = 7,
  string = 8,
  boolean = 9,
  float16 = 10,
  float64 = 11,
  uint32 = 12,
  uint64 = 13,
  bfloat16 = 16,
  /// This is E4M3, without infinities.
  float8 = 17,
  uint4 = 21,
  int4 = 22,
};

std::string to_string(ElemType type);
std::optional<ElemType> find_elem_type(std::string_view name);

/// Bits per element; 0 for strings and for types newer than this library.
int bit_width(ElemType type);

/// float16, bfloat16, float32 or float64.
bool is_float(ElemType type);

/// A float, a whole-byte integer or a boolean: what `convert` takes and gives.
bool is_numeric(ElemType type);

}  // namespace bitwright
