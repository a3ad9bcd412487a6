#include "bitwright/plan/mapping.h"

#include <re2/re2.h>

#include <algorithm>
#include <memory>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"

namespace bitwright {
namespace {

template <class Key>
void set_rule(Mapping::Rules<Key>& rules, const Key& key, const std::optional<Config>& config) {
  if (config) config->validate();
  const auto found = std::ranges::find(rules, key, &Mapping::Rules<Key>::value_type::first);
  if (found == rules.end()) {
    rules.emplace_back(key, config);
  } else {
    found->second = config;
  }
}

std::unique_ptr<RE2> compile(const std::string& pattern) {
  auto regex = std::make_unique<RE2>(pattern, RE2::Quiet);
  if (!regex->ok())
    fail("'{}' is not a valid regular expression ({}); correct it, in RE2's syntax", pattern, regex->error());
  return regex;
}

/// Holds the best rule so far for each node. Within one kind, the closer rule wins, and then the earlier.
class Resolver {
 public:
  explicit Resolver(std::span<const Origin> nodes) : nodes_(nodes), matches_(nodes.size()), distances_(nodes.size()) {}

  /// `distance_to` gives nothing for a node that the rule does not select. Returns whether it selects any.
  template <class Distance>
  bool apply(const Match& rule, const Distance& distance_to) {
    bool selects = false;
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      const std::optional<std::size_t> distance = distance_to(nodes_[i]);
      if (!distance) continue;
      selects = true;
      if (rule.kind > matches_[i].kind || *distance < distances_[i]) {
        matches_[i] = rule;
        distances_[i] = *distance;
      }
    }
    return selects;
  }

  [[noreturn]] void refuse(const std::string& rule, const std::string& key) const {
    std::vector<std::string> paths;
    for (const Origin& node : nodes_) {
      paths.push_back(node.name);
      for (std::string_view path : node.paths) {
        for (; !path.empty(); path = parent_path(path)) paths.emplace_back(path);
      }
    }
    fail("{} selects nothing; the nearest paths are {} ('bitwright inspect' lists all)", rule,
         quoted_list(nearest(key, paths)));
  }

  std::vector<Match> matches() && { return std::move(matches_); }

 private:
  std::span<const Origin> nodes_;
  std::vector<Match> matches_;
  std::vector<std::size_t> distances_;
};

std::optional<std::size_t> if_selected(bool selected) {
  return selected ? std::optional<std::size_t>(0) : std::nullopt;
}

/// 0 for the node's full name, 1 for its path, 2 for that path's parent, and so on.
std::optional<std::size_t> name_distance(const std::string& name, const Origin& node) {
  if (!name.empty() && name == node.name) return 0;
  std::optional<std::size_t> best;
  for (std::string_view path : node.paths) {
    for (std::size_t distance = 1; !path.empty(); path = parent_path(path), ++distance) {
      if (path == name) best = std::min(best.value_or(distance), distance);
    }
  }
  return best;
}

/// 0 for a node at the scope's own path, 1 for a direct child.
std::optional<std::size_t> scope_distance(const std::string& scope, const Origin& node) {
  if (std::ranges::find(node.paths, scope) != node.paths.end()) return 0;
  if (std::ranges::any_of(node.paths, [&](const std::string& path) { return parent_path(path) == scope; })) return 1;
  return std::nullopt;
}

void apply_order(Resolver& resolver, const OrderKey& key, const std::optional<Config>& config) {
  const Match rule{config, RuleKind::order,
                   fmt::format("the order rule ('{}', {}, {})", key.scope, key.op_type, key.index)};
  int seen = 0;
  const auto distance_to = [&](const Origin& node) {
    const auto distance = node.op == key.op_type ? scope_distance(key.scope, node) : std::nullopt;
    return distance && seen++ == key.index ? distance : std::nullopt;
  };
  if (resolver.apply(rule, distance_to)) return;
  if (seen == 0)
    resolver.refuse(fmt::format("{}, whose scope has no {} of its own,", rule.rule, key.op_type), key.scope);
  fail("{} selects nothing, as the scope has {}; give an index from 0 to {}", rule.rule,
       counted(seen, key.op_type + " node"), seen - 1);
}

}  // namespace

Mapping& Mapping::set_global(const std::optional<Config>& config) {
  if (config) config->validate();
  has_global_ = true;
  global_ = config;
  return *this;
}

Mapping& Mapping::set_op_type(const std::string& op_type, const std::optional<Config>& config) {
  set_rule(op_types_, op_type, config);
  return *this;
}

Mapping& Mapping::set_regex(const std::string& pattern, const std::optional<Config>& config) {
  compile(pattern);
  set_rule(regexes_, pattern, config);
  return *this;
}

Mapping& Mapping::set_name(const std::string& name, const std::optional<Config>& config) {
  set_rule(names_, name, config);
  return *this;
}

Mapping& Mapping::set_order(const OrderKey& key, const std::optional<Config>& config) {
  set_rule(orders_, key, config);
  return *this;
}

Mapping& Mapping::set_tensor(const std::string& name, const TensorRule& rule) {
  rule.validate();
  tensors_[name] = rule;
  return *this;
}

Mapping& Mapping::set_all(const Mapping& other) {
  if (other.has_global_) set_global(other.global_);
  for (const auto& [op_type, config] : other.op_types_) set_op_type(op_type, config);
  for (const auto& [pattern, config] : other.regexes_) set_regex(pattern, config);
  for (const auto& [name, config] : other.names_) set_name(name, config);
  for (const auto& [key, config] : other.orders_) set_order(key, config);
  for (const auto& [name, rule] : other.tensors_) set_tensor(name, rule);
  return *this;
}

std::vector<Config> Mapping::configs() const {
  std::vector<Config> all;
  const auto add = [&](const auto& rules) {
    for (const auto& [key, config] : rules) {
      if (config) all.push_back(*config);
    }
  };
  if (global_) all.push_back(*global_);
  add(op_types_);
  add(regexes_);
  add(names_);
  add(orders_);
  return all;
}

std::vector<Match> Mapping::resolve(std::span<const Origin> nodes) const {
  Resolver resolver(nodes);
  if (has_global_)
    resolver.apply({global_, RuleKind::global, "the global rule"}, [](const Origin&) { return if_selected(true); });
  for (const auto& [op_type, config] : op_types_) {
    resolver.apply({config, RuleKind::op_type, fmt::format("the op_types rule '{}'", op_type)},
                   [&](const Origin& node) { return if_selected(node.op == op_type); });
  }
  for (const auto& [pattern, config] : regexes_) {
    const Match rule{config, RuleKind::regex, fmt::format("the regex rule '{}'", pattern)};
    const auto regex = compile(pattern);
    const auto starts = [&](std::string_view path) { return RE2::Consume(&path, *regex); };
    if (!resolver.apply(rule,
                        [&](const Origin& node) { return if_selected(std::ranges::any_of(node.paths, starts)); })) {
      resolver.refuse(rule.rule + ", which must match from the start of a path,", pattern);
    }
  }
  for (const auto& [name, config] : names_) {
    const Match rule{config, RuleKind::name, fmt::format("the name rule '{}'", name)};
    if (!resolver.apply(rule, [&](const Origin& node) { return name_distance(name, node); }))
      resolver.refuse(rule.rule, name);
  }
  for (const auto& [key, config] : orders_) apply_order(resolver, key, config);
  return std::move(resolver).matches();
}

}  // namespace bitwright
