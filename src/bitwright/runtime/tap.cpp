#include <cstring>
#include <stdexcept>

#include "bitwright/runtime/api.h"

namespace bitwright {
namespace {

struct TapOperator : OrtCustomOp {
  const RuntimeLibrary& library;
  TapListener listener;
  TapEditor editor;
  Owned<OrtCustomOpDomain> domain;
};

struct TapKernel {
  const TapOperator& tap;
  std::size_t number;
};

/// No exception may cross the runtime's C interface.
template <class Work>
OrtStatus* as_status(const RuntimeLibrary& library, const Work& work) {
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    return library.api.CreateStatus(ORT_RUNTIME_EXCEPTION, error.what());
  }
}

OrtStatus* create_kernel(const OrtCustomOp* op, const OrtApi* api, const OrtKernelInfo* info, void** kernel) {
  const auto& tap = *static_cast<const TapOperator*>(op);
  return as_status(tap.library, [&] {
    const auto number = tap.library.get<std::int64_t>(api->KernelInfoGetAttribute_int64, info, "tap");
    *kernel = new TapKernel{tap, static_cast<std::size_t>(number)};
  });
}

OrtStatus* compute(void* state, OrtKernelContext* context) {
  const auto& kernel = *static_cast<const TapKernel*>(state);
  const RuntimeLibrary& library = kernel.tap.library;
  const OrtApi& api = library.api;
  return as_status(library, [&] {
    const Tensor tensor =
        library.view(library.get<const OrtValue*>(api.KernelContext_GetInput, context, std::size_t{0}));
    if (kernel.tap.listener) kernel.tap.listener(kernel.number, tensor);
    const Tensor result = kernel.tap.editor ? kernel.tap.editor(kernel.number, tensor).value_or(tensor) : tensor;
    if (result.bytes().size() != tensor.bytes().size()) throw std::logic_error("a tap's replacement has another size");
    auto* output = library.get<OrtValue*>(api.KernelContext_GetOutput, context, std::size_t{0}, tensor.shape().data(),
                                          tensor.shape().size());
    // The runtime declines the alias for the outputs of a graph.
    void* target = library.get<void*>(api.GetTensorMutableData, output);
    if (result.size() > 0 && target != result.bytes().data())
      std::memcpy(target, result.bytes().data(), result.bytes().size());
  });
}

OrtCustomOp tap_interface(bool in_place) {
  OrtCustomOp op{};
  op.version = api_version;
  op.GetName = [](const OrtCustomOp*) { return tap_operator; };
  op.GetExecutionProviderType = [](const OrtCustomOp*) -> const char* { return nullptr; };
  op.GetInputTypeCount = op.GetOutputTypeCount = [](const OrtCustomOp*) -> std::size_t { return 1; };
  op.GetInputType =
      op.GetOutputType = [](const OrtCustomOp*, std::size_t) { return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED; };
  op.GetInputCharacteristic =
      op.GetOutputCharacteristic = [](const OrtCustomOp*, std::size_t) { return INPUT_OUTPUT_REQUIRED; };
  op.GetInputMemoryType = [](const OrtCustomOp*, std::size_t) { return OrtMemTypeDefault; };
  op.CreateKernelV2 = create_kernel;
  op.KernelComputeV2 = compute;
  op.KernelDestroy = [](void* kernel) { delete static_cast<TapKernel*>(kernel); };
  if (!in_place) return op;
  op.GetAliasMap = [](int** inputs, int** outputs) -> std::size_t {
    static int first = 0;
    *inputs = *outputs = &first;
    return 1;
  };
  op.ReleaseAliasMap = [](int*, int*) {};
  return op;
}

}  // namespace

std::shared_ptr<void> register_taps(const RuntimeLibrary& library, OrtSessionOptions* options,
                                    const SessionOptions& wanted) {
  const OrtApi& api = library.api;
  auto tap =
      std::make_shared<TapOperator>(tap_interface(!wanted.editor), library, wanted.listener, wanted.editor,
                                    library.create(api.ReleaseCustomOpDomain, api.CreateCustomOpDomain, tap_domain));
  library.check(api.CustomOpDomain_Add(tap->domain.get(), tap.get()));
  library.check(api.AddCustomOpDomain(options, tap->domain.get()));
  return tap;
}

}  // namespace bitwright
