#include "options/option.h"

#include <algorithm>
#include <cmath>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "options/words.h"

namespace bitwright {

bool Option::serves(const std::string& job) const { return std::ranges::count(jobs, job) > 0; }

void Option::apply(const std::string& word, const std::string& spelled) const {
  if (kind == Kind::integer) {
    const double value = within(spelled, [&] { return parse_number(word); });
    if (value != std::floor(value)) fail("{} is {}; give a whole number", spelled, word);
    if (value < static_cast<double>(least) || value > static_cast<double>(most))
      fail("{} is {}; give a number from {} to {}", spelled, word, least, most);
  }
  within(spelled, [&] { set(word); });
}

Option& Option::only(const std::string& names) {
  jobs = split(names, ' ');
  return *this;
}

Option& Option::required() {
  is_required = true;
  return *this;
}

Option& Option::between(std::int64_t low, std::int64_t high) {
  least = low;
  most = high;
  return *this;
}

Option& Option::python_keyword(std::string own) {
  keyword = std::move(own);
  return *this;
}

Option& Option::python_parameter(std::string own) {
  is_parameter = true;
  return own.empty() ? *this : python_keyword(std::move(own));
}

}  // namespace bitwright
