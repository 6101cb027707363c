// Turns whatever timestamps a container gives into times that never go back.
#pragma once

#include <optional>
#include <span>
#include <vector>

namespace torchvid {

// Seconds for frames in showing order. Where `times` are missing or restart, they continue by `period` seconds.
std::vector<double> frame_times(std::span<const std::optional<double>> times, double period);

}  // namespace torchvid
