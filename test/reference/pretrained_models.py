"""Real models for test/interop/pretrained.test.ts, which runs the two commands around its own fine-tuning.

`export FOLDER` writes each model's program, with its outputs, gradients and twenty losses on other batches.
`reload FOLDER` loads the weights that Fulmen saved there into the Python models, and prints their losses.
"""

import json
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torch.export import Dim

STEPS = 20


class BasicBlock(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*(shortcut if stride > 1 else []))

    def forward(self, x):
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        y += self.downsample(x)
        return y.relu_()


def resnet18():
    """With the names of timm and torchvision, so that its weights load."""
    net = nn.Sequential()
    net.conv1, net.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
    net.act, net.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    for index, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        net.add_module(f"layer{index}", nn.Sequential(BasicBlock(inputs, outputs), BasicBlock(outputs, outputs)))
    net.pool, net.flatten, net.fc = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    net.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return net


def distilgpt2():
    return transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False)


def minilm():
    return transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")


def tokens(batch, length):
    return torch.randint(1000, 5000, (batch, length))


def padded(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[0, -2:] = 0
    return {"input_ids": tokens(batch, length), "attention_mask": mask}


BATCH, LENGTH = {0: Dim.DYNAMIC}, {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}

# How to build each model, make its keyword inputs for a batch size, and find the scores in its output.
MODELS = {
    "distilgpt2": (distilgpt2, lambda n: {"input_ids": tokens(n, n + 2)}, LENGTH, lambda out: out.logits),
    "minilm": (minilm, lambda n: padded(n, n + 4), LENGTH, lambda out: out.pooler_output),
    "resnet18": (resnet18, lambda n: {"input": torch.randn(n, 3, 64, 64)}, BATCH, lambda out: out),
}


def loss_of(scores, labels):
    return F.cross_entropy(scores.flatten(0, -2), labels.flatten())


def export(folder, name, build, make_inputs, dynamic, scores_of):
    torch.manual_seed(0)
    model, example, inputs = build().train(), make_inputs(2), make_inputs(3)
    program = torch.export.export(model, (), example, dynamic_shapes={key: dynamic for key in example})
    torch.export.save(program, folder / f"{name}.pt2")

    scores = scores_of(model.eval()(**inputs))
    labels = torch.randint(scores.size(-1), scores.shape[:-1])
    loss_of(scores, labels).backward()
    gradients = {key: parameter.grad for key, parameter in model.named_parameters()}

    # Dropout is off. ResNet has none, and so can train its batch norms.
    training = name == "resnet18"
    model.train(training)
    lr = {"distilgpt2": 1e-4, "minilm": 1e-2, "resnet18": 1e-3}[name]
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=lr), []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of(scores_of(model(**inputs)), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    expected = dict(inputs=inputs, labels=labels, scores=scores, gradients=gradients)
    torch.save(dict(expected, training=training, lr=lr, losses=losses), folder / f"{name}.pt")


def loss_on_saved_batch(folder, name, model):
    expected, scores_of = torch.load(folder / f"{name}.pt", mmap=True), MODELS[name][-1]
    with torch.no_grad():
        return loss_of(scores_of(model.eval()(**expected["inputs"])), expected["labels"]).item()


def reload(folder):
    import peft

    adapted = peft.PeftModel.from_pretrained(distilgpt2(), folder / "adapter")
    losses = {"adapter": loss_on_saved_batch(folder, "distilgpt2", adapted)}
    for name, (build, *_) in MODELS.items():
        model = build()
        model.load_state_dict(torch.load(folder / f"{name}.tuned.pt"), strict=True)
        losses[name] = loss_on_saved_batch(folder, name, model)
    return losses


command, folder = sys.argv[1], Path(sys.argv[2])
if command == "export":
    for name, parts in MODELS.items():
        export(folder, name, *parts)
print(json.dumps(reload(folder) if command == "reload" else {}))
