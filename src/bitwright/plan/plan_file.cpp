#include <yaml-cpp/binary.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "bitwright/core/convert.h"
#include "bitwright/core/stored_json.h"
#include "bitwright/plan/portable.h"

namespace bitwright {
namespace {

using Json = nlohmann::ordered_json;

constexpr StoredFormat plan_format{"plan", 1, "bitwright.plan()"};
constexpr auto kind_names = std::to_array<std::string_view>({"observed", "fixed", "weight", "derived"});
constexpr StoredFormat rescaling_format{"rescaling", 1, "bitwright quantize"};

std::string base64_of(const Tensor& tensor) {
  return YAML::EncodeBase64(reinterpret_cast<const unsigned char*>(tensor.bytes().data()), tensor.bytes().size());
}

Tensor from_base64(ElemType type, const Shape& shape, const std::string& text) {
  const std::vector<unsigned char> bytes = YAML::DecodeBase64(text);
  return {type, shape, Bytes::adopt({bytes.begin(), bytes.end()})};
}

void write_preparation(const Preparation& preparation, Json& json) {
  if (preparation.rewrites) json["rewrites"] = *preparation.rewrites;
  if (preparation.revision > 1) json["rewrite_revision"] = preparation.revision;
  if (preparation.approximate) json["approximate"] = true;
  if (!preparation.imports) json["imports"] = false;
  if (preparation.opset) json["opset"] = *preparation.opset;
  for (const Factor& factor : preparation.factors)
    json["factors"].push_back({factor.node, factor.slot, factor.exponents.shape(), base64_of(factor.exponents)});
}

Preparation read_preparation(const Json& json) {
  Preparation preparation{.approximate = json.value("approximate", false),
                          .imports = json.value("imports", true),
                          .revision = json.value("rewrite_revision", 1)};
  if (json.contains("rewrites")) preparation.rewrites = json.at("rewrites").get<std::vector<std::string>>();
  if (json.contains("opset")) preparation.opset = json.at("opset").get<std::int64_t>();
  for (const Json& entry : json.value("factors", Json::array()))
    preparation.factors.push_back({entry.at(0), entry.at(1), from_base64(ElemType::int8, entry.at(2), entry.at(3))});
  return preparation;
}

Json write_notation(const Notation& notation) {
  Json json{{"format", to_string(notation.format)},
            {"contrib_qdq", notation.contrib_qdq},
            {"dedicated_pairs", notation.dedicated_pairs},
            {"float_weights", notation.float_weights}};
  if (notation.fused_attention) json["fused_attention"] = true;
  return json;
}

Notation read_notation(const Json& json) {
  return {parse_format(json.at("format").get<std::string>()), json.at("contrib_qdq"), json.at("dedicated_pairs"),
          json.at("float_weights"), json.value("fused_attention", false)};
}

Json write_quantizer(const Quantizer& quantizer) {
  const Encoding& encoding = quantizer.encoding;
  Json json{{"kind", kind_names.at(static_cast<std::size_t>(quantizer.kind))},
            {"type", to_string(encoding.type)},
            {"codes", {encoding.codes.min, encoding.codes.max}},
            {"scales", encoding.scales},
            {"zero_point", encoding.zero_point}};
  if (encoding.axis) json["axis"] = *encoding.axis;
  if (!encoding.zero_points.empty()) json["zero_points"] = encoding.zero_points;
  if (quantizer.range) json["range"] = {quantizer.range->min, quantizer.range->max};
  if (quantizer.pair_sum_limit) json["pair_sum_limit"] = *quantizer.pair_sum_limit;
  if (!quantizer.corrections.empty()) json["corrections"] = quantizer.corrections;
  if (encoding.block != 0) json["block"] = encoding.block;
  if (quantizer.codes) json["rounded"] = {{"shape", quantizer.codes->shape()}, {"base64", base64_of(*quantizer.codes)}};
  return json;
}

bool are_codes(const std::vector<std::int32_t>& numbers, const CodeRange& codes) {
  return std::ranges::all_of(numbers, [&](std::int32_t number) { return number >= codes.min && number <= codes.max; });
}

void require_sound(const Quantizer& quantizer) {
  const Encoding& encoding = quantizer.encoding;
  if (!encoding.zero_points.empty() &&
      (encoding.zero_points.size() != encoding.scales.size() || !are_codes(encoding.zero_points, encoding.codes)))
    fail("a quantizer's zero points are not one code for each scale");
  const auto [least, most] = codes_of(encoding.type);
  if (!std::ranges::is_sorted(std::array{least, encoding.codes.min, encoding.zero_point, encoding.codes.max, most}))
    fail("a quantizer's codes do not fit {}", to_string(encoding.type));
  if (!std::ranges::all_of(encoding.scales, [](float scale) { return std::isfinite(scale) && scale > 0; }))
    fail("a scale is not a positive number");
  if (!std::ranges::all_of(quantizer.corrections, [](float value) { return std::isfinite(value); }))
    fail("a correction is not finite");
  if (quantizer.pair_sum_limit && (*quantizer.pair_sum_limit < 2 || encoding.type != ElemType::int8))
    fail("a pair_sum_limit is impossible");
}

Quantizer read_quantizer(const Json& json) {
  const auto kind =
      static_cast<std::size_t>(std::ranges::find(kind_names, json.at("kind").get<std::string>()) - kind_names.begin());
  if (kind == kind_names.size()) fail("{} is no kind of quantizer", json.at("kind").dump());
  Quantizer quantizer{static_cast<Quantizer::Kind>(kind),
                      {find_elem_type(json.at("type").get<std::string>()).value_or(ElemType::undefined),
                       {json.at("codes").at(0), json.at("codes").at(1)},
                       json.at("scales"),
                       json.at("zero_point")}};
  Encoding& encoding = quantizer.encoding;
  if (json.contains("axis")) encoding.axis = json.at("axis").get<int>();
  if (json.contains("pair_sum_limit")) quantizer.pair_sum_limit = json.at("pair_sum_limit").get<int>();
  quantizer.corrections = json.value("corrections", std::vector<float>{});
  encoding.zero_points = json.value("zero_points", std::vector<std::int32_t>{});
  if (json.contains("range")) quantizer.range = {json.at("range").at(0), json.at("range").at(1)};
  require_sound(quantizer);
  encoding.block = json.value("block", 0);
  if (encoding.block != 0 && !is_block_size(encoding.block)) fail("a block cannot hold {} weights", encoding.block);
  if (!json.contains("rounded")) return quantizer;
  const Tensor codes = from_base64(encoding.type, json.at("rounded").at("shape"), json.at("rounded").at("base64"));
  if (!are_codes(to_vector<std::int32_t>(codes), encoding.codes)) fail("a weight is outside its quantizer's codes");
  quantizer.codes = codes;
  return quantizer;
}

Json write_kernel(const PortablePlan& portable, const Kernel& kernel) {
  const NodeName& node = portable.nodes.at(kernel.node);
  Json json{{"node", node.key},
            {"name", node.name},
            {"op", node.op},
            {"precision", to_string(kernel.precision)},
            {"is_layer", kernel.is_layer},
            {"reason", kernel.reason.text}};
  if (kernel.absorbed != NodeId::none) json["absorbs"] = portable.nodes.at(kernel.absorbed).key;
  for (const Rescale& rescale : kernel.rescales) {
    json["multipliers"].push_back(rescale.multiplier);
    json["shifts"].push_back(rescale.shift);
  }
  return json;
}

Json write_fusion(const PortablePlan& portable, const Fusion& fusion) {
  Json json{{"rule", fusion.rule}, {"nodes", Json::array()}, {"interior", Json::array()}};
  for (const NodeId member : fusion.members) {
    const std::string& key = portable.nodes.at(member).key;
    json["nodes"].push_back(key);
    if (fusion.interior.contains(member))
      json["interior"].push_back({{"node", key}, {"quantizer", fusion.interior.at(member)}});
  }
  return json;
}

class PlanReader {
 public:
  PortablePlan read(const Json& json) && {
    Plan& plan = portable_.plan;
    plan.fingerprint = json.at("fingerprint");
    plan.notation = read_notation(json.at("notation"));
    for (const Json& entry : list(json, "quantizers")) plan.add(read_quantizer(entry));
    for (const Json& entry : list(json, "kernels")) plan.kernels.push_back(read_kernel(entry));
    for (const Json& entry : json.value("fusions", Json::array())) plan.fusions.push_back(read_fusion(entry));
    plan.integer_ports = json.value("integer_ports", std::set<std::string>{});
    plan.multiplier_bits = json.value("multiplier_bits", 0);
    portable_.preparation = read_preparation(json);
    for (const Json& entry : list(json, "values")) {
      const auto id = static_cast<ValueId>(portable_.values.size());
      portable_.values[id] = entry.at("value");
      plan.values[id] = quantizer(entry);
    }
    for (const Json& entry : list(json, "uses")) plan.uses[use(entry)] = quantizer(entry);
    for (const Json& entry : list(json, "guarded")) plan.guarded.push_back(use(entry));
    for (const Json& entry : list(json, "bias_ranks")) plan.bias_ranks[use(entry)] = entry.at("rank");
    for (const Json& entry : json.value("corrections", Json::array()))
      plan.corrections[use(entry)] = entry.at("add").get<std::vector<float>>();
    return std::move(portable_);
  }

 private:
  static const Json::array_t& list(const Json& json, const char* key) {
    return json.at(key).get_ref<const Json::array_t&>();
  }

  Kernel read_kernel(const Json& entry) {
    const NodeId id = node(entry.at("node"));
    portable_.nodes[id].name = entry.at("name");
    portable_.nodes[id].op = entry.at("op");
    Kernel kernel{id,
                  entry.contains("absorbs") ? node(entry.at("absorbs")) : NodeId::none,
                  parse_precision(entry.at("precision").get<std::string>()),
                  entry.at("is_layer"),
                  {entry.at("reason")}};
    for (std::size_t i = 0; entry.contains("multipliers") && i < list(entry, "multipliers").size(); ++i)
      kernel.rescales.push_back({entry.at("multipliers").at(i), entry.at("shifts").at(i)});
    return kernel;
  }

  Fusion read_fusion(const Json& entry) {
    Fusion fusion{entry.at("rule").get<std::string>()};
    for (const Json& member : list(entry, "nodes")) fusion.members.push_back(node(member));
    for (const Json& inner : list(entry, "interior")) fusion.interior[node(inner.at("node"))] = quantizer(inner);
    return fusion;
  }

  NodeId node(const Json& key) {
    const auto [known, is_new] = ids_.try_emplace(key, static_cast<NodeId>(ids_.size()));
    if (is_new) portable_.nodes[known->second].key = known->first;
    return known->second;
  }

  Use use(const Json& entry) { return {node(entry.at("node")), entry.at("input")}; }

  QuantizerId quantizer(const Json& entry) const {
    const std::size_t index = entry.at("quantizer");
    if (index >= portable_.plan.quantizers.size()) fail("there is no quantizer {}", index);
    return static_cast<QuantizerId>(index);
  }

  PortablePlan portable_;
  std::map<std::string, NodeId> ids_;
};

}  // namespace

std::string serialize(const PortablePlan& portable) {
  const Plan& plan = portable.plan;
  Json json = plan_format.header();
  json["fingerprint"] = plan.fingerprint;
  json["notation"] = write_notation(plan.notation);
  write_preparation(portable.preparation, json);
  json["multiplier_bits"] = plan.multiplier_bits;
  json["integer_ports"] = plan.integer_ports;
  for (const char* list :
       {"kernels", "fusions", "values", "uses", "guarded", "bias_ranks", "corrections", "quantizers"})
    json[list] = Json::array();
  for (const Kernel& kernel : plan.kernels) json["kernels"].push_back(write_kernel(portable, kernel));
  for (const Fusion& fusion : plan.fusions) json["fusions"].push_back(write_fusion(portable, fusion));
  const auto add_use = [&](const char* list, Use use) -> Json& {
    return json[list].emplace_back(Json{{"node", portable.nodes.at(use.node).key}, {"input", use.slot}});
  };
  for (const auto& [id, quantizer] : plan.values)
    json["values"].push_back({{"value", portable.values.at(id)}, {"quantizer", quantizer}});
  for (const auto& [use, quantizer] : plan.uses) add_use("uses", use)["quantizer"] = quantizer;
  for (const Use use : plan.guarded) add_use("guarded", use);
  for (const auto& [use, rank] : plan.bias_ranks) add_use("bias_ranks", use)["rank"] = rank;
  for (const auto& [use, added] : plan.corrections) add_use("corrections", use)["add"] = added;
  // Ids, which order these, are not stored.
  for (const char* list : {"values", "uses", "bias_ranks", "corrections"})
    std::ranges::sort(json[list].get_ref<Json::array_t&>());
  std::ranges::transform(plan.quantizers, std::back_inserter(json["quantizers"]), write_quantizer);
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

PortablePlan parse_plan(std::string_view text) {
  return plan_format.parse<Json>(text, [](const Json& json) { return PlanReader().read(json); });
}

PortablePlan load_plan(const Path& path) {
  const Bytes file = map_file(path);
  return within(fmt::format("'{}'", path.string()), [&] { return parse_plan(file.view); });
}

std::string serialize(const Rescaling& rescaling) {
  Json json = rescaling_format.header();
  json["fingerprint"] = rescaling.fingerprint;
  write_preparation(rescaling.preparation, json);
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Rescaling parse_rescaling(std::string_view text) {
  return rescaling_format.parse<Json>(
      text, [](const Json& json) { return Rescaling{json.at("fingerprint"), read_preparation(json)}; });
}

}  // namespace bitwright
