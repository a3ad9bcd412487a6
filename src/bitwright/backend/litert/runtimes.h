/// LiteRT, TensorFlow Lite Micro and Vela, which Python drives.
#pragma once

#include <map>
#include <string>

#include "bitwright/runtime/runtime.h"

namespace bitwright::litert {

constexpr const char* install_command = "pip install 'bitwright[litert]'";

/// It holds a copy of the runner that the package ships.
class Runtimes {
 public:
  explicit Runtimes(const RuntimeOptions& options);

  /// Returns the version of "litert", "tflite-micro" or "vela", if that is installed.
  std::optional<std::string> version(const std::string& name) const;
  /// Returns the runner's command for the shell, with those options.
  std::string command(const std::vector<std::string>& options) const;

 private:
  TemporaryFolder folder_;
  std::vector<std::string> words_;
  std::map<std::string, std::string> versions_;
};

}  // namespace bitwright::litert
