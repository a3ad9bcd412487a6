/// Results as text, for people.
#pragma once

#include <string>

#include "bitwright/observe/statistics.h"
#include "bitwright/plan/portable.h"
#include "bitwright/report/results.h"

namespace bitwright {

std::string to_text(const QuantizeResult& result);
std::string to_text(const TuneResult& result);
std::string to_text(const Verdict& verdict);
std::string to_text(const Inspection& inspection);
std::string to_text(const OptimizeResult& result);
std::string to_text(const RewriteList& result);
std::string to_text(const BackendList& result);
std::string to_text(const ImportResult& result);
std::string to_text(const CheckResult& result);
std::string to_text(const LowerResult& result);
/// Every change, numbered as `stop_after` counts them, and every reason for declining.
std::string to_text(const RewriteLog& log);
std::string to_text(const PortablePlan& portable);
std::string to_text(const Statistics& statistics);

}  // namespace bitwright
