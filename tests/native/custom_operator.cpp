// A library with one operator, test.Halve, as a model's vendor would ship it.
#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cstdint>

namespace {

constexpr std::uint32_t oldest_api = 20;

struct HalveKernel {
  static void Compute(OrtKernelContext* raw) {
    const Ort::KernelContext context(raw);
    const auto input = context.GetInput(0);
    const auto facts = input.GetTensorTypeAndShapeInfo();
    const auto* values = input.GetTensorData<float>();
    std::transform(values, values + facts.GetElementCount(),
                   context.GetOutput(0, facts.GetShape()).GetTensorMutableData<float>(),
                   [](float value) { return value / 2; });
  }
};

struct Halve : Ort::CustomOpBase<Halve, HalveKernel> {
  Halve() { version = oldest_api; }

  static void* CreateKernel(const OrtApi&, const OrtKernelInfo*) { return new HalveKernel; }
  static const char* GetName() { return "Halve"; }
  static std::size_t GetInputTypeCount() { return 1; }
  static std::size_t GetOutputTypeCount() { return 1; }
  static ONNXTensorElementDataType GetInputType(std::size_t) { return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; }
  static ONNXTensorElementDataType GetOutputType(std::size_t) { return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; }
};

}  // namespace

extern "C" OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  Ort::InitApi(base->GetApi(oldest_api));
  static const Halve halve;
  // The runtime keeps pointing to it.
  static OrtCustomOpDomain* const domain = [] {
    Ort::CustomOpDomain own("test");
    own.Add(&halve);
    return own.release();
  }();
  return Ort::GetApi().AddCustomOpDomain(options, domain);
}
