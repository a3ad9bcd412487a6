/// The table, in a model's metadata, of how its integer inputs and outputs are encoded.
#pragma once

#include <map>
#include <string>

#include "bitwright/plan/encoding.h"

namespace bitwright {

constexpr const char* ports_key = "bitwright.quantization";

/// Each key is the name of a port.
using PortEncodings = std::map<std::string, Encoding>;

/// Returns a JSON table of {type, scale, zero_point}.
std::string serialize_ports(const PortEncodings& ports);
/// Throws `Error` if the table is damaged.
PortEncodings parse_ports(std::string_view text);

}  // namespace bitwright
