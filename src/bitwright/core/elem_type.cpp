#include "bitwright/core/elem_type.h"

#include <array>

namespace bitwright {
namespace {

struct TypeFacts {
  std::string_view name;
  int bits;
};

constexpr auto type_facts = std::to_array<TypeFacts>({
    {"undefined", 0},      {"float32", 32},  {"uint8", 8},        {"int8", 8},           {"uint16", 16},
    {"int16", 16},         {"int32", 32},    {"int64", 64},       {"string", 0},         {"bool", 8},
    {"float16", 16},       {"float64", 64},  {"uint32", 32},      {"uint64", 64},        {"complex64", 64},
    {"complex128", 128},   {"bfloat16", 16}, {"float8e4m3fn", 8}, {"float8e4m3fnuz", 8}, {"float8e5m2", 8},
    {"float8e5m2fnuz", 8}, {"uint4", 4},     {"int4", 4},         {"float4e2m1", 4},     {"float8e8m0", 8},
    {"uint2", 2},          {"int2", 2},
});

const TypeFacts* facts_of(ElemType type) {
  const auto index = static_cast<std::size_t>(type);
  return index < type_facts.size() ? &type_facts[index] : nullptr;
}

}  // namespace

std::string to_string(ElemType type) {
  const TypeFacts* facts = facts_of(type);
  return facts ? std::string(facts->name) : "type " + std::to_string(static_cast<int>(type));
}

std::optional<ElemType> find_elem_type(std::string_view name) {
  for (std::size_t index = 1; index < type_facts.size(); ++index) {
    if (type_facts[index].name == name) return static_cast<ElemType>(index);
  }
  return std::nullopt;
}

int bit_width(ElemType type) {
  const TypeFacts* facts = facts_of(type);
  return facts ? facts->bits : 0;
}

bool is_float(ElemType type) {
  using enum ElemType;
  return type == float32 || type == float16 || type == float64 || type == bfloat16;
}

bool is_numeric(ElemType type) {
  using enum ElemType;
  return (type >= float32 && type <= uint64 && type != string) || type == bfloat16;
}

}  // namespace bitwright
