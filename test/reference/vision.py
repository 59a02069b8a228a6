"""What torchvision and `transformers` make of the cases that test/interop/vision.test.ts writes into a folder."""

import json
import sys
from pathlib import Path

import torch
import transformers
from PIL import Image, ImageOps
from torchvision import datasets
from torchvision.transforms import v2

folder = Path(sys.argv[1])
cases = json.loads((folder / "cases.json").read_text())
images = torch.load(folder / "images.pt")


def build(name, *args):
    def value(key, given):
        if key == "transforms":
            return [build(*each) for each in given]
        if key == "dtype":
            return getattr(torch, given)
        return v2.InterpolationMode(given) if key == "interpolation" else given

    return getattr(v2, name)(**{key: value(key, given) for options in args for key, given in options.items()})


def outputs(transform, image):
    torch.manual_seed(0)
    return [transform(image).as_subclass(torch.Tensor).clone() for _ in range(cases["draws"])]


def decode(file, mode):
    return v2.functional.pil_to_tensor(ImageOps.exif_transpose(Image.open(folder / file)).convert(mode))


def process(source):
    processor = transformers.AutoImageProcessor.from_pretrained(source)
    return processor(images["photos"], return_tensors="pt")["pixel_values"]


listing = datasets.ImageFolder(folder / "classes")
results = {
    "transforms": [outputs(build(*spec), images[image]) for spec, image in cases["transforms"]],
    "decoded": [decode(*each) for each in cases["files"]],
    "processed": [[process(name), process(saved)] for name, saved in cases["processors"]],
    "samples": [list(sample) for sample in listing.samples],
}
torch.save(results, folder / "expected.pt")
