#pragma once

#define TORCHTAP_API __attribute__((visibility("default")))
