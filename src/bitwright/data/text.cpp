#include "bitwright/data/text.h"

#include <fmt/ranges.h>
#include <re2/re2.h>
#include <utf8proc.h>

#include <algorithm>
#include <numeric>

#include "bitwright/core/text.h"
#include "bitwright/data/decoder.h"
#include "bitwright/onnx/config_file.h"

namespace bitwright {
namespace {

constexpr std::int64_t most_text_bytes = 256'000'000;

bool is_json_lines(const Path& file) { return lower_case(file.extension()) == ".jsonl"; }

/// Returns it with the line ends of Unix.
std::string read_text(const Path& file) {
  const Bytes bytes = map_file(file);
  if (std::ssize(bytes.view) > most_text_bytes)
    fail("'{}' is over the limit of {} of text; give a part of it", file.string(), byte_size(most_text_bytes));
  std::string text = within(fmt::format("'{}'", file.string()), [&] { return text_of_file(bytes.view); });
  RE2::GlobalReplace(&text, RE2("\r\n?", RE2::Latin1), "\n");
  for (std::int64_t at = 0, length = 0; at < std::ssize(text); at += length) {
    utf8proc_int32_t code = 0;
    length = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(&text[at]), std::ssize(text) - at, &code);
    if (length < 0 || code == 0)
      fail("'{}', line {}: this is no text in UTF-8; save it so", file.string(),
           std::count(text.begin(), text.begin() + at, '\n') + 1);
  }
  return text;
}

TextSample sample_of(const nlohmann::ordered_json& line) {
  static const RE2 remark("(?i)labels?|label_text|.*_?idx?|url|source|split|lang(uage)?");
  TextSample texts;
  for (const auto& [key, value] : line.items()) {
    const bool is_wanted = !line.is_object() ||
                           (line.contains("text") ? key == "text" || key == "text_pair" : !RE2::FullMatch(key, remark));
    if (is_wanted && value.is_string()) texts.push_back(value);
  }
  if (texts.empty() || texts.size() > 2 || (line.is_array() && line.size() != texts.size()))
    fail(R"(it holds neither a text nor a pair; write "a text", ["one", "other"] or {{"text": "a text"}})");
  return texts;
}

}  // namespace

bool is_text_file(const Path& path) {
  return is_json_lines(path) || std::ranges::count(split(".txt .md .raw", ' '), lower_case(path.extension())) > 0;
}

std::vector<TextSample> read_lines(const Path& file) {
  std::vector<TextSample> samples;
  for (std::size_t number = 0; const std::string& line : split(read_text(file), '\n')) {
    ++number;
    const std::size_t first = line.find_first_not_of(" \t");
    if (first == std::string::npos) continue;
    samples.push_back(within(fmt::format("'{}', line {}", file.string(), number), [&]() -> TextSample {
      if (!is_json_lines(file)) return {line.substr(first, line.find_last_not_of(" \t") + 1 - first)};
      const auto json = nlohmann::ordered_json::parse(line, nullptr, false);
      if (json.is_discarded()) fail("this is no JSON; write one value on each line, or name the file .txt");
      return sample_of(json);
    }));
  }
  if (samples.empty())
    fail("'{}' holds no text; give some hundred lines like those that the model will meet", file.string());
  return samples;
}

std::string read_running_text(const Path& file) {
  if (!is_json_lines(file)) return read_text(file);
  std::string text;
  for (const TextSample& sample : read_lines(file)) text += fmt::format("{}\n\n", fmt::join(sample, "\n"));
  return text;
}

std::optional<std::int64_t> most_tokens_of(const Model& model) {
  auto most =
      ConfigFile(model, "config.json").integer({"/max_position_embeddings", "/n_positions", "/max_target_positions"});
  if (!most) most = ConfigFile(model, "genai_config.json").integer({"/model/context_length"});
  // RoBERTa has two more positions than it takes tokens, and a tokenizer without a limit has an enormous one.
  const nlohmann::json own = ConfigFile(model, "tokenizer_config.json").find({"/model_max_length"});
  if (own.is_number_integer() && own < most.value_or(INT32_MAX)) most = own.get<std::int64_t>();
  return most > 0 ? most : std::nullopt;
}

RecordSet text_records(const Path& file, const Model& model, const DataOptions& options) {
  constexpr std::int64_t usual_limit = 512;
  const std::vector<Port>& inputs = model.inputs();
  const auto ids = inputs.size() == 1 ? inputs.begin() : std::ranges::find(inputs, token_input, &Port::name);
  if (ids == inputs.end() || is_float(ids->type.elem))
    fail("'{}' is text, and {} has no input '{}'; give .npz samples", file.string(), model.source.name, token_input);
  const std::vector<TextSample> lines = read_lines(file);
  const Tokenizer tokenizer(model, options);
  const std::int64_t fixed = ids->type.dims && !ids->type.dims->empty() ? ids->type.dims->back().size : -1;
  const std::int64_t padding = ConfigFile(model, "config.json").integer({"/pad_token_id"}).value_or(0);
  RecordSet set{.files = {file, tokenizer.file()}};
  for (Tokens& tokens : tokenizer.encode(
           lines, true, fixed > 0 ? fixed : std::min(most_tokens_of(model).value_or(usual_limit), usual_limit))) {
    const std::int64_t length = std::max(fixed, std::ssize(tokens.ids));
    Ints positions(length);
    std::iota(positions.begin(), positions.end(), 0);
    std::map<std::string, Ints> rows{{"attention_mask", Ints(tokens.ids.size(), 1)},
                                     {"token_type_ids", tokens.type_ids},
                                     {"position_ids", positions}};
    rows[ids->name] = tokens.ids;
    rows[ids->name].resize(length, padding);
    std::vector<StoredArray> arrays;
    for (auto& [name, row] : rows) {
      row.resize(length);
      if (std::ranges::count(inputs, name, &Port::name) > 0)
        arrays.push_back(StoredArray::of(name, {{1, length}, std::move(row)}));
    }
    set.records.push_back(
        {fmt::format("'{}', text {}", file.string(), set.records.size() + 1), [arrays] { return arrays; }});
  }
  return set;
}

}  // namespace bitwright
