#include "bitwright/plan/target.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "bitwright/core/embedded.h"
#include "bitwright/core/files.h"
#include "bitwright/core/text.h"
#include "bitwright/plan/yaml.h"

namespace bitwright {
namespace {

using Json = nlohmann::ordered_json;

constexpr int target_version = 1;

std::vector<Precision> read_precisions(const Field& list) {
  std::vector<Precision> precisions;
  for (const Field& item : list.items()) {
    const Precision precision = item.word(parse_precision);
    if (precision == Precision::w8a16 || precision == Precision::w4a8 || precision == Precision::w4) {
      item.refuse("this Bitwright cannot write that precision; remove it");
    }
    precisions.push_back(precision);
  }
  return precisions;
}

auto flag_into(bool& flag) {
  return [&flag](const Field& field) { flag = field.boolean(); };
}

Field::Readers scheme_readers(Scheme& scheme) {
  return {{"type", [&](const Field& field) { scheme.type = field.word(parse_code_type); }},
          {"symmetric", flag_into(scheme.symmetric)},
          {"least_range", [&](const Field& field) {
             scheme.least_range = static_cast<float>(field.number());
             if (!(std::isfinite(scheme.least_range) && scheme.least_range >= 0)) field.refuse("give 0 or more");
           }}};
}

void read_weights(const Field& table, Target& target) {
  Field::Readers readers = scheme_readers(target.weights);
  readers.insert({{"per_channel", flag_into(target.per_channel)},
                  {"reduce_range", flag_into(target.weights.reduce_range)},
                  {"stay_float", flag_into(target.notation.float_weights)},
                  {"pair_sum_limit", [&](const Field& field) {
                     if (field.is_null()) return;
                     target.pair_sum_limit = field.integer();
                     if (target.pair_sum_limit < 2) field.refuse("give 2 or more, or null for no limit");
                   }}});
  table.read(readers);
  if (bit_width(target.weights.type) != 8) table.refuse("give weights the type int8 or uint8");
}

Json scheme_json(const Scheme& scheme) {
  return {{"type", to_string(scheme.type)}, {"symmetric", scheme.symmetric}, {"least_range", scheme.least_range}};
}

Json names_json(const auto& precisions) {
  Json names = Json::array();
  for (const Precision precision : precisions) names.push_back(to_string(precision));
  return names;
}

OperatorSupport read_operator(const Field& table) {
  OperatorSupport support;
  table.read({{"precisions",
               [&](const Field& list) {
                 for (const Precision precision : read_precisions(list)) support.precisions.insert(precision);
               }},
              {"float_output", flag_into(support.float_output)},
              {"same_scale", flag_into(support.same_scale)},
              {"anywhere", flag_into(support.anywhere)},
              {"absorbs", [&](const Field& list) {
                 for (const Field& item : list.items()) support.absorbs.insert(item.text());
               }}});
  if (support.precisions.empty()) table.refuse("list its precisions, as in {precisions: [w8a8]}");
  return support;
}

}  // namespace

const OperatorSupport* Target::kernel(const std::string& op, Precision precision) const {
  const auto found = operators.find(op);
  return found != operators.end() && found->second.precisions.contains(precision) ? &found->second : nullptr;
}

void Target::require(Precision precision) const {
  if (precision == Precision::float32 || std::ranges::find(precisions, precision) != precisions.end()) return;
  std::vector<std::string> offered;
  for (const Precision each : precisions) offered.push_back(to_string(each));
  fail("the target '{}' does not offer the precision {}; use one of {}", name, to_string(precision),
       quoted_list(offered));
}

Target parse_target(std::string_view text) {
  Target target;
  const Field top = Field::parse(text, target_version);
  top.read({
      {"name", [&](const Field& field) { target.name = field.text(); }},
      {"description", [&](const Field& field) { target.description = field.text(); }},
      {"precisions", [&](const Field& list) { target.precisions = read_precisions(list); }},
      {"activations", [&](const Field& table) { table.read(scheme_readers(target.activations)); }},
      {"weights", [&](const Field& table) { read_weights(table, target); }},
      {"guard_float_layers", flag_into(target.guard_float_layers)},
      {"guard_matmul_bias", flag_into(target.guard_matmul_bias)},
      {"float_bias", flag_into(target.float_bias)},
      {"subgraphs", flag_into(target.subgraphs)},
      {"format", [&](const Field& field) { target.notation.format = field.word(parse_format); }},
      {"contrib_qdq", flag_into(target.notation.contrib_qdq)},
      {"dedicated_pairs", flag_into(target.notation.dedicated_pairs)},
      {"operators",
       [&](const Field& table) {
         for (const auto& [op, entry] : table.entries()) target.operators[op] = read_operator(entry);
       }},
  });
  if (target.name.empty() || target.precisions.empty())
    top.refuse("a target needs a 'name' and a list of 'precisions'");
  return target;
}

std::string serialize(const Target& target) {
  Json json{{"version", target_version},
            {"name", target.name},
            {"description", target.description},
            {"precisions", names_json(target.precisions)},
            {"activations", scheme_json(target.activations)},
            {"weights", scheme_json(target.weights)},
            {"guard_float_layers", target.guard_float_layers},
            {"guard_matmul_bias", target.guard_matmul_bias},
            {"float_bias", target.float_bias},
            {"subgraphs", target.subgraphs},
            {"format", to_string(target.notation.format)},
            {"contrib_qdq", target.notation.contrib_qdq},
            {"dedicated_pairs", target.notation.dedicated_pairs},
            {"operators", Json::object()}};
  json["weights"].update({{"per_channel", target.per_channel},
                          {"reduce_range", target.weights.reduce_range},
                          {"stay_float", target.notation.float_weights},
                          {"pair_sum_limit", target.pair_sum_limit ? Json(*target.pair_sum_limit) : Json()}});
  for (const auto& [op, support] : target.operators) {
    json["operators"][op] = {{"precisions", names_json(support.precisions)},
                             {"float_output", support.float_output},
                             {"same_scale", support.same_scale},
                             {"anywhere", support.anywhere},
                             {"absorbs", support.absorbs}};
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

Target load_target(std::string_view name_or_path) {
  std::vector<std::string> names;
  for (const auto& [file, text] : builtin_target_files()) {
    if (names.emplace_back(Path(file).stem().string()) == name_or_path) return parse_target(text);
  }
  if (std::error_code ignored; !std::filesystem::exists(name_or_path, ignored)) {
    fail("the target '{}' is neither built in nor a file; use one of {}, or check the path", name_or_path,
         quoted_list(names));
  }
  const Bytes file = map_file(name_or_path);
  return within(fmt::format("'{}'", name_or_path), [&] { return parse_target(file.view); });
}

}  // namespace bitwright
