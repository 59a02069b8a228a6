"""Prints what TensorBoard's reader finds in the folder given, and in PyTorch's own log of the same values."""

import io
import json
import sys
import tempfile

import numpy as np
import torch
import yaml
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata
from torch.utils.tensorboard import SummaryWriter


def read(folder):
    events = EventAccumulator(folder, size_guidance={"histograms": 0}).Reload()
    tags = events.Tags()
    hparams = events.PluginTagToContent("hparams")
    start = metadata.parse_session_start_info_plugin_data(hparams[metadata.SESSION_START_INFO_TAG])
    experiment = metadata.parse_experiment_plugin_data(hparams[metadata.EXPERIMENT_TAG])
    pixels = lambda image: np.array(Image.open(io.BytesIO(image.encoded_image_string))).tolist()
    return {
        "scalars": {tag: [[e.step, e.value] for e in events.Scalars(tag)] for tag in tags["scalars"]},
        "histograms": {tag: vars(events.Histograms(tag)[0].histogram_value) for tag in tags["histograms"]},
        "images": {tag: [[e.step, e.width, e.height, pixels(e)] for e in events.Images(tag)] for tag in tags["images"]},
        "text": {tag: events.Tensors(tag)[0].tensor_proto.string_val[0].decode() for tag in events.PluginTagToContent("text")},
        "hparams": {name: getattr(value, value.WhichOneof("kind")) for name, value in start.hparams.items()},
        "hparamTypes": {info.name: info.type for info in experiment.hparam_infos},
        "hparamMetrics": [info.name.tag for info in experiment.metric_infos],
    }


def write_with_pytorch(folder):
    values = torch.arange(-50, 150, dtype=torch.float64) / 8
    images = torch.arange(10 * 3 * 2 * 2).view(10, 3, 2, 2) / 128
    with SummaryWriter(folder) as writer:
        writer.add_hparams({"lr": 1e-8, "net/act": "relu", "sizes": "[1,2]"}, {"hp_metric": -1}, run_name=".")
        writer.add_scalar("loss", 0.1, 0)
        writer.add_scalar("loss", 0, 2**40)
        writer.add_histogram("default", values, 3)
        writer.add_histogram("ten", values, 3, bins=10)
        writer.add_image("colour", images[3], 4)
        writer.add_image("grey", images[3, :1], 4)
        writer.add_image("alpha", torch.arange(16, dtype=torch.uint8).view(2, 2, 4), 4, dataformats="HWC")
        writer.add_images("batch", images, 5)
        writer.add_text("note", "žluťoučký", 6)


with tempfile.TemporaryDirectory() as theirs, open(f"{sys.argv[1]}/hparams.yaml") as hparams:
    write_with_pytorch(theirs)
    print(json.dumps({"ours": read(sys.argv[1]), "theirs": read(theirs), "yaml": yaml.safe_load(hparams)}))
