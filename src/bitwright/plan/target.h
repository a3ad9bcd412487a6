/// What a runtime and its hardware can do with quantized graphs. A target is a data file; see docs/targets.md.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "bitwright/plan/config.h"
#include "bitwright/plan/encoding.h"
#include "bitwright/plan/precision.h"

namespace bitwright {

enum class OperatorForm : std::uint8_t {
  overhanging_windows,
  fill_outside_input,
  bounds_without_zero,
  unusual_rounding,
  wide_constant_left,
  long_strides,
  wide_padded_windows,
  uneven_factors,
  scattered_indices,
  strided_channels,
  wide_operands,
  copied_pads,
  all,
};

/// Target files spell the forms so.
inline constexpr auto operator_form_names = std::to_array<std::string_view>(
    {"overhanging-windows", "fill-outside-input", "bounds-without-zero", "unusual-rounding", "wide-constant-left",
     "long-strides", "wide-padded-windows", "uneven-factors", "scattered-indices", "strided-channels", "wide-operands",
     "copied-pads", "all"});

struct OperatorSupport {
  /// The precisions at which it computes in integers.
  std::set<Precision> precisions;
  /// Whether its integer kernel can give a float result.
  bool float_output = false;
  /// Whether its kernel only moves codes, so that input and output must share a quantizer.
  bool same_scale = false;
  /// Whether it runs in integers even where that leads to no integer layer.
  bool anywhere = false;
  /// The activations that its output quantizer can stand in for.
  std::set<std::string> absorbs;
  /// The activations and pools that run in its kernel, with no rounding before them.
  std::set<std::string> fuses;
  /// Whether each operand may be computed or constant.
  bool any_operands = false;
  /// Whether it runs in the kernel of the layer that gives it one operand, so that only the other is quantized.
  bool skip_input_only = false;
  /// The encoding that its output must have at a precision; or the range that it must cover at any.
  std::map<Precision, FixedEncoding> fixed_output;
  std::optional<Range> output_range;
  /// Where that range starts, if its other end is measured.
  std::optional<float> output_min;
  /// These override the target's.
  std::optional<bool> symmetric;
  std::optional<bool> symmetric_weights;
  std::optional<bool> per_channel;
  std::optional<bool> float_bias;
  /// Its kernel refuses these forms of the operator, or computes them wrongly.
  std::set<OperatorForm> lacks;
  /// The NPU leaves these forms to the CPU. They are only checked.
  std::set<OperatorForm> falls_back;
  /// With `same_scale`, its kernel also takes the forms that compute new values, as a linear Resize and a Pad do.
  bool interpolates = false;
};

/// A rewrite's name, and where the file has it.
struct RewriteName {
  std::string name;
  std::string place;
};

struct TargetRewrites {
  std::string group = "all";
  std::vector<RewriteName> enable;
  std::vector<RewriteName> disable;
  /// The first of each pair runs before the second.
  std::vector<std::pair<RewriteName, RewriteName>> order;
  /// An older model is first raised to this, if it can be.
  std::optional<std::int64_t> opset;
};

/// What a CPU's kernels take, in multiplications of a wide float layer. These are never timed, so choices repeat.
struct KernelCosts {
  double integer_product = 0.48;
  double depthwise_product = 5;
  /// These two are for each element that an integer layer gives, and for each that is quantized or dequantized.
  double integer_result = 12;
  double conversion = 30;

  bool operator==(const KernelCosts&) const = default;
};

constexpr std::string_view default_backend = "onnxruntime";
/// These two write TFLite. Each is also the name of the built-in target that has its rules.
constexpr std::string_view litert_backend = "litert";
constexpr std::string_view micro_backend = "tflite-micro";

struct Target {
  std::string name;
  std::string description;
  /// All that it offers, ways of storing weights included.
  std::vector<Precision> precisions;
  Scheme activations;
  /// With a scale per channel they are symmetric, since kernels take one zero point.
  Scheme weights = signed_weights;
  bool per_channel = true;
  /// Neighbouring weight codes may sum to no more than this in size, or their products would saturate.
  std::optional<int> pair_sum_limit;
  /// The pairs begin anew at each position of a kernel, which matters for an odd number of channels.
  bool pairs_per_position = false;
  /// The runtime rewrites nodes between quantizers as ONNX Runtime does on a CPU, unless a no-op stands in its way.
  bool guard_float_layers = false;
  /// The runtime makes a float Gemm of a MatMul and its bias, unless the bias has the rank of the output.
  bool guard_matmul_bias = false;
  /// The runtime has ONNX Runtime's MultiHeadAttention.
  bool attention_kernel = false;
  /// The runtime wants biases as floats.
  bool float_bias = false;
  /// Whether nodes inside If, Loop and Scan are quantized.
  bool subgraphs = true;
  Notation notation;
  std::map<std::string, OperatorSupport> operators;

  Hardware hardware = Hardware::cpu;
  /// This back end writes, runs and times its models.
  std::string backend{default_backend};
  /// Vela compiles its models for this Ethos-U, if it names one.
  std::string npu;
  KernelCosts costs;
  /// Precisions with 16-bit activations use these.
  Scheme wide_activations{.type = ElemType::uint16};
  /// The width of the multipliers by which its layers rescale; 0 if they use floats.
  int multiplier_bits = 0;
  /// Whether the model's float inputs are read as codes, and its float outputs always rounded.
  bool quantize_inputs = true;
  bool quantize_outputs = false;
  /// Chains of operators that run as one kernel.
  std::vector<std::vector<std::string>> supergroups;
  TargetRewrites rewrites;
  /// These five are only checked.
  bool shared_codes = true;
  bool fixed_shapes = false;
  bool float_operators = true;
  bool integer_operators = true;
  std::set<std::string> unsupported;

  /// These three serve the searches by group. The lists go by the backend's name for an operator, or "defaults"; with
  /// none, `operators` gives them.
  std::map<std::string, std::vector<Widths>> supported_kernels;
  /// By ONNX's type. Without any, the backend uses ONNX's.
  std::map<std::string, std::string> backend_names;
  /// Whether a kernel may write wider codes than it reads.
  bool mixed_widths = false;

  /// Null if the operator has no integer kernel at that precision.
  const OperatorSupport* kernel(const std::string& op, Precision precision) const;
  bool offers(Precision precision) const;
  bool writes_tflite() const { return backend == litert_backend || backend == micro_backend; }
  /// Returns its usual static precision, which has 8-bit activations unless it offers only wider ones.
  Precision first_static() const;
  /// Throws `Error` listing what the target offers instead.
  void require(Precision precision) const;

  const Scheme& activations_at(Precision precision) const {
    if (is_float8(precision)) return float8_scheme;
    return info(precision).activations.bits == 16 ? wide_activations : activations;
  }
  /// These three heed the operator's own fields.
  Scheme weights_of(const std::string& op) const;
  bool per_channel_for(const std::string& op) const;
  bool float_bias_for(const std::string& op) const;
};

constexpr std::string_view default_target = "ort-cpu";

std::vector<std::string> builtin_targets();

/// A built-in target by its name, or a file: ours, or one of AIMET's configs. Throws `Error` naming the field and the
/// remedy.
Target load_target(std::string_view name_or_path = default_target);
Target parse_target(std::string_view text);

/// A target file, in JSON, with every field.
std::string serialize(const Target& target);

}  // namespace bitwright
