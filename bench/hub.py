"""Makes a workload from a model on the Hugging Face hub, and prints its folder.

The samples are crops of scikit-learn's two photographs, or paragraphs of Python's own help. They have no labels.
"""

from __future__ import annotations

import argparse
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

SAMPLES = {"calib": 128, "eval": 64}


def image_classifier(name: str, model: Path) -> Iterator[dict[str, Any]]:
    import timm
    import torch
    from sklearn.datasets import load_sample_images
    from torchvision import transforms

    network = timm.create_model(f"hf_hub:{name}", pretrained=True).eval()
    settings = network.pretrained_cfg
    example = (torch.zeros(1, *settings["input_size"]),)
    torch.onnx.export(network, example, model, input_names=["image"], external_data=False, verbose=False)
    torch.manual_seed(0)
    crop = transforms.RandomResizedCrop(settings["input_size"][1:])
    normalize = transforms.Normalize(settings["mean"], settings["std"])
    photos = [torch.tensor(photo).permute(2, 0, 1) / 255 for photo in load_sample_images().images]
    while True:
        yield from ({"image": normalize(crop(photo))[None].numpy()} for photo in photos)


def text_encoder(name: str, model: Path) -> Iterator[dict[str, Any]]:
    from pydoc_data.topics import topics

    from huggingface_hub import hf_hub_download
    from transformers import AutoTokenizer

    shutil.copy(hf_hub_download(name, "onnx/model.onnx"), model)
    tokenizer = AutoTokenizer.from_pretrained(name)
    paragraphs = dict.fromkeys(part for topic in topics.values() for part in topic.split("\n\n") if len(part) > 200)
    for paragraph in paragraphs:
        yield dict(tokenizer(paragraph, truncation=True, max_length=128, return_tensors="np"))


def main() -> None:
    import numpy as np

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="one of timm's classifiers, or a text encoder that has onnx/model.onnx")
    parser.add_argument("cache", type=Path, help="where workloads are kept")
    arguments = parser.parse_args()
    folder = arguments.cache / arguments.name
    if not folder.is_dir():
        draft = folder.with_name(f"{folder.name}.partial")
        for split in SAMPLES:
            (draft / split).mkdir(parents=True, exist_ok=True)
        make = image_classifier if arguments.name.startswith("timm/") else text_encoder
        samples = make(arguments.name, draft / "model.onnx")
        for split, count in SAMPLES.items():
            for index in range(count):
                np.savez(draft / split / f"{index:03}.npz", **next(samples))
        draft.rename(folder)
    print(folder)


if __name__ == "__main__":
    main()
