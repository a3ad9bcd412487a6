/// A plan that knows nodes and values by name, so that it stands apart from its model and can be stored.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "bitwright/plan/factors.h"
#include "bitwright/plan/plan.h"

namespace bitwright {

struct NodeName {
  /// The name of its first output, which no other node has.
  std::string key;
  /// As the user knows it.
  std::string name;
  std::string op;
};

/// This rises when the built-in rewrites start to make another graph of some model. Plans and statistics store it,
/// since they hold only for the graph that they were made on.
constexpr int newest_rewrite_revision = 2;

/// How the graph that a plan speaks of was made from the user's.
struct Preparation {
  /// In order. Without a list: those for every target.
  std::optional<std::vector<std::string>> rewrites;
  bool approximate = false;
  std::optional<std::int64_t> opset;
  /// Whether quantization that the model already had was taken out first.
  bool imports = true;
  /// Applied last.
  std::vector<Factor> factors;
  int revision = newest_rewrite_revision;
};

struct PortablePlan {
  /// Its ids mean only what the two tables say.
  Plan plan;
  std::map<NodeId, NodeName> nodes;
  std::map<ValueId, std::string> values;
  Preparation preparation;
};

/// `model` is the rewritten one that the plan was made for.
PortablePlan make_portable(Plan plan, const Model& model, Preparation preparation = {});

/// The plan with the ids of the rewritten `model`. Throws `Error` if it is another model's, or cannot be carried out.
Plan attach(const PortablePlan& portable, const Model& model);

/// The contents of a plan file; see docs/formats.md.
std::string serialize(const PortablePlan& portable);
/// These throw `Error` for a damaged file, or a newer version's.
PortablePlan parse_plan(std::string_view text);
PortablePlan load_plan(const Path& path);

/// The entry of a result's metadata that says how its channels were rescaled, so that layers can still be compared.
constexpr const char* rescaling_key = "bitwright.rescaling";

struct Rescaling {
  /// Of the float model.
  std::string fingerprint;
  Preparation preparation;
};

std::string serialize(const Rescaling& rescaling);
Rescaling parse_rescaling(std::string_view text);

}  // namespace bitwright
