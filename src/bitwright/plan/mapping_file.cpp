#include <fmt/ranges.h>

#include <functional>
#include <span>

#include "bitwright/core/json.h"
#include "bitwright/core/text.h"
#include "bitwright/plan/multi_mapping.h"
#include "bitwright/plan/yaml.h"

namespace bitwright {
namespace {

constexpr int config_version = 1;

FixedEncoding read_fixed(const Field& table) {
  std::optional<double> scale;
  std::int32_t zero_point = 0;
  table.read({{"scale", [&](const Field& field) { scale = field.number(); }},
              {"zero_point", [&](const Field& field) { zero_point = field.integer(); }}});
  if (!scale) table.refuse("give a scale, as in {scale: 0.02, zero_point: 128}");
  return {static_cast<float>(*scale), zero_point};
}

/// A field that is null, or Python's None, which users also write.
bool means_float(const Field& field) {
  return field.is_null() || (!field.is_table() && lower_case(field.text()) == "none");
}

std::optional<Config> read_config(const Field& entry) {
  if (entry.is_list())
    entry.refuse(
        "a list of configs offers candidates, and this job needs a decision; give one config, or let 'bitwright "
        "tune' or 'bitwright shadow' choose");
  if (means_float(entry)) return std::nullopt;
  if (!entry.is_table()) return Config{entry.word(parse_precision)};
  Config config;
  Field::Readers readers{
      {"precision",
       [&](const Field& field) {
         config.precision = means_float(field) ? Config::in_float().precision : field.word(parse_precision);
       }},
      {"calibrator", [&](const Field& field) { config.calibrator = field.word(parse_calibrator); }},
      {"percentile", [&](const Field& field) { config.percentile = field.number(); }},
      {"per_channel", [&](const Field& field) { config.per_channel = field.boolean(); }},
      {"symmetric", [&](const Field& field) { config.symmetric = field.boolean(); }},
      {"reduce_range", [&](const Field& field) { config.reduce_range = field.boolean(); }},
      {"input", [&](const Field& field) { config.input = read_fixed(field); }},
      {"output", [&](const Field& field) { config.output = read_fixed(field); }},
      {"block_size", [&](const Field& field) { config.block_size = field.integer(); }},
  };
  for (const StepInfo& row : all_steps)
    readers[field_name(row.step)] = [&](const Field& field) { config = config.with(row.step, field.boolean()); };
  entry.read(readers);
  entry.blame([&] { config.validate(); });
  return config;
}

Candidates read_candidates(const Field& entry) {
  Candidates configs;
  for (const Field& item : entry.is_list() ? entry.items() : std::vector{entry}) {
    if (item.is_list()) item.refuse("this is a list within a list; give one list of configs");
    configs.push_back(read_config(item));
  }
  return configs;
}

void read_order(const Field& entry, auto& mapping, const auto& read) {
  OrderKey key{.index = -1};
  decltype(read(entry)) config;
  bool has_config = false;
  entry.read({{"scope", [&](const Field& field) { key.scope = field.is_null() ? "" : field.text(); }},
              {"op_type", [&](const Field& field) { key.op_type = field.text(); }},
              {"index", [&](const Field& field) { key.index = field.integer(); }},
              {"config", [&](const Field& field) {
                 config = read(field);
                 has_config = true;
               }}});
  if (key.op_type.empty() || key.index < 0 || !has_config) {
    entry.refuse(
        "give an op_type, an index from 0 and a config, as in {scope: enc, op_type: Conv, index: 0, config: null}");
  }
  mapping.set_order(key, config);
}

void read_tensors(const Field& table, auto& mapping) {
  for (const auto& [name, entry] : table.entries()) {
    TensorRule rule;
    entry.read({{"type", [&](const Field& field) { rule.type = field.word(parse_code_type); }},
                {"symmetric", [&](const Field& field) { rule.symmetric = field.boolean(); }},
                {"reduce_range", [&](const Field& field) { rule.reduce_range = field.boolean(); }},
                {"min", [&](const Field& field) { rule.min = field.number(); }},
                {"max", [&](const Field& field) { rule.max = field.number(); }},
                {"zero_point", [&](const Field& field) { rule.zero_point = field.integer(); }},
                {"axis", [&](const Field& field) { rule.axis = field.integer(); }},
                {"scale", [&](const Field& field) {
                   for (const Field& item : field.is_list() ? field.items() : std::vector{field})
                     rule.scales.push_back(static_cast<float>(item.number()));
                 }}});
    entry.blame([&] { mapping.set_tensor(name, rule); });
  }
}

/// A node's name may hold any bytes, and YAML's own emitter replaces some.
std::string quoted(const std::string& text) {
  const bool needs_escapes = printable(text) != text;
  const char quote = needs_escapes ? '"' : '\'';
  std::string escaped;
  for (const char letter : text) {
    if (letter == quote || (needs_escapes && letter == '\\')) escaped += needs_escapes ? '\\' : quote;
    escaped += letter;
  }
  return quote + printable(escaped) + quote;
}

/// One line of a table.
std::string entry_text(const std::string& name, const std::string& value) {
  const std::string key = quoted(name);
  return key.size() > longest_plain_key ? fmt::format("  ? {}\n  : {}\n", key, value)
                                        : fmt::format("  {}: {}\n", key, value);
}

nlohmann::ordered_json json_of(const YAML::Node& node) {
  nlohmann::ordered_json json;
  if (node.IsMap()) {
    json = nlohmann::ordered_json::object();
    for (const auto& entry : node) json[entry.first.Scalar()] = json_of(entry.second);
  } else if (node.IsSequence()) {
    for (const auto& item : node) json.push_back(json_of(item));
  } else if (node.IsScalar()) {
    const bool is_plain = node.Tag() == "?" && nlohmann::json::accept(node.Scalar());
    json = is_plain ? nlohmann::ordered_json::parse(node.Scalar()) : nlohmann::ordered_json(node.Scalar());
  }
  return json;
}

template <class Rules>
Rules parse_rules(std::string_view text, const auto& read) {
  Rules mapping;
  const auto rules = [&](auto setter) {
    return [&mapping, &read, setter](const Field& table) {
      for (const auto& [key, entry] : table.entries()) {
        const auto config = read(entry);
        entry.blame([&] { (mapping.*setter)(key, config); });
      }
    };
  };
  Field::parse(text, config_version)
      .read({{"global", [&](const Field& field) { mapping.set_global(read(field)); }},
             {"op_types", rules(&Rules::set_op_type)},
             {"regexes", rules(&Rules::set_regex)},
             {"names", rules(&Rules::set_name)},
             {"tensors", [&](const Field& table) { read_tensors(table, mapping); }},
             {"order", [&](const Field& list) {
                for (const Field& entry : list.items()) read_order(entry, mapping, read);
              }}});
  return mapping;
}

auto load_with(const Path& path, const auto& parse) {
  const Bytes file = map_file(path);
  return within(fmt::format("'{}'", path.string()), [&] { return parse(file.view); });
}

/// The slots must have the same keys.
std::string text_of(std::span<const Mapping> slots, bool as_lists) {
  const Mapping& first = slots[0];
  const auto configs = [&](const auto& config_in) {
    const auto words = transformed(slots, [&](const Mapping& slot) { return to_string(config_in(slot)); });
    return as_lists ? fmt::format("[{}]", fmt::join(words, ", ")) : words[0];
  };
  const auto rule = [&](auto rules, std::size_t index) {
    return configs([&](const Mapping& slot) { return (slot.*rules)()[index].second; });
  };
  std::string text = fmt::format("version: {}\n", config_version);
  if (first.has_global()) text += fmt::format("global: {}\n", configs(std::mem_fn(&Mapping::global)));
  const auto add = [&](std::string_view title, auto rules) {
    const Mapping::Rules<std::string>& keyed = (first.*rules)();
    if (!keyed.empty()) text += fmt::format("{}:\n", title);
    for (std::size_t i = 0; i < keyed.size(); ++i) text += entry_text(keyed[i].first, rule(rules, i));
  };
  add("op_types", &Mapping::op_types);
  add("regexes", &Mapping::regexes);
  add("names", &Mapping::names);
  if (!first.orders().empty()) text += "order:\n";
  for (std::size_t i = 0; i < first.orders().size(); ++i) {
    const OrderKey& key = first.orders()[i].first;
    text += fmt::format("  - {{scope: {}, op_type: {}, index: {}, config: {}}}\n", quoted(key.scope),
                        quoted(key.op_type), key.index, rule(&Mapping::orders, i));
  }
  if (!first.tensors().empty()) text += "tensors:\n";
  for (const auto& [name, entry] : first.tensors()) text += entry_text(name, to_string(entry));
  return text;
}

}  // namespace

Mapping parse_mapping(std::string_view text) { return parse_rules<Mapping>(text, read_config); }
MultiMapping parse_multi_mapping(std::string_view text) { return parse_rules<MultiMapping>(text, read_candidates); }

Mapping load_mapping(const Path& path) { return load_with(path, parse_mapping); }
MultiMapping load_multi_mapping(const Path& path) { return load_with(path, parse_multi_mapping); }

std::string config_file_text(const std::string& yaml, const Path& path) {
  if (lower_case(path.extension().string()) != ".json") return yaml;
  return json_of(YAML::Load(yaml)).dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

std::string to_string(const Mapping& mapping) { return text_of({&mapping, 1}, false); }
std::string to_string(const MultiMapping& mapping) { return text_of(mapping.slots(), true); }

}  // namespace bitwright
