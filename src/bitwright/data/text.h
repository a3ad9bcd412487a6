/// Samples of text, from a plain file or one in JSON Lines.
#pragma once

#include "bitwright/data/source.h"
#include "bitwright/data/tokenizer.h"

namespace bitwright {

bool is_text_file(const Path& path);

/// Returns the sample on each line that is not blank. Throws `Error` naming a line that holds none.
std::vector<TextSample> read_lines(const Path& file);
/// Returns a plain file's whole text, or the samples of JSON Lines with a blank line between.
std::string read_running_text(const Path& file);

/// Returns how many tokens the model's configs allow, if they say.
std::optional<std::int64_t> most_tokens_of(const Model& model);

/// Gives a text encoder one record for each line.
RecordSet text_records(const Path& file, const Model& model, const DataOptions& options);

}  // namespace bitwright
