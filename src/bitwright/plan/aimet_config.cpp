#include "bitwright/plan/aimet_config.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "bitwright/graph/operators.h"

namespace bitwright {
namespace {

constexpr auto sections =
    std::to_array<std::string_view>({"defaults", "params", "op_type", "supergroups", "model_input", "model_output"});

bool spelled_flag(const Field& field) {
  const std::string word = field.text();
  if (word != "True" && word != "False") field.refuse(R"(give the string "True" or "False")");
  return word == "True";
}

template <class Flag>
auto into(Flag& flag) {
  return [&flag](const Field& field) { flag = spelled_flag(field); };
}

void only_true(const Field& field) {
  if (!spelled_flag(field)) field.refuse(R"(this can only be "True" here; remove it)");
}

void require_fields(const Field& table, std::span<const std::string_view> names) {
  const auto entries = table.entries();
  for (const std::string_view name : names) {
    if (std::ranges::none_of(entries, [&](const auto& entry) { return entry.first == name; }))
      table.refuse(fmt::format("'{}' is missing; add it", name));
  }
}

struct Parameter {
  std::optional<bool> quantized;
  std::optional<bool> symmetric;

  void read(const Field& table) { table.read({{"is_quantized", into(quantized)}, {"is_symmetric", into(symmetric)}}); }
};

/// By role. Those other than weight and bias belong to operators whose parameters stay in float here.
using Parameters = std::map<std::string, Parameter>;

void read_parameters(const Field& table, Parameters& parameters) {
  for (const auto& [role, entry] : table.entries()) parameters[role].read(entry);
}

NumberFormat read_width(const Field& table) {
  int bits = 0;
  std::string type;
  require_fields(table, std::to_array<std::string_view>({"bitwidth", "dtype"}));
  table.read({{"bitwidth", [&](const Field& field) { bits = field.integer(); }},
              {"dtype", [&](const Field& field) { type = field.text(); }}});
  const bool wide = bits == 16 || bits == 32;
  if (!(type == "int" && (wide || bits == 4 || bits == 8)) && !(type == "float" && wide))
    table.refuse("give an int of 4, 8, 16 or 32 bits, or a float of 16 or 32");
  return type == "float" ? NumberFormat::ieee_float(bits) : NumberFormat{bits};
}

/// Returns the precisions of those that Bitwright can write.
std::set<Precision> read_kernels(const Field& list, bool needs_parameters, std::vector<Widths>& kernels) {
  if (list.items().empty()) list.refuse("list one kernel or more, or remove this");
  std::set<Precision> precisions;
  for (const Field& kernel : list.items()) {
    constexpr auto parts = std::to_array<std::string_view>({"activation", "param"});
    require_fields(kernel, std::span(parts).first(needs_parameters ? 2 : 1));
    Widths& widths = kernels.emplace_back();
    kernel.read({{"activation", [&](const Field& field) { widths.activation = read_width(field); }},
                 {"param", [&](const Field& field) { widths.weight = read_width(field); }}});
    for (const Precision precision : {Precision::w8a8, Precision::w8a16}) {
      if (widths.fits(widths_of(precision))) precisions.insert(precision);
    }
  }
  return precisions;
}

void read_constraints(const Field& table, OperatorSupport& support) {
  float low = 0;
  std::optional<float> high;
  require_fields(table, std::to_array<std::string_view>({"min"}));
  table.read({{"min", [&](const Field& field) { low = static_cast<float>(field.number()); }},
              {"max", [&](const Field& field) { high = static_cast<float>(field.number()); }}});
  if (!std::isfinite(high.value_or(0) - low) || (high && low >= *high))
    table.refuse("give a finite min and, if there is one, a finite max above it");
  if (high) {
    support.output_range = Range{low, *high};
  } else {
    support.output_min = low;
  }
}

class Reader {
 public:
  Target read(const Field& top) && {
    require_fields(top, sections);
    // Later sections override earlier ones, in whichever order the file has them.
    std::map<std::string, Field> found;
    Field::Readers readers;
    for (const std::string_view name : sections)
      readers.emplace(name, [&found, name](const Field& field) { found.emplace(name, field); });
    // Its other patterns are those that rewrites make one operator of.
    readers["supergroup_pass_list"] = [&](const Field& list) {
      for (const Field& item : list.items()) {
        if (item.text() == "MatmulAdd") target_.supergroups.push_back({"MatMul", "Add"});
      }
    };
    top.read(readers);
    read_defaults(found.at("defaults"));
    read_parameters(found.at("params"), parameters_);
    apply_defaults();
    for (const auto& [op, table] : found.at("op_type").entries()) read_operator(op, table);
    for (const Field& group : found.at("supergroups").items()) read_supergroup(group);
    target_.quantize_inputs = false;
    found.at("model_input").read({{"is_input_quantized", [&](const Field& field) {
                                     only_true(field);
                                     target_.quantize_inputs = true;
                                   }}});
    found.at("model_output").read({{"is_output_quantized", [&](const Field& field) {
                                      only_true(field);
                                      target_.quantize_outputs = true;
                                    }}});
    return std::move(target_);
  }

 private:
  void read_defaults(const Field& table) {
    Scheme& scheme = target_.activations;
    require_fields(table, std::to_array<std::string_view>({"ops", "params"}));
    target_.per_channel = false;
    table.read({{"ops",
                 [&](const Field& ops) {
                   ops.read({{"is_output_quantized", only_true}, {"is_symmetric", into(scheme.symmetric)}});
                 }},
                {"params",
                 [&](const Field& field) {
                   parameters_["weight"].read(field);
                   parameters_["bias"].read(field);
                 }},
                {"per_channel_quantization", into(target_.per_channel)},
                {"strict_symmetric", into(strict_)},
                {"unsigned_symmetric", into(scheme.unsigned_if_positive)},
                {"hw_version", [&](const Field& field) { target_.description += " for " + field.text(); }},
                {"supported_kernels", [&](const Field& list) {
                   kernels_ = read_kernels(list, true, target_.supported_kernels["defaults"]);
                 }}});
  }

  void apply_defaults() {
    Scheme& narrow = target_.activations;
    Scheme& wide = target_.wide_activations = narrow;
    narrow.type = narrow.symmetric ? ElemType::int8 : ElemType::uint8;
    wide.type = narrow.symmetric ? ElemType::int16 : ElemType::uint16;
    for (Scheme* scheme : {&narrow, &wide}) {
      const std::int32_t most = codes_of(scheme->type).max;
      if (strict_ && scheme->symmetric) scheme->custom_codes = {-most, most};
    }
    target_.weights.symmetric = parameters_["weight"].symmetric.value_or(false);
    target_.float_bias = !parameters_["bias"].quantized.value_or(false);
    target_.precisions = {Precision::w8a8, Precision::w8a16, Precision::float32};
    for (const std::string& op : data_operators()) {
      const Node node{op};
      // These have parameters that only their own kernels know how to quantize.
      if (has(node, Trait::recurrent) || has(node, Trait::random) || node.is("Einsum")) continue;
      const bool lacks_weights = has(node, Trait::product) && !parameters_["weight"].quantized.value_or(false);
      const bool moves_codes = has(node, Trait::moves_values) && !node.is("Concat") && !has(node, Trait::expands);
      target_.operators[op] = {.precisions = lacks_weights ? std::set<Precision>{} : kernels_,
                               // AIMET gives an AveragePool one quantizer, whatever its config says.
                               .same_scale = moves_codes || node.is("AveragePool"),
                               .anywhere = true,
                               .any_operands = true};
    }
  }

  void read_operator(const std::string& op, const Field& table) {
    OperatorSupport support = target_.operators.contains(op) ? target_.operators[op] : OperatorSupport{};
    Parameters parameters;
    std::optional<std::set<Precision>> kernels;
    table.read({{"is_input_quantized", only_true},
                {"is_output_quantized",
                 [&](const Field& field) { support.float_output = !spelled_flag(field) && !support.same_scale; }},
                {"is_symmetric", into(support.symmetric)},
                {"per_channel_quantization", into(support.per_channel)},
                {"params", [&](const Field& field) { read_parameters(field, parameters); }},
                {"encoding_constraints", [&](const Field& field) { read_constraints(field, support); }},
                {"supported_kernels",
                 [&](const Field& list) { kernels = read_kernels(list, false, target_.supported_kernels[op]); }}});
    const bool has_weights = parameters["weight"].quantized.value_or(parameters_["weight"].quantized.value_or(false));
    support.precisions =
        has_weights || !has(Node{op}, Trait::product) ? kernels.value_or(kernels_) : std::set<Precision>{};
    support.symmetric_weights = parameters["weight"].symmetric;
    if (const auto quantized = parameters["bias"].quantized) support.float_bias = !*quantized;
    if (target_.operators.contains(op)) target_.operators[op] = support;
  }

  void read_supergroup(const Field& table) {
    std::vector<std::string>& ops = target_.supergroups.emplace_back();
    table.read({{"op_list",
                 [&](const Field& list) { std::ranges::transform(list.items(), back_inserter(ops), &Field::text); }}});
    if (ops.size() < 2) table.refuse("give an op_list of two types or more");
  }

  Target target_{.name = "aimet",
                 .description = "AIMET's config",
                 .hardware = Hardware::accelerator,
                 .integer_operators = false,
                 .mixed_widths = true};
  Parameters parameters_;
  std::set<Precision> kernels_{Precision::w8a8, Precision::w8a16};
  bool strict_ = false;
};

}  // namespace

bool is_aimet_config(const Field& top) {
  return std::ranges::any_of(top.entries(), [](const auto& entry) {
    return entry.first != "supergroups" && std::ranges::count(sections, entry.first) > 0;
  });
}

Target read_aimet_config(const Field& top) {
  Target target = Reader().read(top);
  std::erase_if(target.operators, [](const auto& entry) { return entry.second.precisions.empty(); });
  std::erase_if(target.precisions, [&](Precision precision) {
    const auto takes_it = [&](const auto& entry) { return entry.second.precisions.contains(precision); };
    return is_quantized(precision) && std::ranges::none_of(target.operators, takes_it);
  });
  if (target.operators.empty())
    top.refuse("no kernel has 8-bit weights and 8- or 16-bit activations; add one to supported_kernels");
  return target;
}

}  // namespace bitwright
