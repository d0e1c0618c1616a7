#include "core/questions/diff/changed_settings.h"

#include <algorithm>

#include "base/text/strings.h"
#include "format/settings.h"

namespace torchtap::questions {
namespace {

using Texts = std::set<std::string>;

std::string mode_name(Float32Mode mode) {
  return mode == Float32Mode::kFull ? "float32" : mode == Float32Mode::kTf32 ? "tf32" : "bfloat16";
}

std::string switch_name(bool on) { return on ? "on" : "off"; }

struct Field {
  std::string_view name;
  std::string (*text)(const Settings&);
  bool needs_cuda = false;
};

constexpr std::array kFields{
    Field{"threads", [](const Settings& s) { return std::to_string(s.threads); }},
    Field{"cpu_matmul_precision", [](const Settings& s) { return mode_name(s.cpu_matmul); }},
    Field{"cuda_matmul_precision", [](const Settings& s) { return mode_name(s.cuda_matmul); },
          true},
    Field{"cuda_convolution_precision",
          [](const Settings& s) { return mode_name(s.cuda_convolution); }, true},
    Field{"deterministic_algorithms",
          [](const Settings& s) { return switch_name(s.deterministic); }},
    Field{"mkldnn", [](const Settings& s) { return switch_name(s.mkldnn); }},
    Field{"cudnn_benchmark", [](const Settings& s) { return switch_name(s.cudnn_benchmark); },
          true},
};

std::string joined(const Texts& texts) {
  return join(Strings(texts.begin(), texts.end()), " and ");
}

}  // namespace

std::vector<ChangedSetting> changed_settings(const RunSurveys& runs,
                                             const std::optional<Difference>& difference) {
  std::vector<ChangedSetting> changed;
  const auto add = [&](std::string_view name, const Texts& a, const Texts& b) {
    if (a != b && !a.empty() && !b.empty()) changed.push_back({name, {joined(a), joined(b)}});
  };
  add("torch_version", runs[0].torch_versions, runs[1].torch_versions);
  add("device", runs[0].devices, runs[1].devices);

  std::array packed{runs[0].settings, runs[1].settings};
  if (difference && std::ranges::count(difference->settings, 0) == 0) {
    packed = {std::set{difference->settings[0]}, std::set{difference->settings[1]}};
  }
  const bool has_cuda = runs[0].devices.contains("cuda") || runs[1].devices.contains("cuda");
  for (const Field& field : kFields) {
    if (field.needs_cuda && !has_cuda) continue;
    std::array<Texts, 2> texts;
    for (const size_t run : {0, 1}) {
      for (const uint64_t settings : packed[run])
        texts[run].insert(field.text(Settings::unpack(settings)));
    }
    add(field.name, texts[0], texts[1]);
  }
  return changed;
}

}  // namespace torchtap::questions
