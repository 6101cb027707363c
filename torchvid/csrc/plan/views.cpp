#include "plan/views.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace torchvid {
namespace {

// Colour tags are those of ITU-T H.273. It gives BT.709 the same code as primaries and as a matrix.
constexpr int64_t kBt709 = 1;

using Vector = std::array<double, 3>;
using Matrix = std::array<Vector, 3>;

double dot(const Vector& a, const Vector& b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

Matrix inverse(const Matrix& m) {
  Matrix result;
  const auto at = [&](int row, int column) { return m[row % 3][column % 3]; };
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 3; ++j)
      result[j][i] = at(i + 1, j + 1) * at(i + 2, j + 2) - at(i + 1, j + 2) * at(i + 2, j + 1);
  }
  const double determinant = dot(m[0], {result[0][0], result[1][0], result[2][0]});
  for (Vector& row : result) {
    for (double& value : row) value /= determinant;
  }
  return result;
}

// Untagged HDR is BT.2020.
Matrix rgb_to_xyz(int64_t primaries) {
  constexpr int64_t kDisplayP3 = 12;
  constexpr Vector kD65{0.3127 / 0.3290, 1, (1 - 0.3127 - 0.3290) / 0.3290};
  const auto [x, y] = primaries == kBt709       ? std::pair(Vector{0.64, 0.30, 0.15}, Vector{0.33, 0.60, 0.06})
                      : primaries == kDisplayP3 ? std::pair(Vector{0.680, 0.265, 0.150}, Vector{0.320, 0.690, 0.060})
                                                : std::pair(Vector{0.708, 0.170, 0.131}, Vector{0.292, 0.797, 0.046});
  Matrix xyz{x, y, {1 - x[0] - y[0], 1 - x[1] - y[1], 1 - x[2] - y[2]}};
  const Matrix to_weights = inverse(xyz);
  for (Vector& row : xyz) {
    for (int i = 0; i < 3; ++i) row[i] *= dot(to_weights[i], kD65);
  }
  return xyz;
}

Matrix yuv_to_rgb(const Colour& colour) {
  constexpr int64_t kFcc = 4, kSmpte240 = 7, kYCgCo = 8, kBt2020 = 9;
  const int64_t matrix = colour.matrix;
  if (matrix == kYCgCo) return {{{1, -1, 1}, {1, 1, 0}, {1, -1, -1}}};
  const Vector luminance = matrix == Colour::kFromPrimaries ? rgb_to_xyz(colour.primaries)[1] : Vector();
  const auto [red, blue] = matrix == kBt709                   ? std::pair(0.2126, 0.0722)
                           : matrix == kFcc                   ? std::pair(0.30, 0.11)
                           : matrix == kSmpte240              ? std::pair(0.212, 0.087)
                           : matrix == kBt2020                ? std::pair(0.2627, 0.0593)
                           : matrix == Colour::kFromPrimaries ? std::pair(luminance[0], luminance[2])
                                                              : std::pair(0.299, 0.114);  // BT.601
  const double green = 1 - red - blue, u = 2 - 2 * blue, v = 2 - 2 * red;
  return {{{1, 0, v}, {1, -u * blue / green, -v * red / green}, {1, u, 0}}};
}

void set_matrix(View& view, const PictureFormat& picture) {
  const double peak = std::ldexp(std::ldexp(1, picture.depth) - 1, 8 - picture.depth);
  const auto [black, luma_range, chroma_range] =
      picture.colour.full_range > 0 ? Vector{0, peak, peak} : Vector{16, 219, 224};
  constexpr Matrix kFromGbr{{{0, 0, 1}, {1, 0, 0}, {0, 1, 0}}};
  Matrix mixing = picture.is_rgb ? kFromGbr : yuv_to_rgb(picture.colour);
  const Vector zero = picture.is_rgb ? Vector{black, black, black} : Vector{black, 128, 128};
  for (int row = 0; row < 3; ++row) {
    for (int i = 0; i < 3; ++i)
      view.to_rgb[row][i] = mixing[row][i] /= i && !picture.is_rgb ? chroma_range : luma_range;
    view.to_rgb[row][3] = -dot(mixing[row], zero);
  }
}

void set_primaries(View& view, int64_t primaries) {
  const Matrix from = rgb_to_xyz(primaries), to = inverse(rgb_to_xyz(kBt709));
  for (int row = 0; row < 3; ++row) {
    for (int i = 0; i < 3; ++i) view.to_display_primaries[row][i] = dot(to[row], {from[0][i], from[1][i], from[2][i]});
  }
}

// A view with all but its geometry.
View appearance(const PictureFormat& picture, const Look& look) {
  constexpr int64_t kPqTransfer = 16, kHlgTransfer = 18;
  View view{.output = look.output, .transfer = Transfer::kAsStored};
  const double peak = look.output == Output::kUint8 ? 255 : 1;
  for (int i = 0; i < 3; ++i) {
    view.scale[i] = peak / look.deviation[i], view.bias[i] = -look.mean[i] / look.deviation[i];
    view.to_rgb[i][i] = 1.0f / 256;
  }
  if (look.keeps_yuv) return view;
  set_matrix(view, picture);
  if (look.tone_maps && picture.colour.transfer == kPqTransfer) view.transfer = Transfer::kPq;
  if (look.tone_maps && picture.colour.transfer == kHlgTransfer) view.transfer = Transfer::kHlg;
  if (view.transfer != Transfer::kAsStored) set_primaries(view, picture.colour.primaries);
  return view;
}

// The part of the box that shows the picture.
std::array<double, 4> within(const std::array<int64_t, 4>& margins, const Framing& framing) {
  auto box = framing.box;
  for (const int axis : {0, 1}) {
    const double step = box[2 + axis] / framing.size[axis];
    box[axis] += margins[axis] * step, box[2 + axis] -= (margins[axis] + margins[2 + axis]) * step;
  }
  return box;
}

void set_geometry(View& view, const Table& table, const PictureFormat& picture, const Framing& framing,
                  const std::array<int64_t, 3>& strides) {
  // For each chroma location, where the sample lies across and down the pixels that share it.
  constexpr double kChromaSites[][2] = {{0, 0.5}, {0.5, 0.5}, {0, 0}, {0.5, 0}, {0, 1}, {0.5, 1}};
  const auto& [whole_box, bounds, size, flip, bicubic, border, program, lookup] = framing;
  const auto [margins, fill] = border.value_or(Border());
  const auto box = within(margins, framing);
  for (int i = 0; i < 3; ++i) view.fill[i] = fill[i] / 255.0 * view.scale[i] + view.bias[i];
  const PictureFormat& first = table.setups[0].format;  // later pictures are resized to fit
  view.channel_stride = strides[0], view.is_bicubic = bicubic;
  for (const bool is_across : {false, true}) {
    const bool is_stored_across = is_across != table.orientation.transposed;
    const bool is_reversed = is_across ? table.orientation.reverses_columns : table.orientation.reverses_rows;
    const double length = is_stored_across ? first.width : first.height;
    const double before = is_stored_across ? table.crop.left : table.crop.top;
    const double after = is_stored_across ? table.crop.right : table.crop.bottom;
    const auto ends = [&](const std::array<double, 4>& area) {
      const double near = area[is_across] + (is_reversed ? after : before);
      const double start = near / length, end = (near + area[2 + is_across]) / length;
      return is_reversed ? std::pair(1 - end, 1 - start) : std::pair(start, end);
    };
    Extent& extent = is_stored_across ? view.x : view.y;
    std::tie(extent.start, extent.end) = ends(box), std::tie(extent.low, extent.high) = ends(bounds);
    extent.chroma_site = kChromaSites[picture.chroma_location][!is_stored_across];
    extent.before = margins[is_across], extent.after = margins[2 + is_across];
    if (is_reversed) std::swap(extent.before, extent.after);
    extent.size = size[is_across] - extent.before - extent.after, extent.stride = strides[1 + is_across];
    if (is_reversed != (is_across && flip)) view.origin += (size[is_across] - 1) * extent.stride, extent.stride *= -1;
    view.origin += extent.before * extent.stride;
  }
}

void set_lookup(View& view, const PictureFormat& picture, const Lookup& lookup) {
  if (picture.is_rgb)
    throw Failure{Failure::kUnsuitable,
                  "a lookup table needs grey or YUV pictures, but these are " + picture.pixel_format};
  if (lookup.length < int64_t{1} << picture.depth) {
    throw Failure{Failure::kUnsuitable, "its samples have " + std::to_string(picture.depth) +
                                            " bits, so a lookup table needs " +
                                            with_commas(int64_t{1} << picture.depth) + " values, but this one has " +
                                            with_commas(lookup.length)};
  }
  view.output = Output::kLookup, view.lookup = lookup;
}

}  // namespace

int64_t element_size(Output output) {
  return output == Output::kUint8 ? 1 : output == Output::kFloat16 || output == Output::kBfloat16 ? 2 : 4;
}

View recoloured(View view, const PictureFormat& picture, const Look& look) {
  const View other = appearance(picture, look);
  view.transfer = other.transfer;
  std::memcpy(view.to_rgb, other.to_rgb, sizeof(view.to_rgb));
  std::memcpy(view.to_display_primaries, other.to_display_primaries, sizeof(view.to_display_primaries));
  return view;
}

SharedViews make_views(const Table& table, const PictureFormat& picture, std::span<const Placement> placements,
                       const Look& look) {
  std::vector<View> views(placements.size(), appearance(picture, look));
  for (View* view = views.data(); const auto& [framing, strides, program] : placements) {
    if (program && program->works_on_levels()) {
      const auto [channel, row, column] = program->format.level_strides;
      *view = appearance(picture, {.tone_maps = look.tone_maps});
      set_geometry(*view, table, picture, framing, {channel, row, column});
    } else {
      set_geometry(*view, table, picture, framing, strides);
    }
    if (framing.lookup) set_lookup(*view, picture, *framing.lookup);
    view++->program = program.get();
  }
  return std::make_shared<const std::vector<View>>(std::move(views));
}

}  // namespace torchvid
