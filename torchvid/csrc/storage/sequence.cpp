#include "storage/sequence.h"

#include <dirent.h>
#include <strings.h>

#include <algorithm>

#include "process.h"
#include "storage/errands.h"

namespace torchvid {
namespace {

using Names = std::vector<std::string>;

// Mirrored by torchvid.sources.sequences.
bool is_image_name(const std::string& name) {
  constexpr const char* kExtensions[] = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff"};
  const size_t dot = name.rfind('.');
  const auto matches = [&](const char* extension) { return strcasecmp(&name[dot], extension) == 0; };
  return dot != name.npos && name[0] != '.' && std::ranges::any_of(kExtensions, matches);
}

// A key that sorts numbers by their value and ignores the case of letters. Each run of digits becomes '0', its length
// without leading zeros, and those digits. The name itself follows, to break ties.
std::string natural_key(const std::string& name) {
  std::string key;
  for (size_t at = 0; at < name.size();) {
    size_t stop = at;
    while (name[stop] >= '0' && name[stop] <= '9') ++stop;
    if (stop == at) {
      const char letter = name[at++];
      key += letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
      continue;
    }
    while (at < stop && name[at] == '0') ++at;
    key.append(1, '0').append(1, stop - at).append(name, at, stop - at), at = stop;
  }
  return key.append(1, '\0').append(name);
}

Names images_in_order(Names names) {
  std::vector<std::pair<std::string, std::string*>> keys;
  for (std::string& name : names) {
    if (is_image_name(name)) keys.emplace_back(natural_key(name), &name);
  }
  std::ranges::sort(keys);
  Names images;
  for (const auto& [key, name] : keys) images.push_back(std::move(*name));
  return images;
}

std::optional<Names> list_locally(const std::string& folder) {
  const auto close = [](DIR* open) { closedir(open); };
  const std::unique_ptr<DIR, decltype(close)> listing(is_path(folder) ? opendir(folder.c_str()) : nullptr);
  if (!listing) return std::nullopt;
  for (Names names;;) {
    errno = 0;
    const dirent* entry = readdir(listing.get());
    if (!entry) return errno ? std::nullopt : std::optional(std::move(names));
    if (entry->d_type != DT_DIR) names.emplace_back(entry->d_name);
  }
}

Names list(const std::string& folder, const Object& sequence, const Abandoned& abandoned) {
  if (auto names = list_locally(folder)) return std::move(*names);
  const Pieces answer = of_this_process<Errands>().ask<Pieces>({Errand::kList, {sequence}}, abandoned);
  Names names;
  for (const Bytes name : answer.each) names.emplace_back(as_text(name));
  return names;
}

}  // namespace

ImageFiles::ImageFiles(Source source, const Abandoned& abandoned)
    : object_(std::move(source.object)), sequence_(std::move(*source.sequence)) {
  if (sequence_.numbering || !sequence_.paths.empty()) return;
  sequence_.paths = images_in_order(list(*sequence_.folder, object_, abandoned));
  if (sequence_.paths.empty()) {
    throw Failure{Failure::kNotAVideo, "the folder holds no JPEG, PNG, WebP, BMP or TIFF file"};
  }
}

int64_t ImageFiles::size() const { return sequence_.numbering ? sequence_.numbering->count : sequence_.paths.size(); }

std::string ImageFiles::name(int64_t frame) const {
  if (!sequence_.numbering) return sequence_.paths.at(frame);
  const auto& [before, digits, after, first, count] = *sequence_.numbering;
  const std::string number = std::to_string(first + frame);
  return before + std::string(std::max<int64_t>(digits - std::ssize(number), 0), '0') + number + after;
}

Pieces ImageFiles::read(int64_t frame, bool may_lack, const Abandoned& abandoned) const {
  throw_if(abandoned);
  const std::string own = name(frame), folder = sequence_.folder.value_or("");
  const std::string path = !sequence_.folder ? own : folder.empty() ? "" : folder + "/" + own;
  if (auto whole = read_local_file(path, kMaxImageBytes)) return std::move(*whole);
  Errand errand{Errand::kFetch, {object_}, {frame, may_lack, kMaxImageBytes}};
  errand.name.assign(own.begin(), own.end());
  return of_this_process<Errands>().ask<Pieces>(std::move(errand), abandoned);
}

}  // namespace torchvid
