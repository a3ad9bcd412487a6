/// Reading the YAML files that users type, with errors that name the line and the field. Private to this folder.
#pragma once

#include <yaml-cpp/yaml.h>

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "bitwright/core/error.h"

namespace bitwright {

/// A longer key needs YAML's explicit form, "? key".
constexpr std::size_t longest_plain_key = 1000;

/// A part of a document, and the keys that lead to it.
class Field {
 public:
  using Readers = std::map<std::string, std::function<void(const Field&)>>;

  /// The top of a file whose format is at most `newest_version`. A file that names no version is version 1.
  static Field parse(std::string_view bytes, int newest_version);

  bool is_null() const { return node_.IsNull(); }
  bool is_table() const { return node_.IsMap(); }
  bool is_list() const { return node_.IsSequence(); }

  std::string text() const { return as<std::string>("a word"); }
  bool boolean() const { return as<bool>("true or false"); }
  int integer() const { return as<int>("a whole number"); }
  double number() const { return as<double>("a number"); }
  /// Null is an empty list, or table. A repeated key is an error, and so is a value that is left blank.
  std::vector<Field> items() const;
  std::vector<std::pair<std::string, Field>> entries() const;
  /// Hands each field of a table to its reader. An unknown field is an error.
  void read(const Readers& readers) const;

  /// "line 3, weights.type".
  std::string place() const;
  [[noreturn]] void refuse(const std::string& message) const;

  /// Runs `work`, and makes any Error that it throws name this field.
  template <class Work>
  auto blame(const Work& work) const {
    return within(place(), work);
  }

  /// The text, as `parse_word` reads it.
  template <class Parse>
  auto word(const Parse& parse_word) const {
    const std::string spelled = text();
    return blame([&] { return parse_word(spelled); });
  }

 private:
  using Text = std::shared_ptr<const std::string>;

  /// Throws `Error` if the field is left blank.
  Field(const YAML::Node& node, std::string path, int line, Text text);

  template <class T>
  T as(std::string_view wanted) const {
    T value{};
    if (!node_.IsScalar()) refuse(fmt::format("give {}", wanted));
    if (!YAML::convert<T>::decode(node_, value)) refuse(fmt::format("'{}' is not {}", node_.Scalar(), wanted));
    return value;
  }

  YAML::Node node_;
  std::string path_;
  int line_;
  /// The whole file.
  Text text_;
};

}  // namespace bitwright
