#include "bitwright/plan/target.h"

#include <algorithm>

#include "bitwright/core/embedded.h"
#include "bitwright/core/files.h"
#include "bitwright/core/text.h"
#include "bitwright/plan/yaml.h"

namespace bitwright {
namespace {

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

void read_activations(const Field& table, Scheme& scheme) {
  table.read({{"symmetric", [&](const Field& field) { scheme.symmetric = field.boolean(); }},
              {"type", [&](const Field& field) {
                 scheme.type = find_elem_type(field.text()).value_or(ElemType::undefined);
                 if (scheme.type != ElemType::uint8 && scheme.type != ElemType::int8)
                   field.refuse("give uint8 or int8");
               }}});
}

void read_weights(const Field& table, Target& target) {
  table.read({{"per_channel", [&](const Field& field) { target.per_channel = field.boolean(); }},
              {"pair_sum_limit", [&](const Field& field) {
                 if (field.is_null()) return;
                 target.pair_sum_limit = field.integer();
                 if (target.pair_sum_limit < 2) field.refuse("give 2 or more, or null for no limit");
               }}});
}

OperatorSupport read_operator(const Field& table) {
  OperatorSupport support;
  table.read({{"precisions",
               [&](const Field& list) {
                 for (const Precision precision : read_precisions(list)) support.precisions.insert(precision);
               }},
              {"float_output", [&](const Field& field) { support.float_output = field.boolean(); }},
              {"same_scale", [&](const Field& field) { support.same_scale = field.boolean(); }},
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
      {"activations", [&](const Field& table) { read_activations(table, target.activations); }},
      {"weights", [&](const Field& table) { read_weights(table, target); }},
      {"guard_float_layers", [&](const Field& field) { target.guard_float_layers = field.boolean(); }},
      {"guard_matmul_bias", [&](const Field& field) { target.guard_matmul_bias = field.boolean(); }},
      {"operators",
       [&](const Field& table) {
         for (const auto& [op, entry] : table.entries()) target.operators[op] = read_operator(entry);
       }},
  });
  if (target.name.empty() || target.precisions.empty())
    top.refuse("a target needs a 'name' and a list of 'precisions'");
  return target;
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
