/// Rules that give each node of the user's model a config.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "bitwright/core/files.h"
#include "bitwright/graph/origin.h"
#include "bitwright/plan/config.h"
#include "bitwright/plan/tensor_rule.h"

namespace bitwright {

/// In rising priority.
enum class RuleKind : std::uint8_t { none, global, op_type, regex, name, order };

/// The `index`-th node of type `op_type`, from 0, among those whose path is `scope` or a direct child of it.
struct OrderKey {
  std::string scope;
  std::string op_type;
  int index = 0;
  bool operator==(const OrderKey&) const = default;
};

/// A rule whose config is empty leaves its nodes in float, and ends the lookup like any other.
struct Match {
  std::optional<Config> config;
  RuleKind kind = RuleKind::none;
  /// For messages: "the name rule 'enc'".
  std::string rule;
};

/// Setting a key again replaces its config and keeps its position. Setters throw `Error` for a bad config or regex.
class Mapping {
 public:
  template <class Key>
  using Rules = std::vector<std::pair<Key, std::optional<Config>>>;

  Mapping& set_global(const std::optional<Config>& config);
  Mapping& set_op_type(const std::string& op_type, const std::optional<Config>& config);
  /// Matches from the start of a path, and need not reach its end. The first to be set wins.
  Mapping& set_regex(const std::string& pattern, const std::optional<Config>& config);
  /// A path, an ancestor of one, or a node's full name.
  Mapping& set_name(const std::string& name, const std::optional<Config>& config);
  Mapping& set_order(const OrderKey& key, const std::optional<Config>& config);
  /// An activation or a weight, by its name.
  Mapping& set_tensor(const std::string& name, const TensorRule& rule);
  /// Sets each of the other's rules here.
  Mapping& set_all(const Mapping& other);

  /// Whether the global rule was set, even to nothing.
  bool has_global() const { return has_global_; }
  Config global_config() const { return global().value_or(Config{}); }
  const std::optional<Config>& global() const { return global_; }
  const Rules<std::string>& op_types() const { return op_types_; }
  const Rules<std::string>& regexes() const { return regexes_; }
  const Rules<std::string>& names() const { return names_; }
  const Rules<OrderKey>& orders() const { return orders_; }
  const std::map<std::string, TensorRule>& tensors() const { return tensors_; }
  /// The configs of all rules that have one.
  std::vector<Config> configs() const;

  /// The winning rule for each node, given in running order. Throws `Error`, with near matches, for a name, regex or
  /// order rule that selects nothing.
  std::vector<Match> resolve(std::span<const Origin> nodes) const;

  bool operator==(const Mapping&) const = default;

 private:
  bool has_global_ = false;
  std::optional<Config> global_;
  Rules<std::string> op_types_;
  Rules<std::string> regexes_;
  Rules<std::string> names_;
  Rules<OrderKey> orders_;
  std::map<std::string, TensorRule> tensors_;
};

/// Read a config file, which is YAML or JSON. They throw `Error` naming the line, the field and the remedy.
Mapping load_mapping(const Path& path);
Mapping parse_mapping(std::string_view text);

/// The text of a config file that `parse_mapping` reads back.
std::string to_string(const Mapping& mapping);
/// That text as it goes into the file `path`: as JSON if the file is named so.
std::string config_file_text(const std::string& yaml, const Path& path);

inline Mapping with_precision(Mapping mapping, Precision precision) {
  return mapping.set_global(Config{precision}.over(mapping.global_config()));
}

}  // namespace bitwright
