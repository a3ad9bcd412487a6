#include "bitwright/core/text.h"
#include "bitwright/plan/mapping.h"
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
    entry.refuse("a list of configs offers candidates, and this job needs a decision; give one config");
  if (means_float(entry)) return std::nullopt;
  if (!entry.is_table()) return Config{entry.word(parse_precision)};
  Config config;
  entry.read({
      {"precision",
       [&](const Field& field) {
         config.precision = means_float(field) ? Precision::float32 : field.word(parse_precision);
       }},
      {"calibrator", [&](const Field& field) { config.calibrator = field.word(parse_calibrator); }},
      {"percentile", [&](const Field& field) { config.percentile = field.number(); }},
      {"per_channel", [&](const Field& field) { config.per_channel = field.boolean(); }},
      {"symmetric", [&](const Field& field) { config.symmetric = field.boolean(); }},
      {"reduce_range", [&](const Field& field) { config.reduce_range = field.boolean(); }},
      {"input", [&](const Field& field) { config.input = read_fixed(field); }},
      {"output", [&](const Field& field) { config.output = read_fixed(field); }},
      {"bias_correction", [&](const Field& field) { config.bias_correction = field.boolean(); }},
  });
  entry.blame([&] { config.validate(); });
  return config;
}

void read_order(const Field& entry, Mapping& mapping) {
  OrderKey key{.index = -1};
  std::optional<Config> config;
  bool has_config = false;
  entry.read({{"scope", [&](const Field& field) { key.scope = field.is_null() ? "" : field.text(); }},
              {"op_type", [&](const Field& field) { key.op_type = field.text(); }},
              {"index", [&](const Field& field) { key.index = field.integer(); }},
              {"config", [&](const Field& field) {
                 config = read_config(field);
                 has_config = true;
               }}});
  if (key.op_type.empty() || key.index < 0 || !has_config) {
    entry.refuse(
        "give an op_type, an index from 0 and a config, as in {scope: enc, op_type: Conv, index: 0, config: null}");
  }
  mapping.set_order(key, config);
}

void read_tensors(const Field& table, Mapping& mapping) {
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

std::string quoted(const std::string& text) {
  YAML::Emitter emitter;
  emitter << YAML::SingleQuoted << text;
  return emitter.c_str();
}

}  // namespace

Mapping parse_mapping(std::string_view text) {
  Mapping mapping;
  const auto rules = [&](auto setter) {
    return [&mapping, setter](const Field& table) {
      for (const auto& [key, entry] : table.entries()) {
        const auto config = read_config(entry);
        entry.blame([&] { (mapping.*setter)(key, config); });
      }
    };
  };
  Field::parse(text, config_version)
      .read({{"global", [&](const Field& field) { mapping.set_global(read_config(field)); }},
             {"op_types", rules(&Mapping::set_op_type)},
             {"regexes", rules(&Mapping::set_regex)},
             {"names", rules(&Mapping::set_name)},
             {"tensors", [&](const Field& table) { read_tensors(table, mapping); }},
             {"order", [&](const Field& list) {
                for (const Field& entry : list.items()) read_order(entry, mapping);
              }}});
  return mapping;
}

Mapping load_mapping(const Path& path) {
  const Bytes file = map_file(path);
  return within(fmt::format("'{}'", path.string()), [&] { return parse_mapping(file.view); });
}

std::string to_string(const Mapping& mapping) {
  std::string text = fmt::format("version: {}\n", config_version);
  if (mapping.has_global()) text += fmt::format("global: {}\n", to_string(mapping.global()));
  const auto add = [&](std::string_view title, const Mapping::Rules<std::string>& rules) {
    if (!rules.empty()) text += fmt::format("{}:\n", title);
    for (const auto& [key, config] : rules) text += fmt::format("  {}: {}\n", quoted(key), to_string(config));
  };
  add("op_types", mapping.op_types());
  add("regexes", mapping.regexes());
  add("names", mapping.names());
  if (!mapping.orders().empty()) text += "order:\n";
  for (const auto& [key, config] : mapping.orders()) {
    text += fmt::format("  - {{scope: {}, op_type: {}, index: {}, config: {}}}\n", quoted(key.scope),
                        quoted(key.op_type), key.index, to_string(config));
  }
  if (!mapping.tensors().empty()) text += "tensors:\n";
  for (const auto& [name, rule] : mapping.tensors()) text += fmt::format("  {}: {}\n", quoted(name), to_string(rule));
  return text;
}

}  // namespace bitwright
