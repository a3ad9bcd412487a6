/// Union-find.
#pragma once

#include <unordered_map>

namespace bitwright {

/// Each id is in a set of its own until it is joined to another.
template <class Id>
class DisjointSets {
 public:
  Id root(Id id) const {
    const auto parent = parents_.find(id);
    return parent == parents_.end() ? id : parent->second = root(parent->second);
  }

  /// Merges the two sets. The root of `into` stays the root.
  void join(Id id, Id into) {
    if (const Id own = root(id), other = root(into); own != other) parents_[own] = other;
  }

 private:
  mutable std::unordered_map<Id, Id> parents_;
};

}  // namespace bitwright
