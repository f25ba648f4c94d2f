"""Convert HDR and wide-gamut pictures to ordinary BT.709 RGB. The constants are those of ITU-R BT.2100 and BT.2408."""

import numpy as np

# Code points of ITU-T H.273, as FFmpeg reports them.
_PQ, _HLG = 16, 18
_UNSPECIFIED, _BT2020, _DISPLAY_P3 = 2, 9, 12
UNSUPPORTED_MATRICES = {
    8: "YCgCo",
    10: "BT.2020 with constant luminance",
    11: "SMPTE ST 2085",
    12: "chroma-derived",
    13: "chroma-derived with constant luminance",
    14: "ICtCp",
    15: "Dolby Vision's IPT",
    16: "YCgCo-Re",
    17: "YCgCo-Ro",
}

_TO_BT709 = {  # in linear light
    _BT2020: np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], "f"),
    _DISPLAY_P3: np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]], "f"),
}
_GAMMA = 2.4  # of an SDR display
_WHITE_NITS, _HLG_PEAK_NITS, _PQ_PEAK_NITS = 203, 1000, 10_000
_KNEE = 0.75  # of white; brighter light is compressed


def _to_rgb(red: float, blue: float) -> np.ndarray:
    """The matrix from Y'CbCr, given the weights of red and blue in luma."""
    luma = np.array([red, 1 - red - blue, blue])
    return np.linalg.inv([luma, (np.eye(3)[2] - luma) / (2 - 2 * blue), (np.eye(3)[0] - luma) / (2 - 2 * red)])


# From the RGB that BT.601's matrix gave to the RGB that BT.709's would have given.
BT601_TO_BT709 = (_to_rgb(0.2126, 0.0722) @ np.linalg.inv(_to_rgb(0.299, 0.114))).astype(np.float32)


def is_untagged_hd(matrix: int, width: int, height: int) -> bool:
    """Players read such video as BT.709, and FFmpeg as BT.601."""
    return matrix == _UNSPECIFIED and (width >= 1280 or height > 576)


def needs_mapping(transfer: int, primaries: int) -> bool:
    return transfer in (_PQ, _HLG) or primaries in _TO_BT709


def to_sdr(pixels: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """(height, width, 3) uint16 -> uint8"""
    light = _linear(pixels.astype(np.float32) / 65535, transfer)
    if (gamut := _TO_BT709.get(_BT2020 if primaries == _UNSPECIFIED else primaries)) is not None:
        light = light @ gamut.T
    if transfer in (_PQ, _HLG):
        # All channels are scaled alike, which keeps the hue.
        excess = (light.max(axis=-1, keepdims=True) - _KNEE).clip(min=0)
        light *= (_KNEE + excess / (1 + excess / (1 - _KNEE))) / (_KNEE + excess)
    return np.asarray((255 * light.clip(0, 1) ** (1 / _GAMMA)).round(), np.uint8)


def _linear(signal: np.ndarray, transfer: int) -> np.ndarray:
    """Displayed light, where 1 is the white of a sheet of paper."""
    if transfer == _PQ:
        root = signal ** (1 / 78.84375)
        ratio = (root - 0.8359375).clip(min=0) / (18.8515625 - 18.6875 * root)
        return np.asarray(ratio ** (16384 / 2610) * (_PQ_PEAK_NITS / _WHITE_NITS))
    if transfer == _HLG:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        return np.asarray(scene**1.2 * (_HLG_PEAK_NITS / _WHITE_NITS))  # on each channel, as FFmpeg's zscale does
    return np.asarray(signal**_GAMMA)
