"""Find audio that two clips share, even if one was cut, re-encoded, resampled or amplified.

A clip's fingerprint is the peaks of its spectrogram. Three nearby peaks make a hash, and a few
equal hashes at one offset make a candidate. The waveforms then decide, since two readings of a
sentence may share some peaks, but never their phases.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from asrtune.corpus.audio import SAMPLE_RATE

Peaks = NDArray[Any]  # in order of clip and frame
Numbers = NDArray[np.int64]
Samples = NDArray[Any]  # at any scale

PEAK = np.dtype([("clip", "<u4"), ("frame", "<u4"), ("bin", "u1")])
_HOP, _WINDOW = 256, 512  # samples
_SHIFTS = range(0, _HOP, _HOP // 4)  # of a wanted clip, so that one aligns with any copy's frames
_BINS = slice(4, 112)  # 125 to 3,500 Hz, which every codec and telephone keeps
_PEAK_FRAMES, _PEAK_BINS = 2, 5  # a peak is the maximum within this distance on each side
_FLOOR = 0.03  # a peak must exceed this share of the largest magnitude within those frames
_TRIPLES = ((1, 2), (1, 3), (2, 3), (2, 4))  # the later peaks that are hashed with each peak
_MAX_FRAMES_APART = 31
_MOMENT = 2  # the number of frames that share one vote
_LEAST_VOTES = 3  # for a candidate; one fewer for a wanted clip of under a second
_COMMON_HASH = 32  # a hash more frequent than this in the wanted clips, as in a hum, is ignored
LEAST_OVERLAP = round(0.3 * SAMPLE_RATE)
_LEAST_COHERENCE = 0.65
_BLOCK_FRAMES, _BLOCK_PEAKS = 4096, 50_000  # which bound the memory
_TAPER = np.hanning(_WINDOW // 2).astype(np.float32)


class Candidate(NamedTuple):
    wanted: int
    clip: int
    offset: int  # the sample of `clip` at which the wanted one would begin


def fingerprint(samples: Samples, clip: int) -> Peaks:
    """Return a clip's spectrogram peaks, each labelled with the index `clip`."""
    parts = [np.zeros(0, PEAK)]
    for block, spectra in enumerate(_spectra(samples) if len(samples) > LEAST_OVERLAP / 2 else ()):
        sizes = np.abs(spectra)
        highest = _sliding_max(_sliding_max(sizes, _PEAK_FRAMES).T, _PEAK_BINS).T
        frames, bins = np.nonzero((sizes == highest) & (sizes > _FLOOR * highest.max(1)[:, None]))
        parts.append(peaks := np.empty(len(frames), PEAK))
        peaks["clip"], peaks["frame"], peaks["bin"] = clip, frames + block * _BLOCK_FRAMES, bins
    return np.concatenate(parts)


class SoundIndex:
    """An index of the wanted clips' hashes, for searching other clips in linear time."""

    def __init__(self, wanted: Iterable[Samples]) -> None:
        prints, least = list[Peaks](), []
        for samples in wanted:
            for shift in _SHIFTS:
                prints.append(fingerprint(samples[shift:], len(prints)))
            least.append(_LEAST_VOTES - (len(samples) < SAMPLE_RATE))
        self._least_votes = np.array(least, int)
        hashes, anchors = _hashes(np.concatenate([np.zeros(0, PEAK), *prints]))
        order = np.argsort(hashes, kind="stable")
        self._anchors = anchors[order]
        self._hashes, self._first, self._counts = np.unique(
            hashes[order], return_index=True, return_counts=True
        )

    def candidates(self, peaks: Peaks) -> Iterator[Candidate]:
        """Yield possible matches clip by clip, likeliest first, with one offset for each pair."""
        firsts = np.unique(np.searchsorted(peaks["clip"], peaks["clip"][::_BLOCK_PEAKS]))
        for block in np.split(peaks, firsts[1:]) if len(self._hashes) else ():
            yield from self._candidates(block)

    def _candidates(self, peaks: Peaks) -> Iterator[Candidate]:
        hashes, anchors = _hashes(peaks)
        places = np.searchsorted(self._hashes, hashes).clip(max=len(self._hashes) - 1)
        counts = np.where(self._hashes[places] == hashes, self._counts[places], 0)
        counts[counts > _COMMON_HASH] = 0
        theirs = np.repeat(anchors, counts)
        before = np.repeat(self._first[places] - (np.cumsum(counts) - counts), counts)
        ours = self._anchors[before + np.arange(len(before))]
        frames = theirs["frame"].astype(np.int64) - ours["frame"]
        wanted, shift = np.divmod(ours["clip"].astype(np.int64), len(_SHIFTS))
        offsets = frames * _HOP - shift * _SHIFTS.step
        # One vowel gives many equal hashes at once, so each `_MOMENT` frames get a single vote.
        moments, _ = _counted(np.array([wanted, theirs["clip"], offsets, ours["frame"] // _MOMENT]))
        found, votes = _counted(moments[:3])
        is_likely = votes >= self._least_votes[found[0]]
        found, pairs = found[:, is_likely], set()
        for number, clip, offset in found[:, np.lexsort([-votes[is_likely], found[1]])].T.tolist():
            if (number, clip) not in pairs:
                pairs.add((number, clip))
                yield Candidate(number, clip, offset)


def is_same_sound(wanted: Samples, other: Samples, offset: int) -> bool:
    """Return whether two clips are phase-coherent over all the time in which they overlap.

    Each frequency may have its own phase shift, as a filter would cause. A shared jingle is not
    enough, if different speech follows it.
    """
    first, second = wanted[max(-offset, 0) :], other[max(offset, 0) :]
    if (length := min(len(first), len(second))) < LEAST_OVERLAP:
        return False
    cross, weight = np.zeros(_BINS.stop - _BINS.start, complex), 0.0
    for ours, theirs in zip(_spectra(first[:length]), _spectra(second[:length]), strict=True):
        products = ours * theirs.conj()
        sizes = np.sqrt(np.abs(products))
        cross += (products / (sizes + 1e-9)).sum(0)
        weight += float(sizes.sum())
    return bool(np.abs(cross).sum() > _LEAST_COHERENCE * weight)


def _spectra(samples: Samples) -> Iterator[NDArray[np.complex64]]:
    """Yield the STFT in (frames, bins) blocks. Pairs of samples are summed to halve the work."""
    even = len(samples) // 2 * 2
    autocast_input = np.add(samples[:even:2], samples[1:even:2], dtype=np.float32)
    frames = sliding_window_view(autocast_input, _WINDOW // 2)[:: _HOP // 2]
    for start in range(0, len(frames), _BLOCK_FRAMES):
        yield np.fft.rfft(frames[start : start + _BLOCK_FRAMES] * _TAPER)[:, _BINS]


def _sliding_max(values: NDArray[Any], reach: int) -> NDArray[Any]:
    """Return the maximum within `reach` of each position along the first axis."""
    highest = values.copy(order="K")
    for distance in range(1, reach + 1):
        np.maximum(highest[distance:], values[:-distance], out=highest[distance:])
        np.maximum(highest[:-distance], values[distance:], out=highest[:-distance])
    return highest


def _hashes(peaks: Peaks) -> tuple[Numbers, Peaks]:
    """Return the hashes, and the first peak of each."""
    frames, bins = peaks["frame"].astype(np.int64), peaks["bin"].astype(np.int64)
    hashes, anchors = [], []
    for near, far in _TRIPLES:
        a = np.flatnonzero(peaks["clip"][:-far] == peaks["clip"][far:])
        a = a[frames[a + far] - frames[a] <= _MAX_FRAMES_APART]
        times = (frames[a + near] - frames[a]) << 5 | frames[a + far] - frames[a]
        hashes.append(times << 21 | bins[a] << 14 | bins[a + near] << 7 | bins[a + far])
        anchors.append(peaks[a])
    return np.concatenate(hashes), np.concatenate(anchors)


def _counted(columns: Numbers) -> tuple[Numbers, Numbers]:
    """Return the distinct columns and their counts, several times faster than `np.unique`."""
    columns = columns[:, np.lexsort(columns)]
    starts = np.flatnonzero(np.diff(columns, prepend=-1 << 62).any(axis=0))
    return columns[:, starts], np.diff(starts, append=columns.shape[1])
