/// Identities of a model's parts, and the attributes of its nodes.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "bitwright/core/tensor.h"

namespace bitwright {

/// Ids are never reused, and a copy of a model keeps them.
enum class NodeId : std::int32_t { none = -1 };
enum class ValueId : std::int32_t { none = -1 };
enum class GraphId : std::int32_t { main = 0 };
enum class OriginId : std::int32_t {};

/// A serialized AttributeProto of a kind that nothing here reads.
struct OpaqueAttribute {
  std::string bytes;
  bool operator==(const OpaqueAttribute&) const = default;
};

using Attribute = std::variant<std::int64_t, float, std::string, Ints, std::vector<float>, std::vector<std::string>,
                               Tensor, GraphId, OpaqueAttribute>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

}  // namespace bitwright
