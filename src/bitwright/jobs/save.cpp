#include "bitwright/save.h"

#include "bitwright/backend/litert/file_ports.h"
#include "bitwright/backend/litert/header.h"
#include "bitwright/backend/litert/runtimes.h"
#include "bitwright/core/error.h"
#include "bitwright/core/file_formats.h"
#include "bitwright/stages/deployment.h"

namespace bitwright {
namespace {

std::string header_for(const Model& model, const std::string& stem, const Context& context) {
  const Target target = load_target(micro_backend);
  Context own = context;
  own.runtime = context.runtime.on_host();
  own.listener = silent();
  require_operators_of(target, model);
  const litert::FilePorts ports(model, own.runtime);
  const auto backend = backend_for(target, own);
  const bool is_measured = !backend->machine().simulated;
  if (!is_measured)
    context.monitor().warn(
        fmt::format("the header's arena is an estimate; run \"{}\" to have it measured", litert::install_command));
  return litert::header_text(ports.file().source.tflite.view, stem,
                             is_measured ? backend->memory_of(model, {}) : std::nullopt);
}

}  // namespace

void stage_model(StagedFiles& files, const Model& model, const Path& path, const SaveOptions& options,
                 const Context* context) {
  const FileFormat format = model_format_of(path);
  if (format == FileFormat::onnx) return stage_onnx(files, model, path, options);
  if (options.external_data) fail("'{}' holds its own weights; leave out --external-data", path.string());
  files.protect(model.source.files);
  const Context own = context ? *context : Context{};
  if (format == FileFormat::header) return files.add(path, {header_for(model, path.stem(), own)});
  files.add(path, {litert::FilePorts(model, own.runtime).file().source.tflite.view});
}

void save_model(const Model& model, const Path& path, const SaveOptions& options, const Context* context) {
  StagedFiles files;
  stage_model(files, model, path, options, context);
  files.commit();
}

}  // namespace bitwright
