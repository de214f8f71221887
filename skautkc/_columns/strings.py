"""Lists of strings as two arrays, which take a fraction of the room of JSON or padded text."""

from collections.abc import Collection
from itertools import pairwise

import numpy as np

PackedStrings = tuple[np.ndarray, np.ndarray]


def pack(strings: Collection[str]) -> PackedStrings:
    """Their UTF-8 bytes, and the number of characters in each."""
    joined = "".join(strings).encode(errors="surrogatepass")
    return np.frombuffer(joined, np.uint8), np.fromiter(map(len, strings), np.int32, len(strings))


def unpack(packed: PackedStrings) -> list[str]:
    joined = packed[0].tobytes().decode(errors="surrogatepass")
    return [joined[start:end] for start, end in pairwise([0, *packed[1].cumsum().tolist()])]
