"""Trains the classifier that `bitwright demo` embeds, and picks its samples.

    train_demo.py [--dataset FOLDER] [--into FOLDER]

Needs torch, onnx and Fashion-MNIST (Debian's dataset-fashion-mnist). The network is a stack of plain 3x3
convolutions with 32 channels or more, which is where 8-bit kernels gain the most.
"""

from __future__ import annotations

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
from torch import nn

SAMPLES = 600
BATCH = 128
EPOCHS = 3


def read_split(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    images, labels = (
        np.frombuffer(gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)
        for name, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return images.reshape(-1, 1, 28, 28).copy(), labels.astype(np.int64)


def block(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


class Classifier(nn.Module):  # type: ignore[misc]
    """Takes pixels from 0 to 255, so that the samples can be stored as bytes."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            block(1, 32, 2), block(32, 64), block(64, 64), block(64, 64), block(64, 96, 2), nn.AdaptiveAvgPool2d(1)
        )
        self.head = nn.Linear(96, 10)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.head(self.features(pixels).flatten(1))


def train(images: torch.Tensor, labels: torch.Tensor) -> Classifier:
    model = Classifier()
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=EPOCHS * -(-len(images) // BATCH))
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[rows].float()), labels[rows]).backward()
            optimizer.step()
            schedule.step()
    model.eval()
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dataset", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--into", type=Path, default=Path(__file__).with_name("demo"))
    arguments = parser.parse_args()

    torch.manual_seed(0)
    model = train(*map(torch.from_numpy, read_split(arguments.dataset, "train")))
    images, labels = (array[:SAMPLES] for array in read_split(arguments.dataset, "t10k"))
    pixels = torch.from_numpy(images).float()
    with torch.no_grad():
        print(f"accuracy on the demo's samples: {(model(pixels).argmax(1).numpy() == labels).mean():.3f}")

    arguments.into.mkdir(exist_ok=True)
    np.savez_compressed(arguments.into / "samples.npz", pixels=images, labels=labels)
    torch.onnx.export(
        model,
        (pixels[:1],),
        arguments.into / "model.onnx",
        input_names=["pixels"],
        output_names=["logits"],
        dynamic_axes={"pixels": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
