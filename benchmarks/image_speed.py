"""Extraction and a fine-tuning epoch from PNG files, against a bare torch loop."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms

from benchmarks.data import load_images
from benchmarks.timing import best_times, print_hardware
from skautkc import AUTKCImageClassifier, BackboneFeatures

BACKBONE = "resnet18.a1_in1k"


def batches(paths, codes, transform, **options):
    def collate(rows):
        images = torch.stack([transform(Image.open(paths[row]).convert("RGB")) for row in rows])
        return images.contiguous(memory_format=torch.channels_last), torch.tensor(codes[rows])

    return DataLoader(range(len(paths)), collate_fn=collate, **options)


def load_model(n_classes):
    model = timm.create_model(BACKBONE, pretrained=True, num_classes=n_classes)
    return model.to(memory_format=torch.channels_last)


def bare_extraction(paths, codes, bfloat16):
    model = load_model(0).eval()
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, 128, 128)}
    loader = batches(paths, codes, timm.data.create_transform(**config), batch_size=64)
    with torch.no_grad(), torch.autocast("cpu", enabled=bfloat16):
        return torch.cat([model(images).float() for images, _ in loader])


def bare_epoch(paths, codes, bfloat16):
    model = load_model(100)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    normalize = transforms.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    steps = [transforms.RandomHorizontalFlip(), transforms.ToTensor(), normalize]
    loader = batches(paths, codes, transforms.Compose(steps), batch_size=128, shuffle=True)
    for images, target in loader:
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=bfloat16):
            scores = model(images)
        torch.nn.functional.cross_entropy(scores.float(), target).backward()
        optimizer.step()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--precision", choices=["bfloat16", "float32"], default="bfloat16")
    args = parser.parse_args()
    torch.set_num_threads(1)
    print_hardware()
    paths, y, _, _ = load_images("cifar100", args.data)
    codes = np.unique(y, return_inverse=True)[1]
    options = {"precision": args.precision, "device": "cpu"}
    extractor = BackboneFeatures(BACKBONE, image_size=128, **options)
    classifier = AUTKCImageClassifier(image_size=32, max_epochs=1, batch_size=128, **options)
    jobs = {
        "extraction at 128 pixels": (bare_extraction, extractor.fit_transform, 50),
        "an epoch at 32 pixels": (bare_epoch, classifier.fit, 10),
    }
    for name, (bare, ours, step) in jobs.items():
        sample = paths[::step], codes[::step]
        runs = {"bare": partial(bare, *sample, args.precision == "bfloat16")}
        times = best_times(runs | {"ours": partial(ours, *sample)}, repeats=3)
        print(
            f"{name}, {len(sample[0])} images, {args.precision}: {times['ours']:.1f} s, "
            f"{times['ours'] / times['bare']:.2f} x the bare loop"
        )


if __name__ == "__main__":
    main()
