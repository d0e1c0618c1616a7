#include "core/output/source_text.h"

namespace torchtap::output {
namespace {

std::string file_and_line(std::string_view file, uint32_t line) {
  return std::string(file) + ":" + std::to_string(line);
}

std::string_view last_component(std::string_view file) { return file.substr(file.rfind('/') + 1); }

}  // namespace

OptionalText package_file(const Origin& origin) {
  if (!origin.file) return std::nullopt;
  if (origin.package_start != 0) return origin.file->substr(origin.package_start);
  // For a trace that does not record which files are the user's.
  constexpr std::string_view kPackages = "-packages/";
  const size_t found = origin.file->rfind(kPackages);
  if (origin.user.file || found == std::string_view::npos) return std::nullopt;
  return origin.file->substr(found + kPackages.size());
}

std::string source_text(const Origin& origin) {
  if (!origin.file) return {};
  std::string innermost =
      file_and_line(package_file(origin).value_or(last_component(*origin.file)), origin.line);
  if (!origin.user.file || origin.user.file == origin.file) return innermost;
  return file_and_line(last_component(*origin.user.file), origin.user.line) + " > " + innermost;
}

}  // namespace torchtap::output
