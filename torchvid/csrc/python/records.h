// The structs that cross as tuples. Python gives or takes the same fields, in the same order.
#pragma once

#include "python/binding.h"

#include "engine/scheduler.h"
#include "index/survey.h"
#include "parse/audit.h"
#include "sound/stretches.h"

namespace torchvid {

TORCHVID_RECORD(Span, offset, size);
TORCHVID_RECORD(Range, first, stop);
TORCHVID_RECORD(Failure, kind, cause, raised);
TORCHVID_RECORD(Fault, frames, failure);
TORCHVID_RECORD(Numbering, before, digits, after, first, count);
TORCHVID_RECORD(Sequence, folder, paths, numbering, rate, is_remote);
TORCHVID_RECORD(Source, object, path, member, memory, sequence);
TORCHVID_RECORD(ForeignFile, reader, size, identity, is_remote, descriptor, memory);
TORCHVID_RECORD(Limits, frames, pixels, expansion);
TORCHVID_RECORD(OpeningRules, stream_index, briefly, distrusts_index, limits, leading_packets);
TORCHVID_RECORD(Ratio, numerator, denominator);
TORCHVID_RECORD(Colour, full_range, primaries, transfer, matrix);
TORCHVID_RECORD(FfmpegTags, range, primaries, transfer, matrix);
TORCHVID_RECORD(PictureFormat, width, height, pixel_format, depth, is_rgb, colour, chroma_location);
TORCHVID_RECORD(Orientation, transposed, reverses_rows, reverses_columns);
TORCHVID_RECORD(Glimpse, width, height, pixel_format, chroma_location, tags, stream_tags, display_matrix, pixel_aspect);
TORCHVID_RECORD(Claims, stream_index, time_base, begin, duration, num_frames, fps, bit_rate, has_audio);
TORCHVID_RECORD(Crop, top, bottom, left, right);
TORCHVID_RECORD(Seam, offset, kind);
TORCHVID_RECORD(Shortfall, lacks_start, lacks_end, is_short, stated_end);
TORCHVID_RECORD(Probe, claims, first, pixel_aspect, crop, period, is_intra_only, shortfall);
TORCHVID_RECORD(Setup, first_packet, headers, format, palette, digest);
TORCHVID_RECORD(Border, margins, fill);
TORCHVID_RECORD(Framing, box, bounds, size, flip, bicubic, border, program, lookup);
TORCHVID_RECORD(Lookup, address, length, element_size);
TORCHVID_RECORD(Look, output, mean, deviation, tone_maps, keeps_yuv);
TORCHVID_RECORD(Layout, shape, strides, frame_strides);
TORCHVID_RECORD(Slot, frames, framings, address, layout);
TORCHVID_RECORD(Request, video, slots, min_runs, bookmark, reads_on, only, album);
TORCHVID_RECORD(RouteSettings, gpu, uses_nvdec, cores, helpers);
TORCHVID_RECORD(SoundRules, stream_index, limits);
TORCHVID_RECORD(SoundSlot, start, count, copies, address, pad_address);
TORCHVID_RECORD(SoundRequest, sound, rate, channels, slots);

}  // namespace torchvid
