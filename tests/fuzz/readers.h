/// The readers of files, each as a function of bytes. Any may throw `Error`, and nothing else.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace bitwright {

const std::map<std::string, std::function<void(std::string_view)>>& file_readers();

}  // namespace bitwright
