// The lines of `torchtap show`: the text form with columns in front and the origin behind.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "core/model/named_memory.h"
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
  // With `names`, from the listing, a view of a named tensor is labelled too.
  explicit ListingText(const ListingStyle& style, NamedMemory* names = nullptr)
      : style_(style), names_(names) {}

  void append(std::string& out, const Entry& entry);

 private:
  std::string columns(const Entry& entry) const;
  std::string comment(const Entry& entry) const;
  void append_call(std::string& out, const Entry& entry) const;
  std::vector<std::string> append_event(std::string& out, const Entry& entry);
  void append_headings(std::string& out, const Call& call, size_t margin);
  void append_details(std::string& out, const Entry& entry, size_t margin) const;
  void append_detail(std::string& out, const std::string& text, size_t margin) const;
  void append_painted(std::string& out, std::string_view colour, const std::string& text) const;

  ListingStyle style_;
  NamedMemory* names_;
  std::vector<std::string> headings_;  // The module headings above the last call.
  // A hash of the parameters that were last listed for each optimizer, by process and number.
  std::map<std::pair<uint64_t, int64_t>, uint64_t> optimizers_;
};

}  // namespace torchtap::output
