"""Leave undecoded the packets that a wanted frame does not depend on."""

import math
from collections.abc import Callable, Iterable, Iterator

import av

_MAX_HELD = 600  # packets, which bounds memory where key frames are far apart


def needed(
    packets: Iterable[av.Packet], decoder: av.VideoCodecContext, wanted: Callable[[], float]
) -> Iterator[av.Packet | None]:
    """The packets to decode for the frame on screen at `wanted()`, in their ticks, and for all frames after it.

    None means that the decoder was emptied, to start again at the key frame that follows.
    """
    held: list[av.Packet] = []  # shown no later than the wanted time, so a key frame may yet make them needless
    latest = shown = -math.inf  # the greatest time so far, and the greatest up to the wanted one
    jumped, ordered = False, True
    for packet in packets:
        time = packet.pts
        # In files that were joined or edited, times may not say what is shown when.
        if time is None or (packet.is_keyframe and time <= latest) or (packet.is_discard and time > 0):
            ordered = False
        if packet.has_sidedata("new_extradata") and latest > -math.inf:  # the frames after it need its new settings
            ordered = False
        latest = max(latest, -math.inf if time is None else time)
        if ordered and time is not None and time <= wanted():
            shown = max(shown, time)
            if packet.is_keyframe and held:
                held, jumped = [], True
            if len(held) < _MAX_HELD:
                held.append(packet)
                continue
        if jumped:
            decoder.flush_buffers()
            yield None
        for each in held:
            # Not for HEVC, where a picture marked as no reference may still be one for a higher temporal layer.
            decoder.skip_frame = "NONREF" if decoder.name == "h264" and each.pts != shown else "DEFAULT"
            yield each
        decoder.skip_frame = "DEFAULT"
        yield packet
        held, jumped = [], False
