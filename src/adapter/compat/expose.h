#pragma once

namespace torchtap::adapter::exposed {

// Gives access to a private member: C++ does not check access in the arguments of an explicit
// instantiation. `object.*member(Name{})` then reads the member.
template <typename Name, auto kMember>
struct Expose {
  friend constexpr auto member(Name /*name*/) { return kMember; }
};

#define TORCHTAP_EXPOSE(Name, pointer)  \
  struct Name {                         \
    friend constexpr auto member(Name); \
  };                                    \
  template struct Expose<Name, pointer>

}  // namespace torchtap::adapter::exposed
