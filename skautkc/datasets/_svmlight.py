"""The sparse text format of svmlight and LIBSVM."""

import codecs
from pathlib import Path

import numpy as np
from sklearn.datasets import load_svmlight_file

from skautkc.datasets._columns import Contents
from skautkc.datasets._files import open_decompressed
from skautkc.datasets._labels import check_label_array


def read_svmlight(path: Path, n_features: int | None, zero_based: bool) -> Contents:
    with open_decompressed(path) as stream:
        if stream.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
            stream.seek(0)
        try:
            # zero_based="auto" would shift the columns of a file that happens not to use index 0.
            data, labels = load_svmlight_file(stream, zero_based=zero_based)
        except (ValueError, OverflowError) as error:
            raise ValueError(
                f"Could not read {path} as svmlight: {str(error).rstrip('.')}. It must be ASCII or "
                "UTF-8 text, with one numeric label and then rising index:value pairs on each "
                "line, and LF or CRLF line endings."
            ) from error
    if not len(labels):
        raise ValueError(f"{path} has no rows of data.")

    if n_features is not None:
        if data.shape[1] > n_features:
            advice = " Pass zero_based=False if its indices start at 1." if zero_based else ""
            raise ValueError(
                f"{path} needs {data.shape[1]} columns, but n_features is {n_features}. Load "
                f"every file with an n_features that fits the widest.{advice}"
            )
        data.resize(len(labels), n_features)

    check_label_array(labels, path)
    if np.abs(labels).max() >= 2**53:
        raise ValueError(f"{path} has labels past 2**53, which would be rounded. Renumber them.")
    is_whole = np.array_equal(labels, labels.round())
    return Contents(data, labels.astype(np.int64) if is_whole else labels, None)
