#include "adapter/nvrtc/cuda_compiler.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include "base/words.h"
#include "format/file_names.h"
#include "scan/fused_kernel.h"  // So that the adapter is built again when the embedded text changes.

// The text of a source file, found on the include path.
#define TORCHTAP_EMBED(name, path)                                          \
  asm(".pushsection .rodata\n.hidden " #name "\n" #name ": .incbin \"" path \
      "\"\n.byte 0\n"                                                       \
      ".popsection");                                                       \
  extern "C" [[gnu::visibility("hidden")]] const char name

TORCHTAP_EMBED(torchtap_kernel_text, "scan/fused_kernel.h");
TORCHTAP_EMBED(torchtap_launch_text, "scan/fused_launch.h");
TORCHTAP_EMBED(torchtap_encoding_text, "scan/encoding.h");
TORCHTAP_EMBED(torchtap_hash_text, "scan/hash.h");

namespace torchtap::adapter {
namespace cuda_compiler {
namespace {

constexpr std::array kHeaderNames{"scan/fused_launch.h", "scan/encoding.h", "scan/hash.h",
                                  "base/layers.h", "cstdint"};
constexpr std::array kHeaders{
    &torchtap_launch_text, &torchtap_encoding_text, &torchtap_hash_text, "",
    "using uint8_t = unsigned char; using uint16_t = unsigned short; using int32_t = int;\n"
    "using uint32_t = unsigned; using int64_t = long; using uint64_t = unsigned long;\n"};

std::filesystem::path& cache_folder() {
  static auto* const folder = new std::filesystem::path();
  return *folder;
}

struct Nvrtc {
  // Arguments must have exactly the types of the function's parameters.
  template <typename... Arguments>
  int try_call(const std::string& name, Arguments... arguments) const {
    auto* function = reinterpret_cast<int (*)(Arguments...)>(::dlsym(library, name.c_str()));
    if (function == nullptr) throw std::runtime_error("NVRTC lacks " + name);
    return function(arguments...);
  }
  template <typename... Arguments>
  void call(const std::string& name, Arguments... arguments) const {
    if (const int code = try_call(name, arguments...)) {
      throw std::runtime_error(name + " failed with error " + std::to_string(code));
    }
  }
  // `what` is "CUBIN", "PTX" or "ProgramLog".
  std::string get(const std::string& what, void* program) const {
    size_t size = 0;
    call("nvrtcGet" + what + "Size", program, &size);
    std::string text(size, 0);
    call("nvrtcGet" + what, program, text.data());
    return text;
  }

  void* library;
};

std::string compile(const Nvrtc& nvrtc, int capability) {
  int count = 0;
  nvrtc.call("nvrtcGetNumSupportedArchs", &count);
  std::vector<int> known(static_cast<size_t>(count));
  nvrtc.call("nvrtcGetSupportedArchs", known.data());
  const auto later = std::ranges::upper_bound(known, capability);
  const int target = later != known.begin() ? later[-1] : capability;
  const bool native = target == capability;

  void* program = nullptr;
  nvrtc.call("nvrtcCreateProgram", &program, &torchtap_kernel_text, "fused_kernel.cu",
             static_cast<int>(kHeaders.size()), kHeaders.data(), kHeaderNames.data());
  const auto destroy = [&](void** made) { nvrtc.try_call("nvrtcDestroyProgram", made); };
  const std::unique_ptr<void*, decltype(destroy)> owner(&program, destroy);
  const std::string architecture =
      (native ? "-arch=sm_" : "-arch=compute_") + std::to_string(target);
  const std::array options{architecture.c_str(), "-std=c++17", "-default-device"};
  if (nvrtc.try_call("nvrtcCompileProgram", program, static_cast<int>(options.size()),
                     options.data()) != 0) {
    throw std::runtime_error("NVRTC cannot compile the kernel: " +
                             nvrtc.get("ProgramLog", program));
  }
  return nvrtc.get(native ? "CUBIN" : "PTX", program);
}

// A file ends with the hash of what comes before, because the driver trusts the code that it loads.
std::string checksum_of(std::string_view code) {
  const uint64_t hash = hash_text(code);
  return {reinterpret_cast<const char*>(&hash), sizeof hash};
}

std::string read_cached(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  const std::string content(std::istreambuf_iterator<char>(file), {});
  std::string code = content.substr(0, content.size() - sizeof(uint64_t));
  return content == code + checksum_of(code) ? code : std::string();
}

// If it cannot be kept, the next run compiles it again.
void write_cached(const std::filesystem::path& path, const std::string& code) {
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  const std::filesystem::path partial = path.string() + "." + std::to_string(random_token());
  std::ofstream(partial, std::ios::binary) << code << checksum_of(code);
  std::filesystem::rename(partial, path, error);
}

}  // namespace
}  // namespace cuda_compiler

void set_kernel_cache(std::string folder) { cuda_compiler::cache_folder() = std::move(folder); }

std::string compile_fused_kernel(void* nvrtc, int capability) {
  using namespace cuda_compiler;
  if (nvrtc == nullptr) throw std::runtime_error("this torch comes without NVRTC");
  const Nvrtc compiler{nvrtc};
  if (cache_folder().empty()) return compile(compiler, capability);

  int major = 0;
  int minor = 0;
  compiler.call("nvrtcVersion", &major, &minor);
  uint64_t key = mix(hash_text(&torchtap_kernel_text), static_cast<uint64_t>(major));
  key = mix(key, static_cast<uint64_t>(minor));
  for (const char* header : kHeaders) key = mix(key, hash_text(header));
  const std::filesystem::path path =
      cache_folder() / ("sm_" + std::to_string(capability) + "-" + std::to_string(key));
  std::string code = read_cached(path);
  if (code.empty()) write_cached(path, code = compile(compiler, capability));
  return code;
}

}  // namespace torchtap::adapter
