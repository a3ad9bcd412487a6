/// Judging embeddings by whether each sample keeps its nearest neighbour among the others.
#pragma once

#include "bitwright/measure/quality.h"

namespace bitwright {

/// Adds each sample's embedding to the score. One that has a row for each token is their mean.
void keep_embeddings(BatchScore& score, std::size_t position, const OutputPair& pair);

/// Adds the sums of "agreement" to each score.
void score_nearest_neighbours(std::vector<BatchScore>& scores, std::size_t position);

}  // namespace bitwright
