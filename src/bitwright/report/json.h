/// Results as JSON, for scripts. docs/formats.md lists the fields.
#pragma once

#include <string>

#include "bitwright/observe/statistics.h"
#include "bitwright/report/results.h"

namespace bitwright {

std::string to_json(const QuantizeResult& result);
std::string to_json(const TuneResult& result);
std::string to_json(const Verdict& verdict);
std::string to_json(const Inspection& inspection);
std::string to_json(const OptimizeResult& result);
std::string to_json(const RewriteList& result);
std::string to_json(const BackendList& result);
std::string to_json(const ImportResult& result);
std::string to_json(const CheckResult& result);
std::string to_json(const LowerResult& result);
/// A summary, not the statistics file.
std::string to_json(const Statistics& statistics);

}  // namespace bitwright
