"""Quantizes a ResNet-18 from the Hugging Face hub on a PyTorch DataLoader.

    pip install bitwright onnxscript scikit-learn timm
    python examples/image_classifier.py OUT.onnx

The samples are random crops of the two photographs that come with scikit-learn. Use a few hundred of your own.
"""

import sys

import timm
import torch
from sklearn.datasets import load_sample_images
from torch.utils.data import DataLoader, TensorDataset
from torchvision.transforms import v2

import bitwright

network = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
exported = torch.onnx.export(network, (torch.zeros(1, 3, 224, 224),), verbose=False)

torch.manual_seed(0)
settings = network.pretrained_cfg
crop = v2.Compose(
    [
        v2.ToImage(),
        v2.RandomResizedCrop(224),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(settings["mean"], settings["std"]),
    ]
)
images = torch.stack([crop(photo.copy()) for photo in load_sample_images().images for _ in range(32)])

result = bitwright.quantize(exported.model_proto, DataLoader(TensorDataset(images), batch_size=8))
result.save(sys.argv[1])
print(result)
