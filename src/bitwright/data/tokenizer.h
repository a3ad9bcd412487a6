/// Turning text into token ids and back, with Hugging Face's `tokenizers`, which runs in a Python of its own.
#pragma once

#include <span>

#include "bitwright/data/dataset.h"

namespace bitwright {

/// It holds one text, or a pair.
using TextSample = std::vector<std::string>;

struct Tokens {
  Ints ids;
  /// Each says which text of a pair its token is from.
  Ints type_ids;
};

class Tokenizer {
 public:
  /// Takes the file that the options name, or else the model's own. Throws `Error` if there is none.
  Tokenizer(const Model& model, const DataOptions& options);

  const Path& file() const { return file_; }
  /// A limit of 0 cuts nothing off.
  std::vector<Tokens> encode(std::span<const TextSample> texts, bool adds_special_tokens,
                             std::int64_t most_tokens = 0) const;
  std::vector<std::string> decode(std::span<const Ints> sequences) const;

 private:
  Path file_;
  std::string python_;
};

}  // namespace bitwright
