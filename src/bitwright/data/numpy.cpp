#include <boost/locale/encoding_utf.hpp>
#include <re2/re2.h>
#include <zip.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <numeric>
#include <optional>

#include "bitwright/core/error.h"
#include "bitwright/data/source.h"

namespace bitwright {
namespace {

/// Gives exactly `size` bytes from `offset`, or throws.
using ReadBytes = std::function<std::string(std::uint64_t offset, std::size_t size)>;

constexpr std::string_view damaged = "the file is damaged or cut short; save it again with numpy.save or numpy.savez";

struct Header {
  std::string descr;
  ElemType type = ElemType::undefined;
  bool fortran_order = false;
  Shape shape;
  std::uint64_t data_offset = 0;
  /// For text: how many bytes each string is padded to.
  std::size_t text_bytes = 0;

  std::uint64_t bytes_of(const Shape& part) const {
    if (type != ElemType::string) return byte_count(type, part);
    return element_count(Shape{element_count(part), static_cast<std::int64_t>(text_bytes)});
  }
};

ElemType type_of(std::string_view descr) {
  std::string kind;
  int bytes = 0;
  if (!RE2::FullMatch(descr, "[<>|=]?([fiub])([1248])", &kind, &bytes)) return ElemType::undefined;
  if (kind == "b") return bytes == 1 ? ElemType::boolean : ElemType::undefined;
  const std::string_view family = kind == "f" ? "float" : kind == "i" ? "int" : "uint";
  return find_elem_type(fmt::format("{}{}", family, bytes * 8)).value_or(ElemType::undefined);
}

Header read_header(const ReadBytes& read, std::uint64_t file_size) {
  constexpr std::size_t most_header_bytes = 1 << 20;
  static const RE2 descr_field(R"('descr':\s*'([^']*)')");
  static const RE2 shape_field(R"('shape':\s*\(([^)]*)\))");
  static const RE2 extent_item(R"(\s*(\d+)L?\s*,?\s*)");

  const std::string magic = read(0, 8);
  if (!magic.starts_with("\x93NUMPY")) fail("this is not a NumPy array; save it with numpy.save or numpy.savez");
  const std::string length_bytes = read(magic.size(), magic[6] == 1 ? 2 : 4);
  std::size_t length = 0;
  for (std::size_t i = length_bytes.size(); i-- > 0;)
    length = length << 8U | static_cast<unsigned char>(length_bytes[i]);
  if (length > most_header_bytes) fail("{}", damaged);
  const std::string text = read(magic.size() + length_bytes.size(), length);

  Header header{.descr = "a structured type",
                .fortran_order = text.find("'fortran_order': True") != std::string::npos,
                .data_offset = magic.size() + length_bytes.size() + length};
  RE2::PartialMatch(text, descr_field, &header.descr);
  header.type = type_of(header.descr);
  if (std::string kind; RE2::FullMatch(header.descr, R"([<>|=]?([US])([1-9]\d{0,8}))", &kind, &header.text_bytes)) {
    header.type = ElemType::string;
    if (kind == "U") header.text_bytes *= sizeof(char32_t);
  }
  std::string_view extents;
  if (!RE2::PartialMatch(text, shape_field, &extents)) fail("{}", damaged);
  for (std::int64_t extent = 0; RE2::Consume(&extents, extent_item, &extent);) header.shape.push_back(extent);
  if (!extents.empty() || header.data_offset + header.bytes_of(header.shape) > file_size) fail("{}", damaged);
  return header;
}

/// NumPy fills each string with zeros to one width, and keeps Unicode as UTF-32.
std::vector<std::string> padded_strings(std::string_view bytes, std::size_t width, bool is_unicode) {
  std::vector<std::string> strings;
  std::u32string letters(std::min(width, bytes.size()) / sizeof(char32_t), 0);
  for (; !bytes.empty(); bytes.remove_prefix(width)) {
    if (is_unicode) std::memcpy(letters.data(), bytes.data(), width);
    std::string& text =
        strings.emplace_back(is_unicode ? boost::locale::conv::utf_to_utf<char>(letters) : bytes.substr(0, width));
    text.erase(text.find_last_not_of('\0') + 1);
  }
  return strings;
}

Tensor read_block(const ReadBytes& read, const Header& header, std::uint64_t offset, const Shape& shape) {
  if (header.type == ElemType::undefined) {
    fail(
        "it holds '{}', not plain numbers or text (objects are never unpickled); save numbers one file per "
        "shape, and text with astype(str)",
        header.descr);
  }
  std::string bytes = read(header.data_offset + offset, header.bytes_of(shape));
  const bool is_unicode = header.descr.find('U') != std::string::npos;
  if (header.descr.starts_with('>')) {
    const int width = is_unicode ? sizeof(char32_t) : std::max(bit_width(header.type) / 8, 1);
    for (auto element = bytes.begin(); element != bytes.end(); element += width) std::reverse(element, element + width);
  }
  if (header.type == ElemType::string) return {shape, padded_strings(bytes, header.text_bytes, is_unicode)};
  return {header.type, shape, Bytes::adopt(std::move(bytes))};
}

StoredArray open_array(std::string name, const ReadBytes& read, std::uint64_t file_size) {
  const Header header = read_header(read, file_size);
  if (header.shape.empty()) return {std::move(name), {}, [=](auto, auto) { return read_block(read, header, 0, {}); }};
  // The rows of a column-ordered array lie all over the file, so it is read whole, once.
  const auto in_row_order = std::make_shared<std::optional<Tensor>>();
  return {std::move(name), header.shape, [=](std::int64_t begin, std::int64_t end) {
            Shape shape = header.shape;
            if (header.fortran_order) {
              Ints reversal(shape.size());
              std::iota(reversal.rbegin(), reversal.rend(), 0);
              if (!*in_row_order)
                *in_row_order = transposed(read_block(read, header, 0, {shape.rbegin(), shape.rend()}), reversal);
              return (*in_row_order)->rows(begin, end);
            }
            shape[0] = begin;
            const std::uint64_t offset = header.bytes_of(shape);
            shape[0] = end - begin;
            return read_block(read, header, offset, shape);
          }};
}

/// A compressed entry can only be read forwards, so this keeps its place, and starts again to go back.
class ZipEntry {
 public:
  ZipEntry(std::shared_ptr<zip_t> archive, zip_uint64_t index, std::uint64_t size)
      : archive_(std::move(archive)), index_(index), size_(size) {}

  std::string read(std::uint64_t offset, std::size_t size) {
    if (!file_ || offset < position_) {
      file_.reset(zip_fopen_index(archive_.get(), index_, 0));
      position_ = 0;
      if (!file_) fail("{}; save it again with numpy.savez", zip_strerror(archive_.get()));
    }
    while (position_ < offset) next(std::min<std::uint64_t>(offset - position_, chunk));
    std::string bytes = next(size);
    // The checksum is verified only by a read past the end.
    if (char extra = 0; position_ == size_ && zip_fread(file_.get(), &extra, 1) != 0) fail("{}", damaged);
    return bytes;
  }

 private:
  static constexpr std::size_t chunk = 1 << 24;

  /// Grows as data arrives, so that a false size in the archive's directory allocates nothing.
  std::string next(std::size_t size) {
    std::string bytes;
    while (bytes.size() < size) {
      const std::size_t count = std::min(size - bytes.size(), chunk);
      bytes.resize(bytes.size() + count);
      if (std::cmp_not_equal(zip_fread(file_.get(), &bytes[bytes.size() - count], count), count)) fail("{}", damaged);
    }
    position_ += size;
    return bytes;
  }

  std::shared_ptr<zip_t> archive_;
  zip_uint64_t index_;
  std::uint64_t size_;
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file_{nullptr, &zip_fclose};
  std::uint64_t position_ = 0;
};

}  // namespace

StoredArray open_npy(const Path& path) {
  // Not mapped: mapped pages would count as memory in use, more with every sample.
  const auto file = std::make_shared<std::ifstream>(path, std::ios::binary);
  std::error_code error;
  const std::uint64_t file_size = std::filesystem::file_size(path, error);
  if (error || !*file) fail("the file cannot be read; check the path and its permissions");
  const auto read = [file](std::uint64_t offset, std::size_t size) {
    std::string bytes(size, '\0');
    if (!file->seekg(static_cast<std::streamoff>(offset)).read(bytes.data(), std::ssize(bytes))) fail("{}", damaged);
    return bytes;
  };
  return open_array("", read, file_size);
}

std::vector<StoredArray> open_npz(const Path& path) {
  int code = 0;
  zip_t* opened = zip_open(path.c_str(), ZIP_RDONLY, &code);
  if (!opened && (code == ZIP_ER_OPEN || code == ZIP_ER_NOENT))
    fail("the file cannot be read; check the path and its permissions");
  if (!opened) fail("{}", damaged);
  const std::shared_ptr<zip_t> archive(opened, &zip_discard);
  std::vector<StoredArray> arrays;
  for (zip_int64_t index = 0; index < zip_get_num_entries(opened, 0); ++index) {
    zip_stat_t facts;
    if (zip_stat_index(opened, index, 0, &facts) != 0) fail("{}", damaged);
    std::string name = facts.name;
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
    const auto entry = std::make_shared<ZipEntry>(archive, index, facts.size);
    const auto read = [entry](std::uint64_t offset, std::size_t size) { return entry->read(offset, size); };
    arrays.push_back(within(fmt::format("array '{}'", name), [&] { return open_array(name, read, facts.size); }));
  }
  return arrays;
}

}  // namespace bitwright
