/// The steps of an import. Private to this folder.
#pragma once

#include "bitwright/plan/records.h"

namespace bitwright {

/// Each QLinear operator becomes its float operator between DQs and a Q. Returns whether there was one.
bool expand_integer_operators(Model& model);

/// The same for operators that only move codes on their way to a DQ.
void expand_moved_codes(Model& model);

/// MatMulInteger and ConvInteger, with the scaling of their sums, become float layers.
void import_integer_products(Model& model, Records& records);

/// MatMulNBits and GatherBlockQuantized become a MatMul and a Gather of floats, with records.
void import_blocks(Model& model, Records& records);

/// Weights behind DQ, or behind Cast and Mul, become floats with records.
void import_constants(Model& model, Records& records);

/// Q and DQ around activations become records.
void import_activations(Model& model, Records& records);

/// False for `NodeId::none`.
bool is_cast_to(const Model& model, NodeId id, ElemType type);

/// The float node takes the identity of the integer operator, and rules know it by its float type.
void succeed_in_float(Model& model, NodeId id, NodeId integer_operator);

/// A new float constant for what `codes` stand for.
ValueId add_decoded(Model& model, ValueId codes, const Encoding& encoding);

}  // namespace bitwright
