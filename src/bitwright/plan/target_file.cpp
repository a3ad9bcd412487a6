#include <algorithm>
#include <cmath>
#include <functional>

#include "bitwright/core/json.h"
#include "bitwright/core/text.h"
#include "bitwright/graph/operators.h"
#include "bitwright/plan/aimet_config.h"
#include "bitwright/plan/target.h"

namespace bitwright {
namespace {

using Json = nlohmann::ordered_json;

constexpr int target_version = 1;

/// Each table of fields serves both reading and writing.
template <class Owner, class Flag = bool>
using Flags = std::vector<std::pair<std::string, Flag Owner::*>>;

Flags<Target> target_flags() {
  return {{"guard_float_layers", &Target::guard_float_layers},
          {"guard_matmul_bias", &Target::guard_matmul_bias},
          {"attention_kernel", &Target::attention_kernel},
          {"float_bias", &Target::float_bias},
          {"subgraphs", &Target::subgraphs},
          {"quantize_inputs", &Target::quantize_inputs},
          {"quantize_outputs", &Target::quantize_outputs},
          {"fixed_shapes", &Target::fixed_shapes},
          {"shared_codes", &Target::shared_codes},
          {"mixed_widths", &Target::mixed_widths},
          {"float_operators", &Target::float_operators},
          {"integer_operators", &Target::integer_operators}};
}

Flags<OperatorSupport> operator_flags() {
  return {{"float_output", &OperatorSupport::float_output},
          {"same_scale", &OperatorSupport::same_scale},
          {"anywhere", &OperatorSupport::anywhere},
          {"any_operands", &OperatorSupport::any_operands},
          {"skip_input_only", &OperatorSupport::skip_input_only}};
}

Flags<OperatorSupport, std::optional<bool>> operator_overrides() {
  return {{"symmetric", &OperatorSupport::symmetric},
          {"symmetric_weights", &OperatorSupport::symmetric_weights},
          {"per_channel", &OperatorSupport::per_channel},
          {"float_bias", &OperatorSupport::float_bias}};
}

template <class Flag>
auto flag_into(Flag& flag) {
  return [&flag](const Field& field) { flag = field.boolean(); };
}

/// Reads a list, and adds what `read` makes of each of its items.
template <class Container, class Read>
auto items_into(Container& container, Read read) {
  return [&container, read](const Field& list) {
    for (const Field& item : list.items()) container.insert(container.end(), std::invoke(read, item));
  };
}

template <class Owner, class Flag>
void add_readers(Field::Readers& readers, Owner& owner, const Flags<Owner, Flag>& flags) {
  for (const auto& [name, member] : flags) readers[name] = flag_into(owner.*member);
}

Precision read_precision(const Field& field) { return field.word(parse_precision); }

std::pair<Field, Field> read_ends(const Field& list) {
  const std::vector<Field> ends = list.items();
  if (ends.size() != 2) list.refuse("give the two ends, as in [-1, 1]");
  return {ends[0], ends[1]};
}

std::string known_operator(const std::string& op, const Field& field) {
  const std::vector<std::string> known = data_operators();
  if (std::ranges::count(known, op) == 0)
    field.refuse(fmt::format("Bitwright cannot quantize an operator '{}'; the nearest that it can are {}", op,
                             quoted_list(nearest(op, known, 3))));
  return op;
}

std::string read_operator_name(const Field& field) { return known_operator(field.text(), field); }

void read_scheme(const Field& table, Scheme& scheme, Field::Readers readers) {
  readers.insert({{"type", [&](const Field& field) { scheme.type = field.word(parse_code_type); }},
                  {"symmetric", flag_into(scheme.symmetric)},
                  {"codes",
                   [&](const Field& list) {
                     const auto [least, most] = read_ends(list);
                     scheme.custom_codes = {least.integer(), most.integer()};
                   }},
                  {"scaling", [&](const Field& field) { scheme.scaling = field.word(parse_scaling); }},
                  {"least_range", [&](const Field& field) {
                     scheme.least_range = static_cast<float>(field.number());
                     if (!(std::isfinite(scheme.least_range) && scheme.least_range >= 0))
                       field.refuse("give 0 or more");
                   }}});
  table.read(readers);
  if (scheme.scaling != Scaling::balanced && !scheme.symmetric)
    table.refuse("only a symmetric scheme has a scaling; remove it, or add 'symmetric: true'");
}

void read_activations(const Field& table, Scheme& scheme) {
  read_scheme(table, scheme, {{"unsigned_if_positive", flag_into(scheme.unsigned_if_positive)}});
  table.blame([&] { return scheme.codes(); });
}

void read_weights(const Field& table, Target& target) {
  read_scheme(table, target.weights,
              {{"per_channel", flag_into(target.per_channel)},
               {"reduce_range", flag_into(target.weights.reduce_range)},
               {"stay_float", flag_into(target.notation.float_weights)},
               {"pairs_per_position", flag_into(target.pairs_per_position)},
               {"pair_sum_limit", [&](const Field& field) {
                  if (field.is_null()) return;
                  target.pair_sum_limit = field.integer();
                  if (target.pair_sum_limit < 2) field.refuse("give 2 or more, or null for no limit");
                }}});
  if (bit_width(target.weights.type) != 8) table.refuse("give weights the type int8 or uint8");
  table.blame([&] { return target.weights.codes(); });
  if (target.pair_sum_limit && target.weights.scaling == Scaling::power_of_two)
    table.refuse("a pair_sum_limit widens scales, which would then be no powers of two; remove one of the two");
}

FixedEncoding read_fixed_encoding(const Field& table) {
  FixedEncoding fixed{0};
  table.read({{"scale", [&](const Field& field) { fixed.scale = static_cast<float>(field.number()); }},
              {"zero_point", [&](const Field& field) { fixed.zero_point = field.integer(); }}});
  table.blame([&] { Config{.output = fixed}.validate(); });
  return fixed;
}

void read_fixed_outputs(const Field& table, OperatorSupport& support) {
  for (const auto& [name, entry] : table.entries())
    support.fixed_output[entry.blame([&] { return parse_precision(name); })] = read_fixed_encoding(entry);
}

float read_output_min(const Field& field) {
  const auto low = static_cast<float>(field.number());
  if (!std::isfinite(low)) field.refuse("give a finite number");
  return low;
}

Range read_output_range(const Field& list) {
  const auto [low, high] = read_ends(list);
  const Range range{static_cast<float>(low.number()), static_cast<float>(high.number())};
  if (!(range.min < range.max && std::isfinite(range.max - range.min)))
    list.refuse("give two finite numbers, the lower first");
  return range;
}

OperatorForm read_operator_form(const Field& field) {
  return field.word([](std::string_view name) {
    return static_cast<OperatorForm>(position_of(name, operator_form_names, "form of an operator"));
  });
}

OperatorSupport read_operator(const Field& table) {
  OperatorSupport support;
  Field::Readers readers{
      {"precisions", items_into(support.precisions, read_precision)},
      {"absorbs", items_into(support.absorbs, read_operator_name)},
      {"fuses", items_into(support.fuses, read_operator_name)},
      {"lacks", items_into(support.lacks, read_operator_form)},
      {"falls_back", items_into(support.falls_back, read_operator_form)},
      {"interpolates", flag_into(support.interpolates)},
      {"fixed_output", [&](const Field& field) { read_fixed_outputs(field, support); }},
      {"output_min", [&](const Field& field) { support.output_min = read_output_min(field); }},
      {"output_range", [&](const Field& field) { support.output_range = read_output_range(field); }},
  };
  add_readers(readers, support, operator_flags());
  add_readers(readers, support, operator_overrides());
  table.read(readers);
  if (support.precisions.empty()) table.refuse("list its precisions, as in {precisions: [w8a8]}");
  if (support.output_min && support.output_range) table.refuse("give output_min or output_range, not both");
  return support;
}

RewriteName read_rewrite_name(const Field& field) { return {field.text(), field.place()}; }

std::string read_rewrite_group(const Field& field) {
  std::string group = field.text();
  if (group != "all" && group != "scaled" && group != "power-of-two")
    field.refuse(fmt::format("'{}' is not a group; use all, scaled or power-of-two", group));
  return group;
}

void read_rewrites(const Field& table, TargetRewrites& rewrites) {
  const auto constraints = [&](bool runs_first) {
    return [&rewrites, runs_first](const Field& lists) {
      for (const auto& [name, list] : lists.entries()) {
        for (const Field& item : list.items()) {
          auto& [first, second] = rewrites.order.emplace_back(RewriteName{name, list.place()}, read_rewrite_name(item));
          if (!runs_first) std::swap(first, second);
        }
      }
    };
  };
  table.read({{"group", [&](const Field& field) { rewrites.group = read_rewrite_group(field); }},
              {"enable", items_into(rewrites.enable, read_rewrite_name)},
              {"disable", items_into(rewrites.disable, read_rewrite_name)},
              {"opset",
               [&](const Field& field) {
                 rewrites.opset = field.integer();
                 if (rewrites.opset < 13 || rewrites.opset > 21) field.refuse("give 13 to 21");
               }},
              {"before", constraints(true)},
              {"after", constraints(false)}});
}

void read_supported_kernels(const Field& table, Target& target) {
  for (const auto& [name, list] : table.entries()) {
    if (list.items().empty()) list.refuse("list one kernel or more, or remove this");
    for (const Field& item : list.items()) {
      const Widths& widths = target.supported_kernels[name].emplace_back(item.word(parse_widths));
      if (name == "defaults" && !widths.weight) item.refuse("give the weight's width too, as in A16W8");
    }
  }
}

void read_wide_activations(const Field& table, Scheme& scheme) {
  read_activations(table, scheme);
  if (bit_width(scheme.type) != 16) table.refuse("give them the type int16 or uint16");
}

const std::map<std::string, double KernelCosts::*>& cost_fields() {
  static const std::map<std::string, double KernelCosts::*> fields{
      {"integer_product", &KernelCosts::integer_product},
      {"depthwise_product", &KernelCosts::depthwise_product},
      {"integer_result", &KernelCosts::integer_result},
      {"conversion", &KernelCosts::conversion}};
  return fields;
}

void read_costs(const Field& table, KernelCosts& costs) {
  Field::Readers readers;
  for (const auto& [name, member] : cost_fields()) {
    readers[name] = [&cost = costs.*member](const Field& field) {
      cost = field.number();
      if (!(cost > 0 && cost < 1e6)) field.refuse("give a number above 0 and under a million");
    };
  }
  table.read(readers);
}

int read_multiplier_bits(const Field& field) {
  const int bits = field.integer();
  if (bits < 0 || bits > 30) field.refuse("give 1 to 30, or 0 for none");
  return bits;
}

std::vector<std::string> read_chain(const Field& list) {
  const auto ops = transformed(list.items(), &Field::text);
  if (ops.size() < 2) list.refuse("give two operators or more");
  return ops;
}

void read_backend_names(const Field& table, Target& target) {
  for (const auto& [op, name] : table.entries()) target.backend_names[op] = name.text();
}

void read_operators(const Field& table, Target& target) {
  for (const auto& [op, entry] : table.entries()) target.operators[known_operator(op, entry)] = read_operator(entry);
}

Field::Readers target_readers(Target& target) {
  Field::Readers readers{
      {"name", [&](const Field& field) { target.name = field.text(); }},
      {"description", [&](const Field& field) { target.description = field.text(); }},
      {"hardware", [&](const Field& field) { target.hardware = field.word(parse_hardware); }},
      {"precisions", items_into(target.precisions, read_precision)},
      {"activations", [&](const Field& table) { read_activations(table, target.activations); }},
      {"wide_activations", [&](const Field& table) { read_wide_activations(table, target.wide_activations); }},
      {"weights", [&](const Field& table) { read_weights(table, target); }},
      {"backend", [&](const Field& field) { target.backend = field.text(); }},
      {"npu", [&](const Field& field) { target.npu = field.text(); }},
      {"costs", [&](const Field& table) { read_costs(table, target.costs); }},
      {"multiplier_bits", [&](const Field& field) { target.multiplier_bits = read_multiplier_bits(field); }},
      {"format", [&](const Field& field) { target.notation.format = field.word(parse_format); }},
      {"contrib_qdq", flag_into(target.notation.contrib_qdq)},
      {"dedicated_pairs", flag_into(target.notation.dedicated_pairs)},
      {"unsupported", items_into(target.unsupported, &Field::text)},
      {"supergroups", items_into(target.supergroups, read_chain)},
      {"supported_kernels", [&](const Field& table) { read_supported_kernels(table, target); }},
      {"backend_names", [&](const Field& table) { read_backend_names(table, target); }},
      {"rewrites", [&](const Field& table) { read_rewrites(table, target.rewrites); }},
      {"operators", [&](const Field& table) { read_operators(table, target); }},
  };
  add_readers(readers, target, target_flags());
  return readers;
}

Json scheme_json(const Scheme& scheme) {
  Json json{{"type", to_string(scheme.type)},
            {"symmetric", scheme.symmetric},
            {"scaling", to_string(scheme.scaling)},
            {"least_range", scheme.least_range}};
  if (scheme.custom_codes) json["codes"] = {scheme.custom_codes->min, scheme.custom_codes->max};
  if (scheme.unsigned_if_positive) json["unsigned_if_positive"] = true;
  return json;
}

Json names_json(const auto& items) {
  Json names = Json::array();
  for (const auto& item : items) names.push_back(to_string(item));
  return names;
}

Json operator_json(const OperatorSupport& support) {
  Json json{{"precisions", names_json(support.precisions)}, {"absorbs", support.absorbs}, {"fuses", support.fuses}};
  for (const auto& [name, member] : operator_flags()) json[name] = support.*member;
  for (const auto& [name, member] : operator_overrides()) {
    if (const std::optional<bool> flag = support.*member) json[name] = *flag;
  }
  for (const auto& [precision, fixed] : support.fixed_output)
    json["fixed_output"][to_string(precision)] = {{"scale", fixed.scale}, {"zero_point", fixed.zero_point}};
  if (support.output_range) json["output_range"] = {support.output_range->min, support.output_range->max};
  if (support.output_min) json["output_min"] = *support.output_min;
  for (const OperatorForm form : support.lacks)
    json["lacks"].push_back(operator_form_names.at(static_cast<std::size_t>(form)));
  for (const OperatorForm form : support.falls_back)
    json["falls_back"].push_back(operator_form_names.at(static_cast<std::size_t>(form)));
  if (support.interpolates) json["interpolates"] = true;
  return json;
}

Json rewrites_json(const TargetRewrites& rewrites) {
  Json json{
      {"group", rewrites.group}, {"enable", Json::array()}, {"disable", Json::array()}, {"before", Json::object()}};
  if (rewrites.opset) json["opset"] = *rewrites.opset;
  for (const RewriteName& rewrite : rewrites.enable) json["enable"].push_back(rewrite.name);
  for (const RewriteName& rewrite : rewrites.disable) json["disable"].push_back(rewrite.name);
  for (const auto& [first, second] : rewrites.order) json["before"][first.name].push_back(second.name);
  return json;
}

}  // namespace

Target parse_target(std::string_view text) {
  const Field top = Field::parse(text, target_version);
  if (is_aimet_config(top)) return read_aimet_config(top);
  Target target;
  top.read(target_readers(target));
  if (target.name.empty() || target.precisions.empty())
    top.refuse("a target needs a 'name' and a list of 'precisions'");
  return target;
}

std::string serialize(const Target& target) {
  Json json{{"version", target_version},
            {"name", target.name},
            {"description", target.description},
            {"hardware", to_string(target.hardware)},
            {"precisions", names_json(target.precisions)},
            {"activations", scheme_json(target.activations)},
            {"wide_activations", scheme_json(target.wide_activations)},
            {"weights", scheme_json(target.weights)},
            {"multiplier_bits", target.multiplier_bits},
            {"format", to_string(target.notation.format)},
            {"contrib_qdq", target.notation.contrib_qdq},
            {"dedicated_pairs", target.notation.dedicated_pairs},
            {"unsupported", target.unsupported},
            {"supergroups", target.supergroups},
            {"supported_kernels", Json::object()},
            {"backend_names", target.backend_names},
            {"rewrites", rewrites_json(target.rewrites)},
            {"operators", Json::object()}};
  json["weights"].update({{"per_channel", target.per_channel},
                          {"reduce_range", target.weights.reduce_range},
                          {"stay_float", target.notation.float_weights},
                          {"pair_sum_limit", target.pair_sum_limit ? Json(*target.pair_sum_limit) : Json()}});
  for (const auto& [name, member] : target_flags()) json[name] = target.*member;
  // Stored checkpoints know a target by this text, which therefore has newer fields only where they are set.
  if (target.shared_codes) json.erase("shared_codes");
  if (target.pairs_per_position) json["weights"]["pairs_per_position"] = true;
  if (target.backend != default_backend) json["backend"] = target.backend;
  if (!target.npu.empty()) json["npu"] = target.npu;
  for (const auto& [name, member] : cost_fields()) {
    if (target.costs != KernelCosts{}) json["costs"][name] = target.costs.*member;
  }
  for (const auto& [name, kernels] : target.supported_kernels) json["supported_kernels"][name] = names_json(kernels);
  for (const auto& [op, support] : target.operators) json["operators"][op] = operator_json(support);
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace bitwright
