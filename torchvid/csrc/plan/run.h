// A run: packets that decode alone, and the frames that their pictures fill. Planner and engines meet here.
#pragma once

#include <functional>
#include <map>

#include "plan/lookout.h"
#include "plan/picture_cache.h"
#include "plan/views.h"

namespace torchvid {

// A decoder that outlives its run, so that a request for later frames carries on from there. Only one run at a time may
// use it.
struct Continuation {
  int64_t entry;
  int64_t next_packet;  // the first that the decoder has not been given; engines move it
  Buffer headers;       // those in force there
  Lookout lookout;
  std::shared_ptr<void> on_cpu = {}, on_nvdec = {};  // the decoder, of whichever engine took the first run
  std::atomic<bool> is_usable = false;               // set by an engine when a run has ended well
};

// Work for a CPU core that is not the decoding of pictures.
using Chore = std::function<void(const Abandoned&)>;

struct Run {
  Bytes bytes_of(const RunPacket& packet) const { return Bytes(*payload).subspan(packet.offset, packet.size); }
  // How many pictures a decoder makes of it. An AV1 packet may code several, or only show an earlier one.
  int64_t pictures_in(const RunPacket& packet) const;
  // The same, summed over some of its packets.
  int64_t pictures_in(std::span<const RunPacket> some) const;
  Target target_of(const Write& write) const { return {&(*views)[write.view], write.address}; }
  // The same target, for a picture that turns out to have this colour.
  Target in_colour(Target target, const Colour& colour) const;
  // Its share of `payload`, which may hold other runs' packets too.
  int64_t size() const { return packets.empty() ? 0 : packets.back().offset + packets.back().size - packets[0].offset; }

  std::shared_ptr<const Table> table;
  const Setup* setup = nullptr;  // the table's
  std::shared_ptr<const Buffer> payload;
  std::vector<RunPacket> packets;  // in decoding order
  SharedViews views;
  Look look;                   // that the views were made for
  std::vector<Write> writes;   // in the order of their packets
  int64_t threads = 1;         // how many cores it may use, if a CPU decodes it
  bool keeps_headers = false;  // its packets change none of the setup's
  bool is_suspect = false;     // of damage that NVDEC would not report
  std::shared_ptr<Continuation> continuation = {};
  std::shared_ptr<Filling> filling = {};                          // where the cache wants its pictures
  std::shared_ptr<Album> album = {};                              // gets a copy of each wanted picture, on a CPU
  std::vector<std::shared_ptr<const KeptPicture>> recalled = {};  // from albums, one for each write
  mutable std::map<std::pair<const View*, Colour>, View> other_views = {};  // those that in_colour has made
  Chore chore = {};  // if it has one, a core does that instead, and no other field applies
};

// Gives up caching the run's pictures, and leaves out the packets that were there only for the cache.
void drop_filling(Run& run);

// Splits a run among at most `count` engines, so that it ends sooner. Each part decodes all the reference pictures up
// to its last write, and its share of the droppable ones.
std::vector<Run> split(Run run, int64_t count);

}  // namespace torchvid
