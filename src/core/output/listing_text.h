// The lines of `torchtap show`: the text form with columns in front and the origin behind.
#pragma once

#include <string>
#include <vector>

#include "core/output/text.h"

namespace torchtap::output {

struct ListingStyle {
  bool colour = false;
  bool indent = false;  // By depth.
  bool pid = false;
  bool rank = false;
  bool host = false;
  bool thread = false;
  bool tree = false;  // Under headings for the modules.
  bool stacks = false;
  bool values = false;
};

class ListingText {
 public:
  explicit ListingText(const ListingStyle& style) : style_(style) {}

  void append(std::string& out, const Entry& entry);

 private:
  std::string columns(const Entry& entry) const;
  std::string comment(const Call& call) const;
  void append_headings(std::string& out, const Call& call, size_t margin);
  void append_details(std::string& out, const Entry& entry, size_t margin) const;
  void append_painted(std::string& out, std::string_view colour, const std::string& text) const;

  ListingStyle style_;
  std::vector<std::string> headings_;  // The module headings above the last call.
};

}  // namespace torchtap::output
