#include "bitwright/plan/port_encodings.h"

#include <cmath>

#include "bitwright/core/error.h"
#include "bitwright/core/json.h"

namespace bitwright {

std::string serialize_ports(const PortEncodings& ports) {
  auto table = nlohmann::ordered_json::object();
  for (const auto& [name, encoding] : ports)
    table[name] = {
        {"type", to_string(encoding.type)}, {"scale", encoding.scales[0]}, {"zero_point", encoding.zero_point}};
  return table.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

PortEncodings parse_ports(std::string_view text) {
  try {
    PortEncodings ports;
    for (const auto& [name, entry] : nlohmann::json::parse(text).get<std::map<std::string, nlohmann::json>>()) {
      const ElemType type = parse_code_type(entry.at("type").get<std::string>());
      const Encoding& encoding =
          ports[name] = {type, codes_of(type), {entry.at("scale").get<float>()}, entry.at("zero_point")};
      if (!(std::isfinite(encoding.scales[0]) && encoding.scales[0] > 0)) fail("a scale is not above 0");
    }
    return ports;
  } catch (const std::exception& error) {
    fail("its metadata '{}' is damaged ({}); quantize the model again", ports_key, error.what());
  }
}

}  // namespace bitwright
