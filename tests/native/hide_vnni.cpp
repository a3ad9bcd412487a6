// Preloaded, it makes the processor look like one with AVX2 and no VNNI, at full speed. The kernel turns each CPUID
// instruction into a signal, and the handler answers it.
#include <asm/prctl.h>
#include <cpuid.h>
#include <dlfcn.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <tuple>

namespace {

bool allow_cpuid(bool allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed ? 1 : 0) == 0; }

void answer_cpuid(int, siginfo_t* info, void* context) {
  auto& registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the register holds the instruction's address.
  const auto* instruction = reinterpret_cast<const void*>(registers[REG_RIP]);
  if (info->si_code != SI_KERNEL || std::memcmp(instruction, "\x0f\xa2", 2) != 0) {
    std::ignore = std::signal(SIGSEGV, SIG_DFL);
    return;
  }
  const auto leaf = static_cast<unsigned>(registers[REG_RAX]);
  const auto subleaf = static_cast<unsigned>(registers[REG_RCX]);
  unsigned a = 0;
  unsigned b = 0;
  unsigned c = 0;
  unsigned d = 0;
  allow_cpuid(true);
  __cpuid_count(leaf, subleaf, a, b, c, d);
  allow_cpuid(false);
  // Leaf 7 lists what came with AVX2, and everything since.
  if (leaf == 7) {
    a = c = d = 0;
    b &= subleaf == 0 ? bit_BMI | bit_AVX2 | bit_BMI2 : 0;
  }
  registers[REG_RAX] = a;
  registers[REG_RBX] = b;
  registers[REG_RCX] = c;
  registers[REG_RDX] = d;
  registers[REG_RIP] += 2;
}

int set_handler(int signal, const struct sigaction* action, struct sigaction* old) {
  return reinterpret_cast<decltype(&set_handler)>(dlsym(RTLD_NEXT, "sigaction"))(signal, action, old);
}

[[gnu::constructor]] void start() {
  struct sigaction action{};
  action.sa_sigaction = answer_cpuid;
  action.sa_flags = SA_SIGINFO;
  if (set_handler(SIGSEGV, &action, nullptr) == 0 && allow_cpuid(false)) return;
  std::perror("CPUID cannot be trapped here; use 'qemu-x86_64 -cpu Haswell' instead");
  _exit(1);
}

}  // namespace

// Python and Ray would replace the handler with their reporters of crashes.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's names are reserved.
extern "C" int sigaction(int signal, const struct sigaction* action, struct sigaction* old) noexcept {
  return set_handler(signal, signal == SIGSEGV ? nullptr : action, old);
}
