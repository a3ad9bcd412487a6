#include <boost/locale/encoding_utf.hpp>
#include <fmt/ranges.h>
#include <zip.h>

#include <deque>
#include <memory>

#include "bitwright/core/error.h"
#include "bitwright/core/files.h"
#include "bitwright/core/metrics.h"
#include "bitwright/data/memory.h"

namespace bitwright {
namespace {

/// Returns NumPy's name for the type, and the elements as it stores them.
std::pair<std::string, std::string> stored_form(const Tensor& tensor) {
  const ElemType type = tensor.type();
  if (type == ElemType::string) {
    const auto texts = transformed(
        tensor.strings(), [](const std::string& text) { return boost::locale::conv::utf_to_utf<char32_t>(text); });
    std::size_t width = 1;
    for (const std::u32string& text : texts) width = std::max(width, text.size());
    std::u32string all;
    for (const std::u32string& text : texts) all.append(text).append(width - text.size(), 0);
    return {fmt::format("<U{}", width), {reinterpret_cast<const char*>(all.data()), all.size() * sizeof(char32_t)}};
  }
  if (!is_numeric(type) || type == ElemType::bfloat16) fail("NumPy has no type {}; use float32", to_string(type));
  return {fmt::format("<{}{}", to_string(type)[0], bit_width(type) / 8), std::string(tensor.bytes())};
}

std::string npy_of(const Tensor& tensor) {
  using namespace std::string_literals;
  const auto [type, elements] = stored_form(tensor);
  std::string header = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}{})}}", type,
                                   fmt::join(tensor.shape(), ", "), tensor.rank() == 1 ? "," : "");
  constexpr std::size_t alignment = 64;
  constexpr std::size_t prefix = 10;
  header.resize((prefix + header.size() + alignment) / alignment * alignment - prefix, ' ');
  header.back() = '\n';
  std::string bytes =
      "\x93NUMPY\x01\x00"s + static_cast<char>(header.size() % 256) + static_cast<char>(header.size() / 256);
  return bytes.append(header).append(elements);
}

}  // namespace

std::string npz_of(const std::map<std::string, Tensor>& tensors, bool keeps_types) {
  using namespace std::string_literals;
  // libzip writes no archive without entries.
  if (tensors.empty()) return "PK\x05\x06"s + std::string(18, '\0');
  const TemporaryFolder folder;
  const Path path = folder.path() / "tensors.npz";
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive(zip_open(path.c_str(), ZIP_CREATE, nullptr), zip_discard);
  const auto require = [&](bool succeeded) {
    if (!succeeded) refuse_full_temporary_folder("the tensors");
  };
  require(archive != nullptr);
  std::deque<std::string> contents;
  for (const auto& [name, tensor] : tensors) {
    const std::string& bytes = contents.emplace_back(npy_of(keeps_types ? tensor : single_precision(tensor)));
    const zip_int64_t index =
        zip_file_add(archive.get(), (name + ".npy").c_str(),
                     zip_source_buffer(archive.get(), bytes.data(), bytes.size(), 0), ZIP_FL_ENC_GUESS);
    require(index >= 0 && zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0);
  }
  require(zip_close(archive.get()) == 0);
  std::ignore = archive.release();
  return std::string(map_file(path).view);
}

}  // namespace bitwright
