// Compiles only if torchvid's declarations match NVIDIA's headers, as Debian's libffmpeg-nvenc-dev ships them.
#include <cstddef>

extern "C" {
#include <ffnvcodec/dynlink_cuda.h>
#include <ffnvcodec/dynlink_nvcuvid.h>
}

#include "cuda/nvcuvid.h"

using namespace torchvid::nvcuvid;

#define VALUE(ours, theirs) static_assert(static_cast<long>(ours) == static_cast<long>(theirs))
#define FIELD(ours, theirs) \
  static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs) && sizeof(Ours::ours) == sizeof(Theirs{}.theirs))
#define STRUCTS(ours, theirs) \
  using Ours = ours;          \
  using Theirs = theirs
#define WHOLE(ours, theirs) \
  STRUCTS(ours, theirs);    \
  static_assert(sizeof(ours) == sizeof(theirs))

void values() {
  VALUE(CodecId::kH264, cudaVideoCodec_H264);
  VALUE(CodecId::kHevc, cudaVideoCodec_HEVC);
  VALUE(CodecId::kVp8, cudaVideoCodec_VP8);
  VALUE(CodecId::kVp9, cudaVideoCodec_VP9);
  VALUE(CodecId::kAv1, cudaVideoCodec_AV1);
  VALUE(Chroma::k420, cudaVideoChromaFormat_420);
  VALUE(Chroma::k444, cudaVideoChromaFormat_444);
  VALUE(SurfaceFormat::k420, cudaVideoSurfaceFormat_NV12);
  VALUE(SurfaceFormat::k420Deep, cudaVideoSurfaceFormat_P016);
  VALUE(SurfaceFormat::k444, cudaVideoSurfaceFormat_YUV444);
  VALUE(SurfaceFormat::k444Deep, cudaVideoSurfaceFormat_YUV444_16Bit);
  VALUE(Progress::kRunning, cuvidDecodeStatus_InProgress);
  VALUE(Progress::kFailed, cuvidDecodeStatus_Error);
  VALUE(Progress::kConcealed, cuvidDecodeStatus_Error_Concealed);
  VALUE(kEndOfPicture, CUVID_PKT_ENDOFPICTURE);
  VALUE(kUseEngines, cudaVideoCreate_PreferCUVID);
  VALUE(0, cudaVideoDeinterlaceMode_Weave);
}

void capabilities() {
  WHOLE(Capabilities, CUVIDDECODECAPS);
  FIELD(codec, eCodecType);
  FIELD(chroma, eChromaFormat);
  FIELD(extra_depth, nBitDepthMinus8);
  FIELD(is_supported, bIsSupported);
  FIELD(engines, nNumNVDECs);
  FIELD(surface_formats, nOutputFormatMask);
  FIELD(max_width, nMaxWidth);
  FIELD(max_height, nMaxHeight);
  FIELD(max_macroblocks, nMaxMBCount);
  FIELD(min_width, nMinWidth);
  FIELD(min_height, nMinHeight);
}

void decoder_settings() {
  WHOLE(DecoderSettings, CUVIDDECODECREATEINFO);
  FIELD(width, ulWidth);
  FIELD(height, ulHeight);
  FIELD(surfaces, ulNumDecodeSurfaces);
  FIELD(codec, CodecType);
  FIELD(chroma, ChromaFormat);
  FIELD(flags, ulCreationFlags);
  FIELD(extra_depth, bitDepthMinus8);
  FIELD(max_width, ulMaxWidth);
  FIELD(max_height, ulMaxHeight);
  FIELD(source, display_area);
  FIELD(output_format, OutputFormat);
  FIELD(output_width, ulTargetWidth);
  FIELD(output_height, ulTargetHeight);
  FIELD(output_surfaces, ulNumOutputSurfaces);
}

void reconfiguration() {
  WHOLE(Reconfiguration, CUVIDRECONFIGUREDECODERINFO);
  FIELD(width, ulWidth);
  FIELD(height, ulHeight);
  FIELD(output_width, ulTargetWidth);
  FIELD(output_height, ulTargetHeight);
  FIELD(surfaces, ulNumDecodeSurfaces);
  FIELD(source, display_area);
}

void sequence() {
  WHOLE(Sequence, CUVIDEOFORMAT);
  FIELD(codec, codec);
  FIELD(extra_luma_depth, bit_depth_luma_minus8);
  FIELD(extra_chroma_depth, bit_depth_chroma_minus8);
  FIELD(min_surfaces, min_num_decode_surfaces);
  FIELD(width, coded_width);
  FIELD(height, coded_height);
  FIELD(shown, display_area);
  FIELD(chroma, chroma_format);
}

void coded_picture() {
  STRUCTS(CodedPicture, CUVIDPICPARAMS);
  FIELD(surface, CurrPicIdx);
  FIELD(surface_without_grain, CodecSpecific.av1.decodePicIdx);
  FIELD(is_field, field_pic_flag);
  FIELD(width, CodecSpecific.vp9.width);
  FIELD(height, CodecSpecific.vp9.height);
  FIELD(width, CodecSpecific.av1.width);
  FIELD(height, CodecSpecific.av1.height);
}

void shown_picture() {
  WHOLE(ShownPicture, CUVIDPARSERDISPINFO);
  FIELD(surface, picture_index);
}

void packet() {
  WHOLE(Packet, CUVIDSOURCEDATAPACKET);
  FIELD(flags, flags);
  FIELD(size, payload_size);
  FIELD(data, payload);
}

void parser_settings() {
  WHOLE(ParserSettings, CUVIDPARSERPARAMS);
  FIELD(codec, CodecType);
  FIELD(surfaces, ulMaxNumDecodeSurfaces);
  FIELD(tolerated_damage_percent, ulErrorThreshold);
  FIELD(user, pUserData);
  FIELD(on_sequence, pfnSequenceCallback);
  FIELD(on_coded_picture, pfnDecodePicture);
  FIELD(on_shown_picture, pfnDisplayPicture);
}

void map_settings() {
  WHOLE(MapSettings, CUVIDPROCPARAMS);
  FIELD(is_progressive, progressive_frame);
  FIELD(stream, output_stream);
}

void status() {
  WHOLE(Status, CUVIDGETDECODESTATUS);
  FIELD(progress, decodeStatus);
}
