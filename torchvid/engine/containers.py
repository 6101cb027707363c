"""Which of FFmpeg's demuxers may read a file. FFmpeg chooses one by the content, and is never told the name.

Every demuxer of FFmpeg 9.1 that can carry video is either listed below or refused for one of these reasons:

- It opens other files, addresses or devices: concat, dash, hls, image2, imf, mlv (its sidecars), rtp, rtsp, sap, sdp,
  and those of libavdevice. Of those listed, mov follows references only if asked to, and avi opens only subtitles that
  it holds itself.
- It draws text: adf, bin, idf, tty, xbin.
- It has no signature, so other data can pass for it: c93, cdg, cdxl, idcin, lmlm4, mm, moflex, sga, tiertexseq, vmd,
  yop.
- Only a name or an option selects it: bitpacked, bmv, filmstrip, image2pipe, mjpeg_2000, mvi, mxg, rawvideo, v210,
  v210x, webm_dash_manifest.
- It holds sound with a slide show, icons, textures or a rare kind of still image: astc, fits, frm, ico, jpeg_mpf, ktx,
  msp, txd, w64, wav, and the other demuxers whose names end in _pipe.
- Its decoder needs more than a packet's bytes and palette: iff and pdv (the keyframe flag), ipmovie (changes of size).
"""

GENERAL = {
    "apng", "asf", "avi", "dv", "flv", "gif", "gxf", "ivf", "ivr", "kux", "live_flv", "lxf", "matroska", "mov", "mpeg",
    "mpegts", "mxf", "nsv", "nut", "ogg", "pmp", "pva", "rm", "swf", "ty", "vc1test", "vividas", "vivo", "webp_anim",
    "wtv", "yuv4mpegpipe",
}  # fmt: skip

BARE_STREAMS = {
    "apv", "av1", "avs2", "avs3", "cavsvideo", "dnxhd", "evc", "h261", "h263", "h264", "hevc", "m4v", "mpegvideo",
    "obu", "vc1", "vvc",
}  # fmt: skip

CAMERAS_AND_RECORDERS = {
    "cine", "dhav", "hxvs", "ifv", "ingenient", "iv8", "luodat", "lvf", "mpjpeg", "mvr", "nc", "r3d", "sdr2", "ser",
}  # fmt: skip

PICTURES = {
    "bmp_pipe", "dpx_pipe", "j2k_pipe", "mjpeg", "pbm_pipe", "pgm_pipe", "png_pipe", "ppm_pipe", "qoi_pipe",
    "tiff_pipe", "webp_pipe",
}  # fmt: skip
"""Image files, one after another. Only a second picture tells such a stream from a still image."""

READ_FROM_THE_START = {
    "4xm", "anm", "argo_brp", "avs", "bethsoftvid", "bfi", "bink", "dfa", "dirac", "dsicin", "dxa", "ea", "film_cpk",
    "flic", "gdv", "hnm", "ipu", "jv", "mgsts", "mods", "msnwctcp", "mtv", "mv", "nuv", "paf", "psxstr", "rl2", "roq",
    "rpl", "siff", "simbiosis_imx", "smjpeg", "smk", "smush", "thp", "tmv", "usm", "wc3movie", "wsvqa", "xmv",
}  # fmt: skip
"""Mostly those of games and old players, whose decoders may keep a palette or other state across keyframes."""

ALLOWED = GENERAL | BARE_STREAMS | CAMERAS_AND_RECORDERS | PICTURES | READ_FROM_THE_START

SOUND_ONLY = {
    "aac", "ac3", "aiff", "amr", "au", "caf", "dts", "eac3", "flac", "loas", "mp3", "nistsphere", "tta", "w64",
    "wav", "wv",
}  # fmt: skip
"""Allowed as well when a file is opened for its sound."""
