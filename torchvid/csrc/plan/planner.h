// Turns wanted frames into runs that decode the fewest pictures that can produce them.
#pragma once

#include "counters.h"
#include "index/opening.h"
#include "plan/run.h"
#include "plan/views.h"

namespace torchvid {

// Where frames go. Mirrored by torchvid.engine.requests.
struct Layout {
  Numbers shape, strides;                // of the axes that count frames; strides are in elements
  std::array<int64_t, 3> frame_strides;  // of the channels, the rows and the columns
};

// Memory to fill. Its frames, in order, make up equally long views, one for each framing. If it holds more of them
// than `frames` has, neighbouring views are crops of the same ones.
struct Slot {
  std::span<const int64_t> frames;
  std::vector<Framing> framings;
  uintptr_t address;
  Layout layout;
};

// All that one request wants of one video.
struct Wanted {
  // Frames outside `only` are left to other requests.
  Wanted(const Table& table, std::span<const Slot> slots, const Look& look, std::optional<Range> only = {});

  // The writes whose views have programs.
  std::vector<PendingFrame> pending_frames() const;

  std::vector<Write> writes;
  std::vector<Placement> placements;
  std::vector<std::shared_ptr<const Program>> programs;  // those of the placements; they must outlast the views
  Look look;
  Range frames;  // the shortest range that holds every wanted frame
};

// The writes whose pictures decode from one entry. They need the packets from `entry` up to, but without, `stop`.
struct Group {
  int64_t size() const { return stop - entry; }

  int64_t entry, stop;
  const Setup* setup;
  std::vector<Write> writes;
  bool starts_run = false;
};

// Groups whose packets are fetched together.
struct Reading {
  std::vector<Group> groups;
  SharedViews views;
  Look look;
  int64_t threads = 1;
  int64_t likely_bytes = 0;
  std::shared_ptr<Continuation> continuation = {};
  std::shared_ptr<Filling> filling = {};  // for its one group, all of which is then decoded
  std::shared_ptr<Album> album = {};
  std::shared_ptr<const std::vector<Placement>> placements = {};  // for images, which may need views of their own
};

// Groups the writes into reads and runs, without touching the file. `cores` is how many the request has to itself, and
// `min_runs` how many engines it should keep busy. With a continuation, the frames must be of its entry, and later than
// any that it has given.
std::vector<Reading> lay_out(const Video& video, const Wanted& wanted, int64_t cores, int64_t min_runs,
                             std::shared_ptr<Continuation> continuation = {});

struct CachePlan {
  std::vector<Run> recalls;       // convert pictures that the cache holds
  std::vector<Reading> fillings;  // decode whole groups that it has room for
};

// Removes from `wanted` the writes whose pictures are cached (recalls), and those of the groups that the cache has room
// to keep once they are decoded (fillings). The rest are left to lay_out. `find` is asked about each entry.
CachePlan consult(const std::function<PictureCache::Found(int64_t entry)>& find, const Video& video, Wanted& wanted);

// Reads the packets, checks them against the table, and keeps those that are needed.
std::vector<Run> read_runs(const Video& video, const Reading& reading, Counters& counters, const Abandoned& abandoned);

}  // namespace torchvid
