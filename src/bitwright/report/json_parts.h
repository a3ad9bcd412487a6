/// What all results in JSON share. Private to this folder.
#pragma once

#include "bitwright/core/json.h"
#include "bitwright/report/results.h"

namespace bitwright::json_parts {

using Json = nlohmann::ordered_json;

constexpr int result_version = 1;

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

inline Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

template <class T>
Json text_or_null(const std::optional<T>& value) {
  return value ? Json(to_string(*value)) : Json();
}

/// JSON has no infinity.
inline Json decibels(std::optional<double> sqnr_db) { return sqnr_db ? Json(finite_db(*sqnr_db)) : Json(); }

template <class Items, class Describe>
Json list_of(const Items& items, const Describe& describe) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(describe(item));
  return list;
}

inline std::string document(const Json& fields) {
  Json json{{"version", result_version}};
  json.update(fields);
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

Json verdict_json(const Verdict& verdict);
Json trial_json(const Trial& trial);
Json group_json(const QuantizerGroup& group);
Json diagnosis_json(const Diagnosis& diagnosis);
Json quantize_json(const QuantizeResult& result);

}  // namespace bitwright::json_parts
