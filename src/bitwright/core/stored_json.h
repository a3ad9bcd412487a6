/// Reading the JSON files that Bitwright writes for itself.
#pragma once

#include <string_view>

#include "bitwright/core/error.h"
#include "bitwright/core/json.h"

namespace bitwright {

struct StoredFormat {
  /// As in "a statistics file". The file's "format" is this after "bitwright-".
  std::string_view kind;
  int version;
  /// How a user makes one.
  std::string_view maker;

  nlohmann::ordered_json header() const {
    return {{"format", fmt::format("bitwright-{}", kind)}, {"version", version}};
  }

  /// Gives `read` the document. Throws `Error` for another kind of file, a newer version, or anything `read` throws.
  template <class Json, class Read>
  auto parse(std::string_view text, const Read& read) const {
    const auto shallow = [&](int depth, Json::parse_event_t, const Json&) {
      constexpr int most_depth = 16;
      if (depth > most_depth) fail("this nests too deep to be a {} file; make one with {}", kind, maker);
      return true;
    };
    const Json json = Json::parse(text, shallow, false);
    if (!json.is_object() || json.value("format", Json()) != fmt::format("bitwright-{}", kind))
      fail("this is not a {} file, or it is cut short; make one with {}", kind, maker);
    if (const Json found = json.value("version", Json()); !found.is_number_integer() || found < 1 || found > version)
      fail("its version is {}, and this Bitwright reads version {}; upgrade Bitwright", found.dump(), version);
    try {
      return read(json);
    } catch (const std::exception& error) {
      fail("the file is damaged ({}); make it again with {}", error.what(), maker);
    }
  }
};

}  // namespace bitwright
