/// Choosing the bits and the block size of each matrix, as a knapsack problem over their measured KL.
#pragma once

#include "bitwright/language/builder.h"
#include "bitwright/search/search.h"

namespace bitwright {

struct Allocation {
  LanguageCandidate candidate;
  /// It has all that a search reports, and no candidate of its own.
  SearchResult report;
};

/// The objective's candidates are the rules that give each matrix its formats. If the deadline passes, the best model
/// so far stands.
Allocation allocate_bits(LanguageBuilder& builder, const SearchObjective& objective, Deadline& deadline);

/// This is the default. It gives 8-bit blocks, and searches only if those miss the floor, if 4 bits come near it, or if
/// it is `thorough`.
Allocation choose_formats(LanguageBuilder& builder, const Mapping& mapping, const Target& target, bool thorough,
                          Deadline& deadline);

/// Returns the precisions that a search of a language model takes, unless the user names others.
std::vector<Precision> language_candidates(const Target& target);

}  // namespace bitwright
