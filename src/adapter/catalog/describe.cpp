// Writes the live dispatcher's tables as the `key` and `op` records and one `trait` of a snapshot,
// whose format core/catalog/snapshot.h defines. The dispatcher is only read, never changed.
#include <ATen/native/transformers/attention.h>

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <exception>
#include <span>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "adapter/compat/torch_internals.h"

namespace torchtap::adapter {
namespace exposed {

TORCHTAP_EXPOSE(RegisteredKernel, &c10::impl::OperatorEntry::getKernelForDispatchKey);
// The public is_device_supported() links only with the CPU flags that torch was built with.
TORCHTAP_EXPOSE(AttentionChoices, &decltype(at::native::_fused_sdp_choice_stub)::impl);

}  // namespace exposed

namespace {

using c10::DispatchKey;
using c10::impl::OperatorEntry;

// Renaming the PrivateUse1 backend does not change these names, so snapshots stay comparable.
std::string_view key_name(DispatchKey key) { return c10::toString(key); }

std::vector<DispatchKey> runtime_keys() {
  std::vector<DispatchKey> keys;
  for (const DispatchKey key : c10::DispatchKeySet(c10::DispatchKeySet::FULL)) {
    // torch has no name for some keys that nothing uses.
    const std::string_view name = key_name(key);
    if (!name.starts_with("UNKNOWN") && !name.ends_with("Undefined")) keys.push_back(key);
  }
  return keys;
}

std::vector<DispatchKey> with_alias_keys(std::vector<DispatchKey> keys) {
  for (auto code = static_cast<size_t>(DispatchKey::StartOfAliasKeys);
       code <= static_cast<size_t>(DispatchKey::EndOfAliasKeys); ++code) {
    keys.push_back(static_cast<DispatchKey>(code));
  }
  return keys;
}

// "CUDA" for CUDA and SparseCUDA. Empty for a key above the backends, such as AutogradCUDA.
std::string_view key_device(DispatchKey key) {
  const DispatchKey functionality = c10::toFunctionalityKey(key);
  if (functionality >= DispatchKey::BackendSelect) return {};
  if (!c10::isPerBackendFunctionalityKey(functionality)) return key_name(key);
  return key_name(
      c10::toRuntimePerBackendFunctionalityKey(DispatchKey::Dense, c10::toBackendComponent(key)));
}

char table_letter(const OperatorEntry& entry, DispatchKey key) {
  const auto [slot, kind] = computed_slot(entry, key);
  const c10::KernelFunction& kernel = slot.kernel;
  if (!kernel.isValid() || is_torch_name("dispatcher.ambiguous", kind)) return '-';
  char letter = 'o';
  if (is_torch_name("dispatcher.explicit_composite", kind)) letter = 'e';
  if (is_torch_name("dispatcher.composite", kind) ||
      is_torch_name("dispatcher.nested_composite", kind) ||
      is_torch_name("dispatcher.batched_composite", kind)) {
    letter = 'i';
  }
  if (is_torch_name("dispatcher.fallback", kind)) letter = 'f';
  return kernel.isFallthrough() ? static_cast<char>(std::toupper(letter)) : letter;
}

// Extracts "RegisterCPU_0.cpp" from "registered at /build/RegisterCPU_0.cpp:1297".
std::string source_file(std::string_view debug) {
  constexpr std::string_view kPrefix = torch_name("dispatcher.kernel_source");
  if (!debug.starts_with(kPrefix)) return {};
  debug.remove_prefix(kPrefix.size());
  debug = debug.substr(0, debug.rfind(':'));
  std::string file(debug.substr(debug.rfind('/') + 1));
  std::ranges::replace_if(file, [](char c) { return c == ',' || c == ':' || c < ' '; }, '_');
  return file;
}

void write_operator(std::ostream& out, const OperatorEntry& entry,
                    std::span<const DispatchKey> table_keys, std::span<const DispatchKey> all_keys,
                    std::span<const char* const> tag_names) {
  std::string schema = c10::toString(entry.schema());
  std::ranges::replace_if(schema, [](char c) { return c == '\t' || c == '\n' || c == '\r'; }, ' ');
  out << "op\t" << schema << '\t';
  for (const DispatchKey key : table_keys) out << table_letter(entry, key);

  out << '\t';
  std::string_view separator;
  for (const at::Tag tag : entry.getTags()) {
    const auto code = static_cast<size_t>(tag);
    out << separator << (code < tag_names.size() ? tag_names[code] : "unnamed");
    separator = ",";
  }

  out << '\t';
  separator = {};
  for (const DispatchKey key : all_keys) {
    const auto* kernel = (entry.*member(exposed::RegisteredKernel{}))(key);
    if (kernel == nullptr) continue;
    out << separator << key_name(key) << ':' << source_file(kernel->debug);
    if (kernel->inferred_function_schema == nullptr) out << ":boxed";
    separator = ",";
  }
  out << '\n';
}

std::string describe(std::span<const char* const> tag_names) {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  const std::vector<DispatchKey> table_keys = runtime_keys();
  const std::vector<DispatchKey> all_keys = with_alias_keys(table_keys);
  std::ostringstream out;
  for (const DispatchKey key : table_keys) {
    out << "key\t" << key_name(key) << '\t' << key_device(key) << '\t'
        << (dispatcher.hasBackendFallbackForDispatchKey(key) ? "fallback" : "") << '\n';
  }

  std::vector<c10::OperatorName> names = dispatcher.getAllOpNames();
  std::ranges::sort(names, [](const c10::OperatorName& a, const c10::OperatorName& b) {
    return a.name != b.name ? a.name < b.name : a.overload_name < b.overload_name;
  });
  for (const c10::OperatorName& name : names) {
    // A kernel can be registered for an operator that nothing has defined yet.
    if (const auto handle = dispatcher.findSchema(name)) {
      write_operator(out, entry_of(*handle), table_keys, all_keys, tag_names);
    }
  }
  // A plugin's fused attention is used only if it also registers the function that chooses it.
  const auto& choices = at::native::_fused_sdp_choice_stub.*member(exposed::AttentionChoices{});
  if (choices.privateuse1_dispatch_ptr == nullptr) {
    out << "trait\taten::_fused_sdp_choice\tno_plugin_choice\n";
  }
  return out.str();
}

}  // namespace
}  // namespace torchtap::adapter

// Returns the records, or an error message. The text is valid until this thread's next call.
// torch's C++ has no names for tags, so the caller passes them, in the order of their codes.
extern "C" [[gnu::visibility("default")]] const char* torchtap_describe_dispatcher(
    const char* const* tag_names, size_t tag_count, bool* failed) {
  thread_local std::string text;
  try {
    text = torchtap::adapter::describe({tag_names, tag_count});
    *failed = false;
  } catch (const std::exception& error) {
    text = error.what();
    *failed = true;
  }
  return text.c_str();
}
