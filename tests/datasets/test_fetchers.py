import io
import pickle
import shutil
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skautkc.datasets import (
    fetch_cifar10,
    fetch_cifar100,
    fetch_places365,
    fetch_tiny_imagenet,
)
from skautkc.datasets._public_sets import ARCHIVES as OFFICIAL

pytestmark = pytest.mark.usefixtures("site")

IMAGES = np.random.default_rng(0).integers(256, size=(5, 32, 32, 3), dtype=np.uint8)
CIFAR100 = "cifar-100-python.tar.gz"
TINY = {
    "wnids.txt": "n2\nn1\n",
    "words.txt": "n0\tentity\nn1\tgoldfish, Carassius\nn2\tlynx\n",
    "train/n1/images/n1_0.JPEG": "",
    "train/n1/images/n1_1.JPEG": "",
    "train/n1/n1_boxes.txt": "n1_0.JPEG\t0\t0\t9\t9\nn1_1.JPEG\t0\t0\t9\t9\n",
    "train/n2/images/n2_0.JPEG": "",
    "val/val_annotations.txt": "val_2.JPEG\tn2\t0\t0\t9\t9\nval_10.JPEG\tn1\t0\t0\t9\t9\n",
    "val/images/val_2.JPEG": "",
    "val/images/val_10.JPEG": "",
    "test/images/test_0.JPEG": "",
}


def tar_of(files, links=()):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, destination in links:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, destination
            archive.addfile(link)
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def zip_of(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(f"tiny-imagenet-200/{name}", content)
    return buffer.getvalue()


def cifar_pickle(images=None, order="C", **entries):
    """As in the official files: keys are bytes, and a row holds three planes of one colour."""
    if images is not None:
        rows = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
        entries["data"] = np.asarray(rows, order=order)
    return pickle.dumps({key.encode(): value for key, value in entries.items()}, protocol=2)


def cifar100_files(order="C"):
    files = {
        "meta": cifar_pickle(fine_label_names=[b"apple", b"bee"], coarse_label_names=[b"life"]),
        "train": cifar_pickle(IMAGES[:3], order, fine_labels=[1, 0, 1], coarse_labels=[0, 0, 0]),
        "test": cifar_pickle(IMAGES[3:], order, fine_labels=[0, 1], coarse_labels=[0, 0]),
    }
    return {f"cifar-100-python/{name}": content for name, content in files.items()}


@pytest.mark.parametrize("order", "CF")
def test_cifar100_is_downloaded_once_and_then_read_offline(site, tmp_path, order):
    site.publish(CIFAR100, tar_of(cifar100_files(order)))
    train = fetch_cifar100(data_home=tmp_path)
    assert_array_equal(train.data, IMAGES[:3], strict=True)
    assert train.target_names[train.target].tolist() == ["bee", "apple", "bee"]
    assert {entry.name for entry in tmp_path.iterdir()} == {"cifar-100-python", CIFAR100}

    (tmp_path / CIFAR100).unlink()
    site.requests.clear()
    test = fetch_cifar100(data_home=tmp_path, split="test", labels="coarse")
    assert_array_equal(test.data, IMAGES[3:])
    assert test.target_names[test.target].tolist() == ["life", "life"]
    assert not site.requests


def test_cifar10_joins_its_batches_in_order(site, tmp_path):
    files = {f"data_batch_{i + 1}": cifar_pickle(IMAGES[[i]], labels=[i]) for i in range(5)}
    files["batches.meta"] = cifar_pickle(label_names=[b"a", b"b", b"c", b"d", b"e"])
    archive = tar_of({f"cifar-10-batches-py/{name}": content for name, content in files.items()})
    site.publish("cifar-10-python.tar.gz", archive)
    images, y = fetch_cifar10(data_home=tmp_path, return_X_y=True)
    assert_array_equal(images, IMAGES)
    assert y.tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(OSError, match=r"incomplete.*test_batch"):
        fetch_cifar10(data_home=tmp_path, split="test")


def test_a_cifar_file_cannot_run_code(tmp_path, write):
    class LeavesATrace:
        def __reduce__(self):
            return Path.touch, (tmp_path / "trace",)

    write(cifar_pickle(fine_label_names=LeavesATrace()), "cifar-100-python/meta")
    with pytest.raises(OSError, match="not plain data"):
        fetch_cifar100(data_home=tmp_path)
    assert not (tmp_path / "trace").exists()


@pytest.mark.parametrize("fault", ["hangs up", "other content", "not found"])
def test_a_failed_download_leaves_nothing_and_can_be_repeated(site, tmp_path, fault):
    archive = tar_of(cifar100_files())
    site.publish(CIFAR100, archive)
    site.hangs_up = fault == "hangs up"
    if fault == "other content":
        site.files[CIFAR100] = b"<html>Please sign in</html>"
    if fault == "not found":
        site.files.clear()
    with pytest.raises(OSError, match="Could not download an intact"):
        fetch_cifar100(data_home=tmp_path)
    assert not list(tmp_path.iterdir())

    site.hangs_up, site.files[CIFAR100] = False, archive
    assert len(fetch_cifar100(data_home=tmp_path).data) == 3


def test_interrupted_unpacking_is_resumed_from_the_archive(site, tmp_path, monkeypatch):
    def extract_one_file(archive, folder, **options):
        archive.extract(archive.getmembers()[0], folder, **options)
        raise KeyboardInterrupt

    site.publish(CIFAR100, tar_of(cifar100_files()))
    with monkeypatch.context() as patch:
        patch.setattr(tarfile.TarFile, "extractall", extract_one_file)
        with pytest.raises(KeyboardInterrupt):
            fetch_cifar100(data_home=tmp_path)
    assert [entry.name for entry in tmp_path.iterdir()] == [CIFAR100]
    assert len(fetch_cifar100(data_home=tmp_path, download_if_missing=False).data) == 3


def test_an_archive_put_there_by_hand_is_checked_and_kept(site, tmp_path, write):
    archive = tar_of(cifar100_files())
    site.publish(CIFAR100, archive)
    write(archive[:-1], CIFAR100)
    with pytest.raises(OSError, match="fails its checksum"):
        fetch_cifar100(data_home=tmp_path, download_if_missing=False)
    file = write(archive, CIFAR100)
    assert len(fetch_cifar100(data_home=tmp_path).data) == 3
    assert file.exists()
    assert not site.requests


def test_workers_may_fetch_at_the_same_time(site, tmp_path):
    site.publish(CIFAR100, tar_of(cifar100_files()))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: fetch_cifar100(data_home=tmp_path), range(4)))
    assert [len(result.data) for result in results] == [3] * 4


@pytest.mark.parametrize("through_link", [False, True])
def test_a_tar_archive_cannot_write_outside_its_folder(site, tmp_path, through_link):
    name, links = ("out/x", [("out", "../..")]) if through_link else ("../../x", [])
    site.publish(CIFAR100, tar_of({**cifar100_files(), name: b"x"}, links))
    with pytest.raises(OSError, match="Could not unpack"):
        fetch_cifar100(data_home=tmp_path / "home")
    assert {entry.name for entry in tmp_path.rglob("*")} == {"home", CIFAR100}


def test_a_zip_archive_cannot_write_outside_its_folder(site, tmp_path):
    site.publish("tiny-imagenet-200.zip", zip_of({**TINY, "../../../x": "x"}))
    fetch_tiny_imagenet(data_home=tmp_path / "home")
    assert list(tmp_path.rglob("x")) == [tmp_path / "home" / "tiny-imagenet-200" / "x"]


@pytest.mark.parametrize(
    "fetch", [fetch_cifar10, fetch_cifar100, fetch_places365, fetch_tiny_imagenet]
)
def test_nothing_is_requested_when_forbidden_or_for_a_wrong_split(site, tmp_path, fetch):
    with pytest.raises(FileNotFoundError, match="download_if_missing=True"):
        fetch(data_home=tmp_path, download_if_missing=False)
    with pytest.raises(ValueError, match="split must be one of"):
        fetch(data_home=tmp_path, split="validation")
    assert not site.requests


def names_and_labels(loaded):
    return [(Path(path).name, label) for path, label in zip(*loaded, strict=True)]


def test_tiny_imagenet_splits(site, tmp_path):
    site.publish("tiny-imagenet-200.zip", zip_of(TINY))
    train, val = (
        names_and_labels(fetch_tiny_imagenet(data_home=tmp_path, split=split, return_X_y=True))
        for split in ("train", "val")
    )
    assert train == [("n1_0.JPEG", "n1"), ("n1_1.JPEG", "n1"), ("n2_0.JPEG", "n2")]
    assert val == [("val_2.JPEG", "n2"), ("val_10.JPEG", "n1")]
    test = fetch_tiny_imagenet(data_home=tmp_path, split="test")
    assert (len(test.data), test.target) == (1, None)
    assert test.wnids.tolist() == ["n1", "n2"]
    assert test.target_names.tolist() == ["goldfish, Carassius", "lynx"]


@pytest.mark.parametrize(
    "lost", ["train/n1/images/n1_1.JPEG", "train/n2/images/n2_0.JPEG", "val/images/val_2.JPEG"]
)
def test_a_half_unpacked_tiny_imagenet_is_refused(tmp_path, write, lost):
    for name in TINY.keys() - {lost}:
        write(TINY[name], f"tiny-imagenet-200/{name}")
    with pytest.raises(OSError, match="incomplete"):
        fetch_tiny_imagenet(data_home=tmp_path, split=lost.partition("/")[0])


def test_places365_fetches_one_split_and_keeps_the_official_ids(site, tmp_path):
    lists = {
        "categories_places365.txt": b"/z/zoo 0\n/a/arena/hockey 1",
        "places365_train_standard.txt": b"/a/arena/hockey/1.jpg 1\n/z/zoo/2.jpg 0",
        "places365_val.txt": b"v.jpg 1",
        "places365_test.txt": b"t.jpg",
    }
    training_images = {"data_256/a/arena/hockey/1.jpg": b"", "data_256/z/zoo/2.jpg": b""}
    site.publish("filelist_places365-standard.tar", tar_of(lists))
    site.publish("val_256.tar", tar_of({"val_256/v.jpg": b""}))
    site.publish("test_256.tar", tar_of({"test_256/t.jpg": b""}))
    site.publish("train_256_places365standard.tar", tar_of(training_images))

    val = fetch_places365(data_home=tmp_path, split="val")
    assert val.target_names[val.target].tolist() == ["arena/hockey"]
    assert set(site.requests) == {"filelist_places365-standard.tar", "val_256.tar"}
    assert fetch_places365(data_home=tmp_path, split="test").target is None
    train = fetch_places365(data_home=tmp_path, return_X_y=True)
    assert names_and_labels(train) == [("1.jpg", 1), ("2.jpg", 0)]

    site.requests.clear()
    (tmp_path / "data_256").rename(tmp_path / "data_256_standard")  # as torchvision does
    assert all(Path(path).exists() for path in fetch_places365(data_home=tmp_path).data)
    (tmp_path / "data_256_standard" / "z" / "zoo" / "2.jpg").unlink()
    with pytest.raises(OSError, match="1 of 2 images are missing"):
        fetch_places365(data_home=tmp_path)
    assert not site.requests


def test_addresses_and_checksums_are_torchvisions():
    from torchvision import datasets

    for n_classes, cifar in [(10, datasets.CIFAR10), (100, datasets.CIFAR100)]:
        archive = OFFICIAL[f"cifar{n_classes}"]
        assert (f"{archive.site}/{archive.filename}", archive.md5) == (cifar.url, cifar.tgz_md5)
    source = Path(datasets.places365.__file__).read_text("utf-8")
    for part in ("lists", "train", "val", "test"):
        archive = OFFICIAL[f"places {part}"]
        assert f'("{archive.filename}", "{archive.md5}")' in source
        assert f'"{archive.site}/"' in source


def test_the_real_tiny_imagenet_layout(real_data):
    home = real_data / "tiny-imagenet-sample"
    train = fetch_tiny_imagenet(data_home=home, download_if_missing=False)
    assert len(train.data) == 60
    assert [Path(path).name.partition("_")[0] for path in train.data] == train.target.tolist()
    assert dict(zip(train.wnids, train.target_names, strict=True))["n02124075"] == "Egyptian cat"
    val = fetch_tiny_imagenet(data_home=home, split="val", download_if_missing=False)
    assert len(val.data) == 20
    assert set(val.target) <= set(train.wnids)


def test_the_real_places365_lists(real_data, tmp_path):
    with pytest.raises(OSError, match="36490 of 36500 images are missing"):
        fetch_places365(data_home=real_data / "places365", split="val", download_if_missing=False)

    lines = (real_data / "places365" / "places365_val.txt").read_text().splitlines()
    (tmp_path / "places365_val.txt").write_text("\n".join(lines[:5] + lines[-5:]))
    shutil.copy(real_data / "places365" / "categories_places365.txt", tmp_path)
    (tmp_path / "val_256").symlink_to(real_data / "places365" / "val_256")
    val = fetch_places365(data_home=tmp_path, split="val", download_if_missing=False)
    assert (len(val.data), val.target[0], len(val.target_names)) == (10, 165, 365)
    assert val.target_names[0] == "airfield"
    assert "arena/hockey" in val.target_names
