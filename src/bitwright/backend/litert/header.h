/// A TFLite file as a header for firmware.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace bitwright::litert {

/// Its names start with `stem`. Without a measured arena, it gives a generous estimate, and says so.
std::string header_text(std::string_view file, const std::string& stem, std::optional<std::uint64_t> arena_bytes);

}  // namespace bitwright::litert
