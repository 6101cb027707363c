// The frame tables of an image and of a sequence of them. Every file describes its own picture, and is its own packet.
#pragma once

#include "index/table.h"
#include "parse/images.h"

namespace torchvid {

// Null unless the file is a still image.
std::unique_ptr<Table> table_from_image(const Access& access, const Limits& limits);

// Reads files only until one is a whole image. That one sets the size of all frames.
std::unique_ptr<Table> table_from_sequence(Source source, const Limits& limits, const Abandoned& abandoned);

// The image in a frame's file. Throws unless it is whole.
Image whole_image(const Table& table, int64_t frame, Bytes file);

// Whether a packet is a frame of a PNG or APNG video that fails a checksum, or is interlaced and lacks rows. FFmpeg
// reports neither, and its own test of checksums would refuse a frame for its metadata too.
bool is_spoilt_png(const Table& table, Bytes packet);

// The table with which to decode a picture of this kind, since a sequence's files may differ from its first. That is
// `table` itself if the kinds agree. Otherwise it is a copy without frames, which has this kind's codec and orientation
// and, as its last setup, this kind's format.
std::shared_ptr<const Table> table_for(const Image::Kind& kind, const std::shared_ptr<const Table>& table);

}  // namespace torchvid
