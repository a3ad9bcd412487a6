/// The JSON library. Include this rather than its own header, so that integers are read in one way everywhere.
#pragma once

#include <nlohmann/json.hpp>

#include <cmath>
#include <concepts>
#include <cstdint>
#include <utility>

#include "bitwright/core/error.h"

/// The library's own cuts or wraps a number that does not fit.
template <std::integral T>
  requires(!std::same_as<T, bool> && !std::same_as<T, char>)
struct nlohmann::adl_serializer<T> {
  template <class Json>
  static void to_json(Json& json, T value) {
    nlohmann::to_json(json, value);
  }

  template <class Json>
  static void from_json(const Json& json, T& value) {
    const auto take = [&](auto number) {
      value = static_cast<T>(number);
      return std::in_range<T>(number);
    };
    if (json.is_number_unsigned()) {
      if (take(json.template get_ref<const std::uint64_t&>())) return;
    } else if (json.is_number_integer()) {
      if (take(json.template get_ref<const std::int64_t&>())) return;
    } else {
      const auto real = json.template get<double>();
      if (real == std::floor(real) && std::abs(real) <= 0x1p53 && take(static_cast<std::int64_t>(real))) return;
    }
    bitwright::fail("{} is not a whole number in the range of its field", json.dump());
  }
};
