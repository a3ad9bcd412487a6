#include "bitwright/plan/yaml.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <set>

#include "bitwright/core/json.h"
#include "bitwright/core/text.h"

namespace bitwright {
namespace {

/// The parser's message and line rarely point at what an editor or a paste has left, most of which is invisible.
std::string_view remedy_for(std::string_view text, std::string_view otherwise) {
  static constexpr std::array<std::pair<const char*, std::string_view>, 5> causes{{
      {R"((?m)^```)", "remove the lines that start with ```"},
      {R"(\r[^\n])", "its lines end in a bare carriage return; save it with Unix or Windows line ends"},
      {R"(\x{A0})", "it holds a no-break space; type an ordinary one"},
      {R"((?m)^\s*//)", "start comments with #, not //"},
      {R"((?m)^ *\t)", "indent with spaces, not tabs"},
  }};
  for (const auto& [pattern, remedy] : causes) {
    if (RE2::PartialMatch(text, pattern)) return remedy;
  }
  return otherwise;
}

/// YAML reads a key of over 1024 characters only after a question mark. Names of fused nodes get that long, and JSON
/// has no such mark.
std::string with_long_keys_marked(const std::string& text) {
  static const RE2 next_string(R"re(([^"]*)("(?:[^"\\]|\\.)*")(\s*:)?)re", RE2::Latin1);
  if (text.size() < longest_plain_key || !nlohmann::json::accept(text)) return text;
  std::string marked;
  std::string_view rest = text;
  for (std::string_view before, string, colon; RE2::Consume(&rest, next_string, &before, &string, &colon);)
    marked +=
        fmt::format("{}{}{}{}", before, !colon.empty() && string.size() > longest_plain_key ? "? " : "", string, colon);
  return marked.append(rest);
}

}  // namespace

Field::Field(const YAML::Node& node, std::string path, int line, Text text)
    : node_(node), path_(std::move(path)), line_(line), text_(std::move(text)) {
  // The parser gives a blank as a null, at the position of whatever follows it.
  static const RE2 written_null(R"(^(?:[&!]\S*\s+)*(?:null|Null|NULL|~)[ \t]*(?:$|[,\]}#\r\n]))", RE2::Latin1);
  if (is_null() &&
      !RE2::PartialMatch(std::string_view(*text_).substr(std::min<std::size_t>(node.Mark().pos, text_->size())),
                         written_null))
    refuse("this is left blank; give it a value, write null, or remove it");
}

Field Field::parse(std::string_view bytes, int newest_version) {
  constexpr std::size_t most_bytes = 16 << 20;
  if (bytes.size() > most_bytes) fail("the file is larger than the limit of {}; check the path", byte_size(most_bytes));
  const auto whole = std::make_shared<const std::string>(with_long_keys_marked(text_of_file(bytes)));
  const std::string& text = *whole;
  std::vector<YAML::Node> documents;
  try {
    documents = YAML::LoadAll(text);
  } catch (const YAML::Exception& error) {
    fail("line {}: this is not valid YAML ({}); {}", error.mark.line + 1, error.msg,
         remedy_for(text, "check the indentation, and put patterns in single quotes"));
  }
  std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
  if (documents.empty()) fail("the file is empty; start it with 'version: 1' and add its fields");
  if (documents.size() > 1)
    fail("the file holds {} YAML documents; {}", documents.size(), remedy_for(text, "join them into one"));
  const Field top(documents[0], "", 1, whole);
  for (const auto& [key, field] : top.entries()) {
    if (key != "version") continue;
    const double version = field.number();
    if (version < 1 || version > newest_version) {
      field.refuse(fmt::format("this Bitwright reads versions 1 to {}, not {}; upgrade it", newest_version, version));
    }
  }
  return top;
}

std::vector<Field> Field::items() const {
  if (!is_list() && !is_null()) refuse("give a list, as in [a, b]");
  std::vector<Field> fields;
  for (const auto& item : node_)
    fields.push_back(
        {item, fmt::format("{}[{}]", path_, fields.size()), item.IsNull() ? line_ : item.Mark().line + 1, text_});
  return fields;
}

std::vector<std::pair<std::string, Field>> Field::entries() const {
  if (!is_table() && !is_null()) refuse("give a table of 'key: value' lines, with a space after each colon");
  std::vector<std::pair<std::string, Field>> fields;
  std::set<std::string> seen;
  for (const auto& entry : node_) {
    const int line = entry.first.Mark().line + 1;
    if (!entry.first.IsScalar()) Field(node_, path_, line, text_).refuse("a key must be text; put it in single quotes");
    const std::string key = entry.first.Scalar();
    fields.emplace_back(key, Field(entry.second, path_.empty() ? key : path_ + "." + key, line, text_));
    if (!seen.insert(key).second) fields.back().second.refuse("this is given twice; keep one, or join the two");
  }
  return fields;
}

void Field::read(const Readers& readers) const {
  for (const auto& [key, field] : entries()) {
    if (const auto reader = readers.find(key); reader != readers.end()) {
      reader->second(field);
    } else if (!path_.empty() || key != "version") {
      std::vector<std::string> known;
      for (const auto& [name, unused] : readers) known.push_back(name);
      field.refuse(fmt::format("there is no such field; use one of {}",
                               quoted_list(nearest(key, known, known.size()), known.size())));
    }
  }
}

std::string Field::place() const {
  return path_.empty() ? fmt::format("line {}", line_) : fmt::format("line {}, {}", line_, path_);
}

void Field::refuse(const std::string& message) const { fail("{}: {}", place(), message); }

}  // namespace bitwright
