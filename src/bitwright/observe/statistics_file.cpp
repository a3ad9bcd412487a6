#include <fmt/compile.h>
#include <fmt/ranges.h>

#include <limits>

#include "bitwright/core/error.h"
#include "bitwright/core/json.h"
#include "bitwright/core/stored_json.h"
#include "bitwright/observe/statistics.h"

namespace bitwright {
namespace {

using Json = nlohmann::json;

constexpr StoredFormat statistics_format{"statistics", 1, "'bitwright calibrate'"};

// The numbers are printed straight into the text: a tree of a million JSON values would take longer than many a
// calibration.
void write(const std::optional<Range>& range, fmt::appender out) {
  if (range) {
    fmt::format_to(out, FMT_COMPILE("[{},{}]"), static_cast<double>(range->min), static_cast<double>(range->max));
  } else {
    fmt::format_to(out, "null");
  }
}

/// Leaves the object open.
void write(const Extent& extent, fmt::appender out) {
  fmt::format_to(out, FMT_COMPILE(R"({{"count":{},"sum":[{},{}],"range":)"), extent.count,
                 static_cast<std::int64_t>(extent.sum >> 64), static_cast<std::uint64_t>(extent.sum));
  write(extent.range, out);
  if (extent.moving_average) write(extent.moving_average, fmt::format_to(out, R"(,"moving_average":)"));
}

void write(const Histogram::Side& side, fmt::appender out) {
  fmt::format_to(out, FMT_COMPILE(R"({{"first_key":{},"counts":[{}]}})"), side.first_key, fmt::join(side.counts, ","));
}

void write(const TensorStatistics& tensor, fmt::appender out) {
  write(tensor.whole, out);
  fmt::format_to(out, R"(,"non_finite":{},"channels":[)", tensor.non_finite);
  for (const Extent& channel : tensor.channels) {
    if (&channel != tensor.channels.data()) *out = ',';
    write(channel, out);
    *out = '}';
  }
  *out = ']';
  if (tensor.histogram) {
    write(tensor.histogram->side(false), fmt::format_to(out, R"(,"histogram":{{"positive":)"));
    write(tensor.histogram->side(true), fmt::format_to(out, R"(,"negative":)"));
    *out = '}';
  }
  *out = '}';
}

std::uint64_t read_count(const Json& json) {
  if (!json.is_number_unsigned()) fail("a count is not a whole number of 0 or more");
  return json.get<std::uint64_t>();
}

std::optional<Range> read_range(const Json& json) {
  if (json.is_null()) return std::nullopt;
  const auto [low, high] = json.get<std::pair<double, double>>();
  constexpr double largest = std::numeric_limits<float>::max();
  if (!(-largest <= low && low <= high && high <= largest)) fail("its range [{}, {}] is impossible", low, high);
  return Range{static_cast<float>(low), static_cast<float>(high)};
}

Extent read_extent(const Json& json) {
  const auto [high, low] = json.at("sum").get<std::pair<std::int64_t, std::uint64_t>>();
  Extent extent{read_range(json.at("range")), read_range(json.value("moving_average", Json())),
                read_count(json.at("count")), static_cast<__int128_t>(high) << 64 | low};
  if (extent.range.has_value() != (extent.count > 0)) fail("its range and its count disagree");
  return extent;
}

TensorStatistics read_tensor(const Json& json) {
  TensorStatistics tensor{read_extent(json), read_count(json.at("non_finite"))};
  for (const Json& channel : json.at("channels")) tensor.channels.push_back(read_extent(channel));
  if (!json.contains("histogram")) return tensor;
  Histogram& histogram = tensor.histogram.emplace();
  std::uint64_t uncounted = tensor.whole.count;
  for (const bool negative : {false, true}) {
    const Json& stored = json.at("histogram").at(negative ? "negative" : "positive");
    Histogram::Side side{static_cast<std::uint32_t>(read_count(stored.at("first_key")))};
    for (const Json& count : stored.at("counts")) {
      if (side.counts.emplace_back(read_count(count)) > uncounted) fail("its histogram holds more than its count");
      uncounted -= side.counts.back();
    }
    histogram.add_side(negative, side);
  }
  return tensor;
}

Statistics read_statistics(const Json& json) {
  Statistics statistics{json.at("fingerprint"), read_count(json.at("batches")), read_count(json.at("samples")),
                        json.at("moving_average")};
  statistics.rewrite_revision = json.value("rewrite_revision", 1);
  for (const auto& [name, tensor] : json.at("tensors").get_ref<const Json::object_t&>()) {
    statistics.tensors[name] = within(fmt::format("tensor '{}'", name), [&] { return read_tensor(tensor); });
  }
  return statistics;
}

}  // namespace

std::string serialize(const Statistics& statistics) {
  auto header = statistics_format.header();
  header.update({{"fingerprint", statistics.fingerprint},
                 {"batches", statistics.batches},
                 {"samples", statistics.samples},
                 {"moving_average", statistics.has_moving_average}});
  if (statistics.rewrite_revision > 1) header["rewrite_revision"] = statistics.rewrite_revision;
  std::string fields = header.dump();
  fields.pop_back();
  fmt::memory_buffer text;
  const fmt::appender out = fmt::format_to(fmt::appender(text), R"({},"tensors":{{)", fields);
  for (const char* comma = ""; const auto& [name, tensor] : statistics.tensors) {
    const std::string key = Json(name).dump(-1, ' ', false, Json::error_handler_t::replace);
    write(tensor, fmt::format_to(out, "{}{}:", std::exchange(comma, ","), key));
  }
  fmt::format_to(out, "}}}}\n");
  return fmt::to_string(text);
}

Statistics parse_statistics(std::string_view text) { return statistics_format.parse<Json>(text, read_statistics); }

Statistics load_statistics(const Path& path) {
  const Bytes file = map_file(path);
  return within(fmt::format("'{}'", path.string()), [&] { return parse_statistics(file.view); });
}

}  // namespace bitwright
