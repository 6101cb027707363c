// The frame tables of an image and of a sequence of them. Every file describes its own picture, and is its own packet.
#pragma once

#include "index/opening.h"
#include "parse/images.h"

namespace torchvid {

// Null unless the file is a still image.
std::unique_ptr<Table> table_from_image(const Access& access, const OpeningRules& rules);

// Reads only the first file, or if that is bad, the first that is not. It settles the size of all frames.
std::unique_ptr<Table> table_from_sequence(Source source, const Limits& limits, const Abandoned& abandoned);

// The image in a frame's file. Throws unless it is whole.
Image whole_image(const Table& table, int64_t frame, Bytes file);

// What decodes and places pictures of this kind: the table itself, or one without frames that differs from it in its
// codec, its orientation and its last setup.
std::shared_ptr<const Table> table_for(const Image::Kind& kind, const std::shared_ptr<const Table>& table);

}  // namespace torchvid
