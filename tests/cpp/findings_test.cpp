// Each file that fuzzing has found is read or refused. Under the sanitizers, this also shows that it does no harm.
#include "../fuzz/readers.h"
#include "support.h"

namespace bitwright {
namespace {

TEST(Findings, AreReadOrRefused) {
  std::size_t count = 0;
  for (const auto& entry : std::filesystem::directory_iterator(Path(BITWRIGHT_STORED) / ".." / "fuzz" / "findings")) {
    const std::string name = entry.path().filename().string();
    const auto read_or_refuse = [&] {
      try {
        file_readers().at(name.substr(0, name.find('-')))(map_file(entry.path()).view);
      } catch (const Error&) {
        return;
      }
    };
    EXPECT_NO_THROW(read_or_refuse()) << name;
    ++count;
  }
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace bitwright
