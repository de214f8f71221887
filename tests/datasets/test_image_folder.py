from pathlib import Path

import pytest

from skautkc.datasets import load_image_folder

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def folder_of(tmp_path, write):
    def folder_of(*names):
        for name in names:
            write("", name)
        return tmp_path

    return folder_of


def test_images_are_sorted_and_labelled_by_their_folder(folder_of, monkeypatch):
    names = ["007/a.png", "NA/a.JPEG", "NA/trip/b.webp", "café/a.Tif"]
    root = folder_of(*reversed(names))
    monkeypatch.chdir(root)
    loaded = load_image_folder(".")
    assert loaded.data.tolist() == [str(root / name) for name in names]
    assert loaded.target.tolist() == ["007", "NA", "NA", "café"]
    assert loaded.target_names.tolist() == ["007", "NA", "café"]


def test_hidden_and_other_files_are_skipped(folder_of):
    root = folder_of(
        *("cat/a.jpg", "cat/._a.jpg", "cat/Thumbs.db", "cat/.cache/b.jpg", "README.md"),
        *(".ipynb_checkpoints/a.jpg", "__MACOSX/cat/a.jpg"),
    )
    paths, labels = load_image_folder(root, return_X_y=True)
    assert (paths.tolist(), labels.tolist()) == ([str(root / "cat" / "a.jpg")], ["cat"])


def test_a_flat_folder_loads_for_prediction(folder_of):
    loaded = load_image_folder(folder_of("b.png", "a.png"))
    assert [Path(path).name for path in loaded.data] == ["a.png", "b.png"]
    assert loaded.target is None


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("dog/notes.txt", "hold no images: 'dog'"),
        ("stray.jpg", "no class's folder.*stray.jpg"),
    ],
)
def test_what_its_owner_would_miss_is_listed(folder_of, name, message):
    with pytest.warns(UserWarning, match=message):
        assert load_image_folder(folder_of("cat/a.jpg", name)).target.tolist() == ["cat"]


def test_lookalike_folders_are_listed(folder_of):
    with pytest.warns(UserWarning, match="'cat' / 'cat '"):
        assert len(load_image_folder(folder_of("cat/a.jpg", "cat /a.jpg")).target_names) == 2


@pytest.mark.parametrize(
    "folders",
    [
        "train/cat test/cat",
        "train/cat",
        "train test",
        "train",
        "train/cat test/cat extra/cat",
        "train/cat other",
        "seg_train/cat seg_test/cat seg_pred",
        "train/cat test/cat predict",
        "TrainingSet/cat val2017/cat",
    ],
)
def test_splits_are_not_taken_for_classes(folder_of, folders):
    with pytest.raises(ValueError, match="splits"):
        load_image_folder(folder_of(*(f"{folder}/a.jpg" for folder in folders.split())))


def test_photographs_that_cannot_be_read_are_an_error_until_they_are_converted(folder_of):
    with pytest.raises(ValueError, match=r"must be converted.*phone\.HEIC"):
        load_image_folder(folder_of("cat/a.jpg", "cat/phone.HEIC"))
    assert len(load_image_folder(folder_of("cat/phone.jpg")).data) == 2


@pytest.mark.parametrize(
    "classes", ["train tram", "bullet_train steam_train", "ant bee cat test_tube train", "valley"]
)
def test_a_class_may_be_called_train(folder_of, classes):
    root = folder_of(*(f"{label}/a.jpg" for label in classes.split()))
    assert load_image_folder(root).target.tolist() == classes.split()


def test_links_are_followed_but_not_in_circles(folder_of):
    root = folder_of("store/a.jpg", "set/cat/a.jpg") / "set"
    (root / "dog").symlink_to(root.parent / "store")
    assert load_image_folder(root).target.tolist() == ["cat", "dog"]
    (root / "cat" / "again").symlink_to(root)
    with pytest.raises(ValueError, match="links to a folder that contains it"):
        load_image_folder(root)


def test_a_folder_without_images(folder_of):
    root = folder_of("cat/notes.txt")
    with pytest.raises(ValueError, match="holds no images"):
        load_image_folder(root)
    with pytest.raises(FileNotFoundError, match="absent"):
        load_image_folder(root / "absent")


def test_the_real_tiny_imagenet_training_folders(real_data):
    loaded = load_image_folder(real_data / "tiny-imagenet-sample" / "tiny-imagenet-200" / "train")
    assert (len(loaded.data), len(loaded.target_names)) == (60, 5)
