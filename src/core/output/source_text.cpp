#include "core/output/source_text.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "base/op_match.h"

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

std::string fused_lines_text(const Origin& origin) {
  constexpr size_t kMaxLines = 8;
  constexpr size_t kMaxModules = 3;
  if (!origin.fusion) return {};
  std::set<std::pair<std::string_view, uint32_t>> lines;
  std::vector<std::string_view> modules;
  for (const FusedOp& op : origin.fusion->ops) {
    if (op.source.file) lines.emplace(last_component(*op.source.file), op.source.line);
    const std::string_view module = op.module.value_or("");
    if (!module.empty() && std::ranges::count(modules, module) == 0) modules.push_back(module);
  }
  std::string text;
  std::string_view previous;
  for (const auto& [file, line] : lines | std::views::take(kMaxLines)) {
    text += file == previous ? "," + std::to_string(line)
                             : (text.empty() ? "" : " ") + file_and_line(file, line);
    previous = file;
  }
  if (lines.size() > kMaxLines) text += ",...";
  for (size_t index = 0; index < std::min(modules.size(), kMaxModules + 1); ++index) {
    text.append(index == 0 ? "  " : ", ").append(index < kMaxModules ? modules[index] : "...");
  }
  return text;
}

std::vector<std::string> fused_texts(const Fusion& fusion) {
  constexpr size_t kMaxPlaces = 16;
  std::vector<std::string> places;
  std::vector<std::string> texts;
  for (const FusedOp& op : fusion.ops) {
    std::string place =
        " at " + (op.source.file ? file_and_line(last_component(*op.source.file), op.source.line)
                                 : "an unknown line");
    if (!op.module.value_or("").empty()) place.append(" in ").append(op.module.value_or(""));
    const auto index = static_cast<size_t>(std::ranges::find(places, place) - places.begin());
    if (index == places.size()) {
      places.push_back(std::move(place));
      texts.emplace_back();
    }
    texts[index] += (texts[index].empty() ? "" : ", ") + dotted(op.op);
  }
  for (size_t index = 0; index < texts.size(); ++index) texts[index] += places[index];
  if (texts.size() > kMaxPlaces) {
    texts.resize(kMaxPlaces);
    texts.push_back("and " + std::to_string(places.size() - kMaxPlaces) + " more lines");
  }
  return texts;
}

}  // namespace torchtap::output
