/// All that is particular to Linux. The rest of the library needs only POSIX; see docs/contributing.md.
#pragma once

#include <cstdint>
#include <string>

#include "bitwright/core/files.h"

struct stat;

namespace bitwright {

/// Returns the processor's name, as it gives it.
std::string cpu_name();
/// Returns the number of cores that this process may use.
int usable_cores();

/// Returns the bytes of this process that are in memory now.
std::int64_t resident_memory();
/// Gives the system what has been freed. Each thread's heap would otherwise keep its own.
void trim_heap();
/// Makes threads share heaps, so that one reuses what another has freed. It holds for the whole process.
void share_heaps();
/// Lets the system drop these pages of a mapped file. They are read again when they are touched.
void drop_pages(void* start, std::size_t size);

std::int64_t modified_nanoseconds(const struct stat& status);
/// Gives an open file the access control list of another, if that has one.
void copy_access_list(const Path& from, int descriptor);
/// Opens a pipe that no child inherits. Returns false if it cannot.
bool open_private_pipe(int* ends);

/// Orders texts by the numbers in them, so that "1.9" comes before "1.23".
bool counts_before(const std::string& a, const std::string& b);

}  // namespace bitwright
