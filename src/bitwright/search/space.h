/// What a search may choose from, and the rules that say a choice.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bitwright/graph/operators.h"
#include "bitwright/search/knapsack.h"
#include "bitwright/stages/verify.h"

namespace bitwright {

/// A mix is a choice of precisions, written as rules.
struct Mix {
  Mapping mapping;
  /// Each node whose rule the search has added has an entry.
  std::map<NodeId, std::string> reasons;
};

/// Returns float if the mapping gives none.
inline Precision global_precision(const Mapping& mapping) { return mapping.global_config().precision_or_float(); }

/// Returns mappings such that each node finds each of its candidates in one of them. `given` are the slots of a
/// multi-mapping, and `usual` stand in for a global rule that gives no precision.
std::vector<Mapping> candidate_mappings(const std::vector<Mapping>& given, const std::vector<Precision>& usual);

class Space {
 public:
  struct Option {
    /// It has the precision that the planner really gives.
    Config config;
    /// The mapping at this position has it.
    std::size_t slot = 0;
    /// It takes about this much of the file.
    double bytes = 0;
    /// The squared errors of its weights add up to this, which compares only with the site's other options.
    double weight_error = 0;
    /// It rounds a layer's input and its result so.
    std::optional<Encoding> input;
    std::optional<Encoding> output;

    Precision precision() const { return config.precision_or_float(); }
  };

  /// A site is one kernel, with what is fused into it.
  struct Site {
    NodeId node = NodeId::none;
    /// These clamps and pools run in it.
    std::vector<NodeId> followers;
    bool is_layer = false;
    /// It gives floats unless a reader wants codes.
    bool float_output = false;
    /// It is a layer with a rule of its own.
    bool is_own = false;
    std::vector<Option> options;

    NodeId last() const { return followers.empty() ? node : followers.back(); }
  };

  /// Calibrates, if a mapping needs it, and plans each.
  Space(const Job& job, std::vector<Mapping> slots, PlanOptions options);

  const Model& model() const { return job_.prepared.model; }
  const std::vector<Mapping>& slots() const { return slots_; }
  const std::vector<Site>& sites() const { return sites_; }
  std::optional<std::size_t> site_of(NodeId id) const;
  const std::map<NodeId, std::size_t>& positions() const { return positions_; }
  /// Returns what each site has under one of the mappings.
  const Assignment& under(std::size_t slot) const { return under_.at(slot); }
  /// The candidate is neither refined nor lowered.
  const Candidate& planned(std::size_t slot) const { return planned_.at(slot); }
  const Option& option(const Assignment& assignment, std::size_t site) const {
    return sites_[site].options[assignment[site]];
  }

  /// Adds a name rule to the user's wherever they would give something else. `reason_for` is asked of those sites.
  Mix mix_of(const Assignment& assignment, const std::function<std::string(std::size_t site)>& reason_for) const;

 private:
  void find_sites();
  void add_options(std::size_t slot);
  Mapping base_for(const Assignment& assignment) const;
  std::map<NodeId, Config> corrections(const Mapping& mapping, const Assignment& assignment) const;

  const Job& job_;
  std::vector<Mapping> slots_;
  PlanOptions options_;
  std::vector<Candidate> planned_;
  std::vector<Site> sites_;
  std::map<NodeId, std::size_t> positions_;
  std::vector<Assignment> under_;
};

}  // namespace bitwright
