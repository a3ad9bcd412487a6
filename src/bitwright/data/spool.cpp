#include <cerrno>
#include <fstream>
#include <system_error>

#include "bitwright/core/error.h"
#include "bitwright/data/memory.h"

namespace bitwright {
namespace {

class SpooledDataset final : public Dataset {
 public:
  /// The folder goes at once, and the open file outlives it.
  SpooledDataset()
      : file_(TemporaryFolder().path() / "samples", std::ios::in | std::ios::out | std::ios::trunc | std::ios::binary) {
  }

  void add(Batch batch) {
    Entry entry{.offset = file_.tellp()};
    std::erase_if(batch.inputs, [&](const auto& input) {
      const auto& [name, tensor] = input;
      if (tensor.type() == ElemType::string) return false;
      entry.stored.push_back({name, tensor.type(), tensor.shape()});
      file_ << tensor.bytes();
      return true;
    });
    file_.flush();
    require_sound_file();
    entry.rest = std::move(batch);
    entries_.push_back(std::move(entry));
  }

  std::size_t size() const override { return entries_.size(); }

  Batch read(std::size_t index) override {
    const Entry& entry = entries_.at(index);
    Batch batch = entry.rest;
    file_.seekg(entry.offset);
    for (const auto& [name, type, shape] : entry.stored) {
      std::string bytes(byte_count(type, shape), '\0');
      file_.read(bytes.data(), std::ssize(bytes));
      batch.inputs[name] = {type, shape, Bytes::adopt(std::move(bytes))};
    }
    require_sound_file();
    return batch;
  }

 private:
  struct Stored {
    std::string name;
    ElemType type;
    Shape shape;
  };
  struct Entry {
    std::streamoff offset = 0;
    std::vector<Stored> stored;
    /// The labels and strings, which are small.
    Batch rest;
  };

  void require_sound_file() const {
    if (file_) return;
    fail("cannot keep the samples on disk for a second pass: {}; set TMPDIR to a folder with room, or give --eval-data",
         std::generic_category().message(errno));
  }

  std::fstream file_;
  std::vector<Entry> entries_;
};

}  // namespace

std::unique_ptr<Dataset> spool(const BatchStream& stream, Monitor& monitor) {
  auto dataset = std::make_unique<SpooledDataset>();
  while (std::optional<Batch> batch = stream.next()) {
    monitor.progress("reading samples", dataset->size(), stream.size);
    dataset->add(*std::move(batch));
  }
  monitor.progress("reading samples", dataset->size(), dataset->size());
  return dataset;
}

}  // namespace bitwright
