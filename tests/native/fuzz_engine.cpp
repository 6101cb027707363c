// Opens mutated videos and asks the engine for frames of them. tests/test_sanitizers.py builds it with sanitizers.
// Usage: fuzz_engine FFMPEG_LIBRARY SCRATCH_FOLDER FIRST_ROUND ROUNDS FILE...
// A round's number is its seed, and SCRATCH_FOLDER/round names the one in progress, so a failure can be run alone.
// Beside each FILE lies FILE.demuxed, with what FFmpeg's demuxer finds in it, in pieces that each follow a 4-byte
// length: a line of text (see read_demuxed), the codec's record, the PacketMarks, and then the packets.
#include <cmath>
#include <cstring>
#include <filesystem>
#include <numeric>
#include <sstream>

#include "driver.h"
#include "index/survey.h"

namespace {

using namespace torchvid;
using namespace torchvid::driver;

struct Demuxed {
  Stream stream;
  Probe probe;
  std::vector<PacketMarks> marks;
  std::vector<Buffer> packets;
};

struct Original {
  Buffer file;
  Demuxed demuxed;
};

struct Memory {
  std::unique_ptr<uint8_t[]> bytes;
  Numbers frames;
};

Demuxed read_demuxed(const std::string& path) {
  const Buffer bytes = read_file(path);
  std::vector<Buffer> pieces;
  for (ByteReader reader(bytes); !reader.rest().empty();)
    append(pieces.emplace_back(), reader.take(reader.big_endian(4)));
  Demuxed demuxed{.packets = {pieces.begin() + 3, pieces.end()}};
  auto& [stream, probe, marks, packets] = demuxed;
  std::istringstream line(std::string(pieces[0].begin(), pieces[0].end()));
  int64_t codec = 0;
  line >> codec >> stream.codec_name >> stream.decoder_name >> stream.bits_per_coded_sample >> stream.pixel_format >>
      probe.first.width >> probe.first.height >> probe.is_intra_only >> probe.claims.time_base.denominator;
  require(!line.fail() && pieces[2].size() == packets.size() * sizeof(PacketMarks), path + " is whole");
  stream.codec = Codec(codec), stream.extradata = pieces[1];
  probe.first.pixel_format = stream.pixel_format, probe.claims.time_base.numerator = 1, probe.period = 1.0 / 30;
  marks.resize(packets.size());
  std::memcpy(marks.data(), pieces[2].data(), pieces[2].size());
  return demuxed;
}

// Most edits keep the length, since a shift spoils every offset after it, and little is then left to decode.
void mutate_file(Buffer& file) {
  constexpr size_t kIndexSize = 1500;
  if (one_in(12)) return mutate(file);
  if (one_in(20)) return file.resize(below(file.size() + 1));
  if (file.empty()) return;
  const size_t near_end = below(std::min(file.size(), kIndexSize));
  const size_t places[] = {near_end, file.size() - 1 - near_end, below(file.size())};
  const size_t at = any_of(places), size = std::min<size_t>(8, file.size() - at);
  Buffer window(file.begin() + at, file.begin() + at + size);
  mutate(window);
  std::copy_n(window.begin(), std::min(size, window.size()), file.begin() + at);
}

void mutate_stream(Demuxed& demuxed, const Demuxed& other) {
  constexpr int64_t kExtremes[] = {kNoTicks, kNoTicks + 1, -1, 0, 1, int64_t{1} << 53, INT64_MAX};
  auto& [stream, probe, marks, packets] = demuxed;
  if (packets.empty()) return;
  const size_t at = below(one_in(4) ? std::min<size_t>(packets.size(), 2) : packets.size());
  const size_t stop = between(at + 1, one_in(2) ? at + 1 : packets.size());
  const std::span stretch = std::span(marks).subspan(at, stop - at);
  const auto erase = [&](size_t from, size_t to) {
    demuxed.marks.erase(demuxed.marks.begin() + from, demuxed.marks.begin() + to);
    demuxed.packets.erase(demuxed.packets.begin() + from, demuxed.packets.begin() + to);
  };
  const auto insert = [&](Demuxed from, size_t place) {
    const size_t first = one_in(2) ? 0 : below(from.packets.size()), last = between(first + 1, from.packets.size());
    demuxed.marks.insert(demuxed.marks.begin() + place, from.marks.begin() + first, from.marks.begin() + last);
    demuxed.packets.insert(demuxed.packets.begin() + place, from.packets.begin() + first, from.packets.begin() + last);
  };
  const auto set = [&](int64_t PacketMarks::* field, int64_t value) {
    for (PacketMarks& each : stretch) each.*field = value;
  };
  switch (below(22)) {
    case 0:
      return erase(0, at);  // a late start
    case 1:
      return erase(at, stop);
    case 2:
      return insert(demuxed, one_in(2) ? at : packets.size());  // the ticks restart
    case 3:
      return insert(other, one_in(2) ? at : packets.size());
    case 4:
      return std::swap(packets[at], any_of(packets));
    case 5:
      return std::swap(marks[at], any_of(marks));
    case 6:
      return set(&PacketMarks::ticks, one_in(2) ? kNoTicks : any_of(kExtremes));
    case 7:
      return set(&PacketMarks::duration, any_of(kExtremes));
    case 8:
      return set(&PacketMarks::is_key, one_in(2));
    case 9:
      return set(&PacketMarks::is_cut, true);
    case 10:
      return set(&PacketMarks::is_corrupt, true);
    case 11:
      return mutate(stream.extradata);
    case 12:
      return packets[at].clear();
    case 13:
      return append(packets[at], Buffer(any_of(packets)));  // two pictures in a packet
    case 14:
      probe.first.display_matrix.resize(9);
      for (int32_t& entry : probe.first.display_matrix) entry = one_in(8) ? generator() : between(-1, 1) * 65536;
      return;
    case 15:
      probe.first.stream_tags = {between(0, 2), between(0, 22), between(0, 18), between(0, 17)};
      return;
    case 16:
      probe.shortfall = {one_in(4), one_in(2), true, one_in(2) ? std::optional<double>() : between(-5, 50)};
      return;
    case 17:
      probe.crop = {between(0, 40), between(0, 40), between(0, 60), one_in(8) ? UINT32_MAX : between(0, 60)};
      return;
    default:
      return mutate(packets[at]);
  }
}

// As torchvid.engine.scan, for a file that holds nothing but these packets, after a header that nothing recognises.
std::shared_ptr<Survey> survey_of(const Demuxed& demuxed, const Demuxed& other, Buffer& file) {
  constexpr size_t kHeaderSize = 8, kPaletteSize = 1024;
  const auto survey = std::make_shared<Survey>(demuxed.stream, demuxed.stream.extradata, usual_rules().limits);
  file.assign(kHeaderSize, 0);
  for (const Buffer& packet : demuxed.packets) {
    if (one_in(300)) survey->take_record((one_in(2) ? demuxed : other).stream.extradata);
    if (demuxed.stream.codec == Codec::kOther && one_in(100)) survey->take_palette(Buffer(kPaletteSize, generator()));
    survey->take(Buffer(packet));
    survey->store.spans.push_back({std::ssize(file), std::ssize(packet)});
    append(file, packet);
  }
  file.shrink_to_fit();
  survey->probe = demuxed.probe, survey->marks = demuxed.marks;
  if (one_in(3)) survey->store = {.scattered = {std::make_shared<std::vector<Buffer>>(demuxed.packets)}};
  return survey;
}

std::shared_ptr<Survey> next_survey;  // the answer to this round's scan, if it has one

std::any answer_to(const Errand& errand) {
  const Object& subject = errand.objects.back();
  switch (errand.kind) {
    case Errand::kOpen:
      return ForeignFile{subject, std::ssize(*static_cast<Buffer*>(subject.held.get())), "", one_in(2)};
    case Errand::kRead:
      return read_for(errand);
    case Errand::kScan:
      return next_survey ? std::any(std::move(next_survey)) : Failure{Failure::kNotAVideo};
    default:
      const auto& packets = *static_cast<std::vector<Buffer>*>(subject.held.get());
      std::vector<Buffer> found;
      for (size_t i = 0; i < errand.numbers.size(); i += 2) {
        for (int64_t packet = errand.numbers[i]; packet < errand.numbers[i + 1]; ++packet) {
          found.push_back(packets.at(packet));
        }
      }
      return pieces_of(std::move(found));
  }
}

Source source_of(const std::shared_ptr<Buffer>& file, const std::string& path) {
  if (one_in(2)) return in_memory(file);
  if (one_in(3)) return {.object = {file}};
  const int64_t offset = one_in(4) ? 512 : 0;
  // The clock of files is too coarse to tell one round from the next, so each has a time of its own.
  static auto time = std::filesystem::file_time_type::clock::now();
  std::ofstream(path, std::ios::binary) << std::string(offset, 0) << std::string(file->begin(), file->end());
  std::filesystem::last_write_time(path, time += std::chrono::seconds(1));
  return {{file}, path, offset ? std::optional(Span{offset, std::ssize(*file)}) : std::nullopt};
}

void judge(const Failure& failure, const std::string& stage) {
  require(failure.kind != Failure::kInternal, "no failure is internal: " + failure.cause);
  tally(stage + " " + name_of(failure));
}

bool succeeds(Job& job, const std::string& stage) {
  require(wait(job, kHangSeconds), "every job ends");
  const auto& failure = job.parts[0].failure;
  failure ? judge(*failure, stage) : tally(stage + " succeeded");
  return !failure;
}

// What the planner and torchvid.timeline take for granted.
void check_table(const Table& table) {
  const int64_t frames = table.packet_of_frame.size();
  require(frames > 0 && std::ssize(table.pts) == frames, "each frame has a time");
  require(table.durations.empty() || std::ssize(table.durations) == frames, "each frame has a duration, or none has");
  require(std::ranges::all_of(table.pts, [](double time) { return std::isfinite(time); }), "times are finite");
  require(std::ranges::is_sorted(table.pts) && table.end >= table.pts.back(), "times ascend");
  require(std::ranges::is_sorted(table.keyframes), "keyframes ascend");
  require(!table.entries.empty() && std::ranges::is_sorted(table.entries), "entries ascend");
  require(table.setups.at(0).first_packet == 0, "every packet has a setup");
  for (const int64_t packet : table.packet_of_frame) {
    require(table.ranks.at(packet) != kNoPicture && table.entry_for(packet) <= packet, "a frame follows its entry");
  }
}

// Valid steps, with parameters from the usual to the absurd.
std::vector<std::vector<double>> any_program() {
  constexpr size_t kParameterCounts[] = {1, 1, 1, 1, 1, 0, 0, 1, 1, 2, 0, 0, 4, 10, 1, 1, 1, 1, 7, 5};
  const auto any_number = [] {
    constexpr double kExtremes[] = {0, 1, -1, 255, 256, 1e-300, 3e9, -3e9, 1e19, 1e308, -1e308};
    return one_in(6) ? any_of(kExtremes) : one_in(2) ? 4 * fraction() - 2 : between(-10, 80);
  };
  std::vector<std::vector<double>> steps(between(1, 6));
  for (std::vector<double>& step : steps) {
    const size_t code = below(std::size(kParameterCounts));
    step = {double(code)};
    while (step.size() <= kParameterCounts[code]) step.push_back(any_number());
    if (Operation(code) == Operation::kWarp) step[7] = below(5);
    if (Operation(code) == Operation::kEraseWithNoise) step[5] = uint32_t(generator());
    if (Operation(code) != Operation::kBlur) continue;
    for (const int axis : {1, 2}) {
      step[axis] = 1 + 2 * below(one_in(8) ? Blur::kMaxRadius + 1 : 4);
      step[2 + axis] = std::abs(step[2 + axis]) + 1e-300;
    }
  }
  std::ranges::stable_partition(steps, [](const auto& step) { return Operation(step[0]) < Operation::kErase; });
  return steps;
}

Framing any_framing(const Table& table, std::array<int64_t, 2> size) {
  const PictureFormat& picture = table.setups[0].format;
  Framing framing{.size = size, .flip = one_in(2), .bicubic = one_in(2)};
  for (const bool is_across : {false, true}) {
    const double whole = is_across != table.orientation.transposed ? picture.width : picture.height;
    const double lengths[] = {whole, std::min<double>(size[is_across], whole), whole * (0.001 + 0.999 * fraction())};
    const double length = any_of(lengths), room = whole - length;
    const double starts[] = {0, room, room * fraction(), std::floor(room * fraction())};
    framing.box[is_across] = any_of(starts), framing.box[2 + is_across] = length;
    framing.bounds[is_across] = 0, framing.bounds[2 + is_across] = whole;
  }
  if (one_in(2)) framing.bounds = framing.box;
  if (one_in(3)) {
    const int64_t top = below(size[0]), left = below(size[1]);
    const int64_t bottom = below(size[0] - top), right = below(size[1] - left);
    framing.border = Border{{top, left, bottom, right}, {0, 1, 255}};
  }
  return framing;
}

// Its memory holds the frames and not a byte more, with the axes in any order.
Slot any_slot(const Table& table, const Look& look, int64_t first, int64_t span, Memory& memory) {
  const bool is_histogram = look.output == Output::kHistograms;
  const int64_t views = is_histogram ? 1 : between(1, 3), length = between(1, one_in(4) ? 16 : 4);
  const int64_t height = is_histogram ? 1 : between(1, 24), width = is_histogram ? kHistogramBins : between(1, 70);
  const int64_t shape[] = {views, length, 3, height, width};
  int64_t order[] = {4, 3, 2, 1, 0}, strides[5], elements = 1;
  if (!is_histogram && one_in(2)) std::ranges::shuffle(order, generator);
  for (const int64_t axis : order) strides[axis] = std::exchange(elements, elements * shape[axis]);
  memory.bytes.reset(new uint8_t[elements * element_size(look.output)]);
  memory.frames.resize(one_in(2) ? length : views * length);
  for (int64_t& frame : memory.frames) frame = first + below(span);
  Slot slot{memory.frames,
            {},
            reinterpret_cast<uintptr_t>(memory.bytes.get()),
            {{views, length}, {strides[0], strides[1]}, {strides[2], strides[3], strides[4]}}};
  while (std::ssize(slot.framings) < views) slot.framings.push_back(any_framing(table, {height, width}));
  for (Framing& framing : slot.framings) {
    if (!is_histogram && !look.keeps_yuv && one_in(3)) framing.program = any_program();
  }
  return slot;
}

void check_split(const Video& video, const Wanted& wanted) try {
  const Abandoned never = false;
  Counters counters;
  for (const Reading& reading : lay_out(video, wanted, 1, 1)) {
    for (const Run& run : read_runs(video, reading, counters, never)) {
      for (const RunPacket& packet : run.packets) {
        require(packet.offset >= 0 && packet.offset + packet.size <= std::ssize(*run.payload),
                "a packet has its bytes");
      }
      const int64_t count = between(1, 8);
      const std::vector<Run> parts = split(run, count);
      require(!parts.empty() && std::ssize(parts) <= count, "there are no more parts than asked for");
      if (parts.size() == 1) continue;
      tally("split");
      std::multiset<void*> whole, shared;
      for (const Write& write : run.writes) whole.insert(write.address);
      for (const Run& part : parts) {
        require(!part.writes.empty(), "each part writes");
        const auto holds = [](const Run& holder, int64_t number) {
          return std::ranges::count(holder.packets, number, &RunPacket::number);
        };
        for (const Write& write : part.writes) {
          require(holds(part, write.packet) == holds(run, write.packet), "a part has the packets that it writes");
          shared.insert(write.address);
        }
        for (const RunPacket& packet : run.packets) {
          const bool is_needed = !packet.is_droppable && packet.number < part.writes.back().packet;
          require(!is_needed || holds(part, packet.number), "a part has the references");
        }
      }
      require(shared == whole, "each write is in one part");
    }
  }
} catch (...) {
  judge(current_failure(), "planning");
}

void request_frames(const std::shared_ptr<Video>& video, Route* route) {
  constexpr int kVectorBits[] = {128, 256, kWidestVectors};
  const Table& table = *video->table;
  const int64_t frames = table.packet_of_frame.size();
  const auto bookmark = one_in(2) ? std::make_shared<Bookmark>() : nullptr;
  for (int64_t requests = bookmark ? 6 : 2, next = below(frames); requests > 0; --requests) {
    const bool reads_on = bookmark && next < frames && !one_in(8);
    const int64_t first = reads_on ? next : below(frames);
    const int64_t span = between(1, std::min<int64_t>(frames - first, reads_on ? 4 : 60));
    const Look look{.output = Output(below(5)), .tone_maps = !one_in(4), .keeps_yuv = one_in(8)};
    std::vector<Memory> memories(between(1, 2));
    Request request{video, {}, between(1, 4), bookmark, reads_on && one_in(2)};
    for (Memory& memory : memories) request.slots.push_back(any_slot(table, look, first, span, memory));
    memories[0].frames.front() = first, memories[0].frames.back() = first + span - 1, next = first + span;
    const auto job = std::make_shared<Job>(1, std::make_shared<Counters>());
    job->route = route, job->is_hurried = one_in(2), job->max_vector_bits = any_of(kVectorBits);
    scheduler.submit(job, {&request, 1}, look, below(3));
    if (!succeeds(*job, "decoding")) continue;
    if (bookmark && bookmark->holds_decoder()) tally("kept a decoder");
    if (!reads_on) check_split(*video, Wanted(table, request.slots, look));
  }
}

void play_round(const std::vector<Original>& originals, const std::string& path, Route* route) {
  const Original& original = any_of(originals);
  const auto file = std::make_shared<Buffer>();
  const bool is_surveyed = original.file.empty() || one_in(3);
  next_survey = nullptr;
  if (is_surveyed) {
    const Original* other = &any_of(originals);
    while (other->demuxed.stream.codec != original.demuxed.stream.codec) other = &any_of(originals);
    Demuxed demuxed = original.demuxed;
    for (int64_t edits = between(1, 4); edits > 0; --edits) mutate_stream(demuxed, other->demuxed);
    try {
      next_survey = survey_of(demuxed, other->demuxed, *file);
    } catch (...) {
      return judge(current_failure(), "surveying");
    }
  } else {
    *file = original.file;
    for (int64_t edits = between(1, 4); edits > 0; --edits) mutate_file(*file);
    file->shrink_to_fit();
  }
  OpeningRules rules = usual_rules();
  rules.briefly = one_in(2);
  const auto job = std::make_shared<Job>(1, std::make_shared<Counters>());
  scheduler.open(job, {std::bind_front(open_video, source_of(file, path), rules)});
  if (!succeeds(*job, is_surveyed ? "surveying" : "opening")) return;
  check_table(*job->parts[0].opened.table);
  request_frames(std::make_shared<Video>(std::move(job->parts[0].opened)), route);
}

}  // namespace

int main(int count, char** arguments) {
  require(count > 5 && libav::adopt(arguments[1]), "the arguments name FFmpeg and some videos");
  const std::string folder = arguments[2];
  const long first = std::stol(arguments[3]), rounds = std::stol(arguments[4]);
  std::vector<Original> originals;
  for (int i = 5; i < count; ++i) {
    const std::string path = arguments[i];
    const auto has_suffix = [&](const char* suffix) { return path.ends_with(suffix); };
    const bool is_native = std::ranges::any_of(std::array{".mp4", ".mkv", ".webm", ".avi"}, has_suffix);
    originals.push_back({is_native ? read_file(path) : Buffer(), read_demuxed(path + ".demuxed")});
  }
  Route* const routes[] = {scheduler.add_route({.cores = 1}), scheduler.add_route({.cores = 4}),
                           scheduler.add_route({std::make_shared<PretendGpu>(false), true, 2, 1})};
  std::atomic<long> round = first;
  std::thread python([&] {
    while (const auto errand = errands.take().first) {
      generator.seed(round);
      errands.answer(*errand, answer_to(*errand));
    }
  });
  for (; round < first + rounds; ++round) {
    std::ofstream(folder + "/round") << round;
    generator.seed(round);
    play_round(originals, folder + "/mutated", any_of(routes));
  }
  scheduler.stop(kHangSeconds);
  python.join();
  tally.print();
}
