/// The operators that ONNX and TFLite have in common, under other names.
#pragma once

#include "bitwright/tflite/file.h"

namespace bitwright::tflite {

using Counterparts = std::pair<std::string_view, Op>;

/// These have neither attributes nor options.
inline constexpr auto plain_elementwise_operators = std::to_array<Counterparts>({
    {"Abs", Op::ABS},
    {"And", Op::LOGICAL_AND},
    {"Ceil", Op::CEIL},
    {"Cos", Op::COS},
    {"Elu", Op::ELU},
    {"Equal", Op::EQUAL},
    {"Exp", Op::EXP},
    {"Floor", Op::FLOOR},
    {"Greater", Op::GREATER},
    {"GreaterOrEqual", Op::GREATER_EQUAL},
    {"HardSwish", Op::HARD_SWISH},
    {"Less", Op::LESS},
    {"LessOrEqual", Op::LESS_EQUAL},
    {"Log", Op::LOG},
    {"Max", Op::MAXIMUM},
    {"Min", Op::MINIMUM},
    {"Neg", Op::NEG},
    {"Not", Op::LOGICAL_NOT},
    {"Or", Op::LOGICAL_OR},
    {"Pow", Op::POW},
    {"PRelu", Op::PRELU},
    {"Round", Op::ROUND},
    {"Sigmoid", Op::LOGISTIC},
    {"Sin", Op::SIN},
    {"Sqrt", Op::SQRT},
    {"Tanh", Op::TANH},
    {"Where", Op::SELECT_V2},
});

inline constexpr auto reductions = std::to_array<Counterparts>({
    {"ReduceMax", Op::REDUCE_MAX},
    {"ReduceMean", Op::MEAN},
    {"ReduceMin", Op::REDUCE_MIN},
    {"ReduceProd", Op::REDUCE_PROD},
    {"ReduceSum", Op::SUM},
});

}  // namespace bitwright::tflite
