#include "support/folder.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <system_error>

namespace headrace::test {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRootVariable = "TEST_SCRATCH_ROOT";

void require(bool succeeded, const std::string& path) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), path);
}

fs::path root() {
  const char* path = std::getenv(kRootVariable);
  require(path != nullptr, kRootVariable);
  return path;
}

std::string folder_name() {
  const auto* test = testing::UnitTest::GetInstance()->current_test_info();
  // Not the test's name itself, whose words would satisfy checks on the wording of errors.
  const auto id = std::hash<std::string>()(std::string(test->test_suite_name()) + test->name());
  return root().filename().string() + "-" + std::to_string(id);
}

auto open_at(const std::string& path, const char* mode, std::uint64_t offset = 0) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), mode), close);
  require(file && fseeko(file.get(), static_cast<off_t>(offset), SEEK_SET) == 0, path);
  return file;
}

}  // namespace

ScratchRoot::ScratchRoot() {
  if (std::getenv(kRootVariable) != nullptr) return;
  const char* parent = std::getenv("TMPDIR");
  if (parent == nullptr || *parent == '\0') parent = "/var/tmp";
  owned_ = fs::canonical(parent) / "headrace-XXXXXX";
  require(mkdtemp(owned_.data()) != nullptr, owned_);
  setenv(kRootVariable, owned_.c_str(), 1);
}

ScratchRoot::~ScratchRoot() {
  std::error_code ignored;
  if (!owned_.empty()) fs::remove_all(owned_, ignored);
}

Folder::Folder() : Folder(root()) {}

Folder::Folder(const fs::path& parent) : path_(parent / folder_name()) {
  fs::create_directory(path_);
}

Folder::~Folder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string Folder::put(const std::string& name, ByteView bytes) const {
  // A new file, as ext4 writes back at once one that is emptied and filled again.
  fs::remove(path(name));
  open_at(path(name), "w");
  write_at(path(name), 0, bytes);
  return path(name);
}

std::string Folder::put_uncached(const std::string& name, ByteView bytes) const {
  drop_pages(put(name, bytes));
  return path(name);
}

Names Folder::names() const {
  Names names;
  for (const auto& entry : fs::directory_iterator(path_)) names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

bool is_tmpfs(const std::string& path) {
  struct statfs status = {};
  return statfs(path.c_str(), &status) == 0 && status.f_type == TMPFS_MAGIC;
}

bool have_direct() {
  const int fd = open((root() / "probe").c_str(), O_RDWR | O_CREAT | O_DIRECT, 0600);
  if (fd >= 0) close(fd);
  return fd >= 0 && !is_tmpfs(root());
}

Bytes read_file(const std::string& path) { return read_at(path, 0, fs::file_size(path)); }

Bytes read_at(const std::string& path, std::uint64_t offset, std::size_t size) {
  Bytes bytes(size);
  if (size > 0) bytes.resize(std::fread(bytes.data(), 1, size, open_at(path, "r", offset).get()));
  return bytes;
}

void write_at(const std::string& path, std::uint64_t offset, ByteView bytes) {
  if (bytes.empty()) return;
  const auto file = open_at(path, "r+", offset);
  require(std::fwrite(bytes.data(), bytes.size(), 1, file.get()) == 1, path);
  require(std::fflush(file.get()) == 0, path);
}

std::uint64_t cached_pages(const std::string& path) {
  const std::size_t size = fs::file_size(path);
  if (size == 0) return 0;
  void* mapping = mmap(nullptr, size, PROT_READ, MAP_SHARED, fileno(open_at(path, "r").get()), 0);
  require(mapping != MAP_FAILED, path);
  std::vector<unsigned char> pages(size / static_cast<std::size_t>(getpagesize()) + 1);
  require(mincore(mapping, size, pages.data()) == 0 && munmap(mapping, size) == 0, path);
  return static_cast<std::uint64_t>(
      std::ranges::count_if(pages, [](int page) { return page & 1; }));
}

void drop_pages(const std::string& path) {
  const auto file = open_at(path, "r");
  require(syscall(SYS_fdatasync, fileno(file.get())) == 0, path);
  // The advice skips pages that the kernel is busy with.
  for (int attempt = 0; attempt < 100 && cached_pages(path) > 0; ++attempt) {
    posix_fadvise(fileno(file.get()), 0, 0, POSIX_FADV_DONTNEED);
  }
}

}  // namespace headrace::test
