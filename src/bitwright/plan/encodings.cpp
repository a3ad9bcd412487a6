#include "bitwright/plan/encodings.h"

#include <re2/re2.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "bitwright/core/error.h"
#include "bitwright/core/json.h"
#include "bitwright/core/text.h"
#include "bitwright/graph/names.h"

namespace bitwright {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::size_t most_bytes = 1 << 30;

/// Throws `Error` for numbers that cannot be.
Encoding checked(ElemType type, const std::vector<double>& scales, std::vector<double> zeros) {
  Encoding encoding{type, codes_of(type)};
  if (zeros.size() <= 1) zeros.resize(scales.size(), zeros.empty() ? 0 : zeros[0]);
  if (scales.empty() || zeros.size() != scales.size())
    fail("it has {} scales and {} offsets; give one of each, or as many", scales.size(), zeros.size());
  for (std::size_t i = 0; i < scales.size(); ++i) {
    if (!(scales[i] > 0 && std::isnormal(static_cast<float>(scales[i]))))
      fail("its scale is {}; give a positive number", scales[i]);
    if (!(zeros[i] >= encoding.codes.min && zeros[i] <= encoding.codes.max && zeros[i] == std::round(zeros[i])))
      fail("its zero point would be {}, which is no {}; give a range that holds 0", zeros[i], to_string(type));
    encoding.scales.push_back(static_cast<float>(scales[i]));
    encoding.zero_points.push_back(static_cast<std::int32_t>(zeros[i]));
  }
  encoding.zero_point = encoding.zero_points[0];
  if (std::ranges::count(encoding.zero_points, encoding.zero_point) == std::ssize(scales)) encoding.zero_points.clear();
  return encoding;
}

/// AIMET's offset is the negated zero point of the unsigned type.
std::optional<Encoding> from_offsets(int bits, bool symmetric, const std::vector<double>& scales,
                                     std::vector<double> offsets) {
  if (bits != 8 && bits != 16) return std::nullopt;
  const double middle = 1 << (bits - 1);
  const bool is_signed = symmetric && std::ranges::count(offsets, 0) == 0;
  // A strictly symmetric grid lacks the lowest code, so its offset is one nearer to 0.
  for (double& offset : offsets) offset = is_signed && offset == 1 - middle ? 0 : -offset - (is_signed ? middle : 0);
  return checked(parse_code_type(fmt::format("{}int{}", is_signed ? "" : "u", bits)), scales, std::move(offsets));
}

std::vector<double> numbers(const Json& json) {
  return json.is_array() ? json.get<std::vector<double>>() : std::vector{json.get<double>()};
}

/// Version 0.6.1 has a table per channel.
std::optional<Encoding> read_channels(const Json& channels) {
  const Json& first = channels.at(0);
  if (first.value("dtype", "int") != "int") return std::nullopt;
  std::vector<double> scales;
  std::vector<double> offsets;
  for (const Json& channel : channels) {
    scales.push_back(channel.at("scale"));
    offsets.push_back(channel.at("offset"));
  }
  return from_offsets(first.at("bitwidth"), first.at("is_symmetric") == "True" || first.at("is_symmetric") == true,
                      scales, offsets);
}

std::optional<Encoding> read_entry(const Json& entry) {
  if (entry.value("block_size", 0) != 0) return std::nullopt;
  if (!entry.contains("output_dtype")) {
    if (entry.at("dtype") != "INT") return std::nullopt;
    return from_offsets(entry.at("bw"), entry.at("is_sym"), numbers(entry.at("scale")), numbers(entry.at("offset")));
  }
  const ElemType type = find_elem_type(entry.at("output_dtype").get<std::string>()).value_or(ElemType::undefined);
  if (is_float(type) || !is_numeric(type) || (bit_width(type) != 8 && bit_width(type) != 16) ||
      entry.at("y_scale").is_object())
    return std::nullopt;
  const Json zeros = entry.value("y_zero_point", Json());
  Encoding encoding =
      checked(type, numbers(entry.at("y_scale")), zeros.is_null() ? std::vector<double>{} : numbers(zeros));
  if (encoding.scales.size() > 1 && entry.contains("axis")) encoding.axis = entry.at("axis").get<int>();
  return encoding;
}

void read_section(const Json& section, bool of_parameters, Encodings& encodings) {
  for (const auto& [key, entry] : section.items()) {
    const std::string name = section.is_object() ? key : entry.at("name").get<std::string>();
    within(fmt::format("the tensor '{}'", name), [&] {
      try {
        // A bias's encoding follows from its layer's.
        if (entry.is_object() && entry.value("output_dtype", "") == "int32") return;
        const auto encoding = section.is_object() ? read_channels(entry) : read_entry(entry);
        if (!encoding) return encodings.skipped.push_back(name);
        if (!encodings.tensors.emplace(name, *encoding).second) fail("it is listed twice; keep one");
        if (of_parameters) encodings.parameters.insert(name);
      } catch (const Json::exception& error) {
        fail("a field is missing or of the wrong type ({}); export the encodings again", error.what());
      }
    });
  }
}

Encodings parse_aimet(std::string_view text) {
  const auto shallow = [](int depth, Json::parse_event_t, const Json&) {
    if (depth > 16) fail("this nests too deep to be AIMET's encodings; check the path");
    return true;
  };
  Encodings encodings;
  try {
    const Json json = Json::parse(text, shallow);
    const std::string version = json.value("version", "0.6.1");
    if (!RE2::PartialMatch(version, R"(^[012]\.)"))
      fail("its version is {}, and Bitwright reads 0.6.1 to 2.1; export it in one of those", version);
    for (const char* section : {"activation_encodings", "param_encodings", "encodings"})
      read_section(json.value(section, Json::array()), section == std::string_view("param_encodings"), encodings);
  } catch (const Json::exception& error) {
    fail("this is neither AIMET's encodings nor a TensorRT calibration cache ({}); export it again", error.what());
  }
  return encodings;
}

Encodings parse_tensorrt_cache(std::string_view text) {
  static const RE2 entry(R"((.+?): +([0-9a-fA-F]{1,8})\s*)", RE2::Latin1);
  static const RE2 blank(R"(\s*)");
  Encodings encodings;
  const std::vector<std::string> lines = split(text, '\n');
  if (RE2::PartialMatch(lines[0], R"(\r.)"))
    fail("its lines end in a bare carriage return; save it with Unix or Windows line ends");
  for (std::size_t i = 1; i < lines.size(); ++i) {
    std::string name;
    std::uint32_t bits = 0;
    if (RE2::FullMatch(lines[i], blank)) continue;
    within(fmt::format("line {}", i + 1), [&] {
      if (!RE2::FullMatch(lines[i], entry, &name, RE2::Hex(&bits)))
        fail("this is not 'name: hexadecimal scale'; write the cache again");
      // TensorRT writes 0, infinity and NaN for tensors such as masks.
      const auto scale = std::bit_cast<float>(bits);
      if (!std::isnormal(scale)) return encodings.skipped.push_back(name);
      const Encoding encoding = checked(ElemType::int8, {scale}, {});
      if (encodings.tensors.emplace(name, encoding).first->second != encoding)
        fail("'{}' has another scale above; keep one", name);
    });
  }
  return encodings;
}

}  // namespace

Encodings parse_encodings(std::string_view text) {
  if (text.size() > most_bytes) fail("the file is larger than the limit of {}; check the path", byte_size(most_bytes));
  static const RE2 header(R"(^(?:\x{FEFF})?\s*(TRT-))");
  std::string_view start;
  Encodings encodings = RE2::PartialMatch(text, header, &start)
                            ? parse_tensorrt_cache(text.substr(start.data() - text.data()))
                            : parse_aimet(text);
  if (encodings.tensors.empty())
    fail("it holds no encoding of 8 or 16 bits; give AIMET's encodings or a TensorRT calibration cache");
  return encodings;
}

Encodings load_encodings(const Path& path) {
  const Bytes file = map_file(path);
  const std::string source = fmt::format("'{}'", path.string());
  Encodings encodings = within(source, [&] { return parse_encodings(file.view); });
  encodings.source = source;
  return encodings;
}

Encodings encodings_of(const Model& model, const Plan& plan) {
  const ValueNames names = unique_value_names(model);
  Encodings encodings;
  const auto add = [&](ValueId id, QuantizerId quantizer) {
    if (plan[quantizer].encoding.type == ElemType::int32) return;
    encodings.tensors.emplace(names.of.at(id), plan[quantizer].encoding);
    if (model.constant(id)) encodings.parameters.insert(names.of.at(id));
  };
  for (const auto& [id, quantizer] : plan.values) add(id, quantizer);
  for (const auto& [use, quantizer] : plan.uses) add(model[use.node].input(use.slot), quantizer);
  return encodings;
}

std::string serialize(const Encodings& encodings) {
  Json json{{"version", "1.0.0"},
            {"activation_encodings", Json::array()},
            {"param_encodings", Json::array()},
            {"excluded_layers", Json::array()}};
  for (const auto& [name, encoding] : encodings.tensors) {
    if (encoding.type == ElemType::float8)
      fail("AIMET's encodings have no form for the 8-bit floats of '{}'; save the plan instead", name);
    const std::int32_t least = codes_of(encoding.type).min;
    std::vector<std::int32_t> offsets;
    for (std::size_t i = 0; i < encoding.scales.size(); ++i) offsets.push_back(least - encoding.zero(i));
    json[encodings.parameters.contains(name) ? "param_encodings" : "activation_encodings"].push_back(
        {{"name", name},
         {"enc_type", encoding.scales.size() > 1 ? "PER_CHANNEL" : "PER_TENSOR"},
         {"dtype", "INT"},
         {"bw", bit_width(encoding.type)},
         {"is_sym", least < 0 && std::ranges::count(offsets, least) == std::ssize(offsets)},
         {"scale", encoding.scales},
         {"offset", offsets}});
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace bitwright
