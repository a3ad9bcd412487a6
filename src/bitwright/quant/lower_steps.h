/// The steps of lowering. Private to this folder.
#pragma once

#include <map>

#include "bitwright/quant/writer.h"

namespace bitwright {

/// Each lowers the kernels of its precisions.
void write_stored_weights(Model& model, const Plan& plan, ConstantPool& constants);
void write_dynamic_kernels(Model& model, const Plan& plan, ConstantPool& constants);
void write_block_kernels(Model& model, const Plan& plan, ConstantPool& constants);
void write_static_kernels(Model& model, const Plan& plan, ConstantPool& constants,
                          std::map<NodeId, ValueId>& fused_away);

/// Replaces each static kernel, with the DQs and Qs around it, by its integer operator. One that has none stays.
void fuse_into_integer_operators(Model& model, const Plan& plan, std::map<NodeId, ValueId>& fused_away);

inline bool stores_codes(const Notation& notation) {
  return !notation.float_weights && notation.format != Format::fake_quant;
}

}  // namespace bitwright
