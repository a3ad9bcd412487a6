#include "bitwright/tflite/carried.h"

#include <boost/algorithm/hex.hpp>

#include <cstring>
#include <limits>

#include "bitwright/core/error.h"
#include "bitwright/core/json.h"
#include "bitwright/core/lists.h"

namespace bitwright::tflite {
namespace {

constexpr int carried_version = 1;

/// The directory of a zip says where its files are, by offsets that some readers count from the very first byte.
struct ZipDirectory {
  /// These are where the offsets lie. The last is that of the directory itself.
  std::vector<std::size_t> fields;
  std::size_t start = 0;
};

template <class T>
T number_at(std::string_view bytes, std::size_t position) {
  T number{};
  std::memcpy(&number, bytes.data() + position, sizeof(T));
  return number;
}

std::optional<ZipDirectory> directory_of(std::string_view bytes) {
  constexpr std::size_t end_size = 22;
  constexpr std::size_t entry_size = 46;
  const std::size_t end = bytes.rfind("PK\5\6");
  if (end == std::string_view::npos || end + end_size > bytes.size() ||
      end + end_size + number_at<std::uint16_t>(bytes, end + 20) != bytes.size() ||
      number_at<std::uint32_t>(bytes, end + 12) > end)
    return std::nullopt;
  ZipDirectory directory{{}, end - number_at<std::uint32_t>(bytes, end + 12)};
  for (std::size_t entry = directory.start; entry != end;) {
    if (entry + entry_size > end || !bytes.substr(entry).starts_with("PK\1\2")) return std::nullopt;
    directory.fields.push_back(entry + 42);
    entry += entry_size + number_at<std::uint16_t>(bytes, entry + 28) + number_at<std::uint16_t>(bytes, entry + 30) +
             number_at<std::uint16_t>(bytes, entry + 32);
  }
  directory.fields.push_back(end + 16);
  return directory;
}

void shift_offsets(std::string& bytes, const ZipDirectory& directory, std::uint32_t shift) {
  for (const std::size_t field : directory.fields) {
    const std::uint32_t offset = number_at<std::uint32_t>(bytes, field) + shift;
    std::memcpy(&bytes[field], &offset, sizeof(offset));
  }
}

}  // namespace

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FusedLstm, cell_clip, is_time_major, scales, zero_points)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Carried, metadata, archive, signature, input_names, output_names, dynamic_layers,
                                   lstms)

float FusedLstm::cell_bound() const {
  const float clip = cell_clip > 0 ? cell_clip : std::numeric_limits<float>::infinity();
  // The codes of a cell may end before its clip.
  return scales.empty() ? clip : std::min(clip, INT16_MAX * scales.back());
}

std::string serialize(const Carried& carried) {
  Carried printable = carried;
  for (auto& [name, bytes] : printable.metadata) bytes = boost::algorithm::hex(bytes);
  printable.archive = boost::algorithm::hex(printable.archive);
  nlohmann::json json = printable;
  json["version"] = carried_version;
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

Carried parse_carried(std::string_view text) {
  const auto json = nlohmann::json::parse(text, nullptr, false);
  if (json.is_object() && json.value("version", nlohmann::json()) > carried_version)
    fail("its metadata '{}' is from a newer Bitwright; upgrade", carried_key);
  try {
    Carried carried = json;
    for (auto& [name, bytes] : carried.metadata) bytes = boost::algorithm::unhex(bytes);
    carried.archive = boost::algorithm::unhex(carried.archive);
    return carried;
  } catch (const std::exception&) {
    fail("its metadata '{}' is damaged; start from the TFLite file again", carried_key);
  }
}

std::string archive_of(std::string_view file) {
  const auto directory = directory_of(file);
  if (!directory) return {};
  const auto offsets = transformed(directory->fields, std::bind_front(number_at<std::uint32_t>, file));
  const std::uint32_t first = std::ranges::min(offsets);
  if (offsets.back() - first > directory->start) return {};
  std::string moved(file);
  shift_offsets(moved, *directory, -first);
  return moved.substr(directory->start - (offsets.back() - first));
}

void append_archive(std::string& file, std::string archive) {
  if (const auto directory = directory_of(archive))
    shift_offsets(archive, *directory, static_cast<std::uint32_t>(file.size()));
  file += archive;
}

}  // namespace bitwright::tflite
