/// The inputs of a decoder with a key-value cache that follow from its token ids.
#pragma once

#include <span>
#include <string_view>

#include "bitwright/graph/model.h"

namespace bitwright {

constexpr std::string_view token_input = "input_ids";

/// Its name starts with "past", and only its length is free, and perhaps the batch before that.
bool is_cache(const Port& input);

/// It is true of `attention_mask`, `position_ids`, `cache_position` and `use_cache_branch`.
bool is_position_input(std::string_view name);
/// It is true of those, and of the caches.
bool follows_from_tokens(const Port& input, std::span<const Port> inputs);

/// Returns an empty cache, a mask of ones, or the positions of the tokens that follow `seen` others. `tokens` is
/// [batch, positions].
Tensor following_tokens(const Port& input, const Shape& tokens, std::int64_t seen = 0);
/// Its length is its last free extent, and any other is the batch.
Tensor empty_cache(const ValueType& type, std::int64_t batch);

}  // namespace bitwright
