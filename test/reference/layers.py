"""Every built-in layer: how it prints, its initial state, and its values and gradients in both modes.

A case holds the recipe that the test follows too. Random inputs are drawn from the seed on both sides.
"""

import warnings

import torch
from record import emit
from torch import nn, tensor

warnings.simplefilter("ignore")


def new(name, *args, **kwargs):
    return {"new": name, "args": list(args), "kwargs": kwargs}


def randn(*shape):
    return {"randn": list(shape)}


def packed(*lengths):
    return {"packed": [randn(length, 2) for length in lengths]}


def build(recipe, leaves):
    if isinstance(recipe, (list, tuple)):
        return tuple(build(item, leaves) for item in recipe)
    if not isinstance(recipe, dict):
        return recipe
    if "randn" in recipe:
        leaves.append(torch.randn(recipe["randn"], requires_grad=True))
        return leaves[-1]
    if "same" in recipe:
        return leaves[-1]
    if "packed" in recipe:
        return nn.utils.rnn.pack_sequence(build(recipe["packed"], leaves), enforce_sorted=False)
    if "new" in recipe:
        return getattr(nn, recipe["new"])(*build(recipe["args"], leaves), **build(recipe["kwargs"], leaves))
    return {key: build(item, leaves) for key, item in recipe.items()}


def flatten(output):
    if isinstance(output, nn.utils.rnn.PackedSequence):
        return list(nn.utils.rnn.pad_packed_sequence(output))
    if isinstance(output, tuple):
        return [leaf for item in output for leaf in flatten(item)]
    return [] if output is None else [output]


def joined(tensors):
    return torch.cat([torch.zeros(0), *(t.detach().flatten().float() for t in tensors)])


cases = {}


def case(layer, *inputs, **named):
    torch.manual_seed(0)
    module = build(layer, [])
    state = module.state_dict()
    result = {"layer": layer, "inputs": inputs, "named": named, "printed": repr(module)}
    result |= {"shapes": [[key, list(t.shape)] for key, t in state.items()], "initial": joined(state.values())}
    leaves = []
    args, kwargs = build(inputs, leaves), build(named, leaves)
    outputs = flatten(module(*args, **kwargs))
    weighted = [(t * torch.arange(t.numel()).cos().view(t.shape)).sum() for t in outputs if t.requires_grad]
    result["gradients"] = joined(torch.autograd.grad(sum(weighted), [*leaves, *module.parameters()]))
    result["outputs"] = outputs
    evaluated = flatten(module.eval()(*args, **kwargs))
    if not all(map(torch.equal, outputs, evaluated)):
        result["evaluated"] = evaluated
    result["buffers"] = joined(module.buffers())
    cases[f"{layer['new']} #{sum(name.startswith(layer['new'] + ' ') for name in cases) + 1}"] = result


SAME = {"same": True}
IMAGES = {1: randn(1, 2, 5), 2: randn(1, 2, 4, 3), 3: randn(1, 2, 3, 2, 3)}

case(new("Identity", 5, unused=True), randn(2))
case(new("Linear", 3, 2), randn(2, 3))
case(new("Linear", in_features=3, out_features=2, bias=False), randn(3))
case(new("Bilinear", 2, 3, 2), randn(2, 2), randn(2, 3))
case(new("Sequential", new("Linear", 2, 3), new("Sequential", new("ReLU", True), new("Dropout"))), randn(4, 2))
case(new("Flatten"), randn(2, 2, 2))
case(new("Unflatten", 1, (2, -1)), randn(1, 6))
case(new("PixelShuffle", 2), randn(1, 4, 1, 2))
case(new("PixelUnshuffle", 2), randn(1, 1, 2, 4))
case(new("ChannelShuffle", 2), randn(1, 4, 2))
case(new("Unfold", 2, stride=(2, 1)), IMAGES[2])
case(new("Fold", (3, 3), 2), randn(1, 4, 4))
case(new("PairwiseDistance", 1.5, keepdim=True), randn(2, 3), randn(2, 3))
case(new("CosineSimilarity"), randn(2, 3), randn(2, 3))
case(new("Upsample", scale_factor=2, mode="linear"), IMAGES[1])
case(new("Upsample", (3, 4), mode="bicubic", align_corners=True), IMAGES[2])
case(new("UpsamplingNearest2d", scale_factor=(1, 1.5)), IMAGES[2])
case(new("UpsamplingBilinear2d", 3), IMAGES[2])

for name in """ReLU ReLU6 LeakyReLU RReLU PReLU ELU CELU SELU GELU SiLU Mish Hardswish Softplus Sigmoid LogSigmoid
    Hardsigmoid Tanh Hardtanh Softsign Tanhshrink Hardshrink Softshrink GLU""".split():
    case(new(name), randn(6))
for layer in [
    *(new(name, 0) for name in ["Softmax", "Softmin", "LogSoftmax", "GLU"]),
    *(new(name, 0.3) for name in ["LeakyReLU", "ELU", "CELU", "Softplus", "Hardshrink", "Softshrink"]),
    new("Softmax2d"),
    new("Threshold", 0.1, 20),
    new("Hardtanh", -0.5, 0.25),
    new("GELU", "tanh"),
    new("PReLU", 2, 0.1),
    *(new(name, 0.4) for name in ["Dropout", "AlphaDropout", "FeatureAlphaDropout"]),
]:
    case(layer, randn(2, 2, 2))

for d, image in IMAGES.items():
    case(new(f"Conv{d}d", 2, 2, 2), image)
    case(new(f"ConvTranspose{d}d", 2, 1, 2), image)
    case(new(f"Dropout{d}d"), image)
    case(new(f"MaxPool{d}d", 2), image)
    case(new(f"AvgPool{d}d", 2, padding=1, count_include_pad=False), image)
    case(new(f"LPPool{d}d", 2, 2), image)
    case(new(f"AdaptiveMaxPool{d}d", 2, return_indices=d == 2), image)
    case(new(f"AdaptiveAvgPool{d}d", 2), image)
    case(new(f"MaxUnpool{d}d", 2), randn(1, 1, *[1] * d), torch.ones(1, 1, *[1] * d, dtype=torch.long))
    case(new(f"BatchNorm{d}d", 2), image)
    case(new(f"InstanceNorm{d}d", 2), image)
    for name in ["Zero", "Reflection", "Replication", "Circular"]:
        case(new(f"{name}Pad{d}d", (1, 0) * d), randn(1, *[2] * d))
    case(new(f"ConstantPad{d}d", 1, 1.5), randn(*[1] * d))

for mode in ["reflect", "replicate", "circular"]:
    case(new("Conv2d", 2, 1, 2, (2, 1), (1, 0), padding_mode=mode), IMAGES[2])
case(new("Conv2d", 2, 1, (2, 3), padding="same", padding_mode="reflect"), IMAGES[2])
case(new("Conv1d", 2, 4, 2, padding="same", dilation=3, groups=2, bias=False), randn(2, 5))
case(new("Conv1d", 2, 1, 2, padding="valid"), IMAGES[1])
case(new("ConvTranspose1d", 2, 4, 2, 2, 1, 1, 2, False, 2), IMAGES[1])
case(new("ConvTranspose2d", 1, 1, 2, stride=2), randn(1, 1, 2, 2), output_size=(5, 4))
case(new("MaxPool2d", 2, 2, 0, 1, True, True), IMAGES[2])
case(new("MaxUnpool1d", 2), randn(1, 1, 2), tensor([[[1, 2]]]), output_size=(5,))
case(new("AvgPool2d", (3, 2), 2, ceil_mode=True, divisor_override=2), IMAGES[2])
case(new("AdaptiveAvgPool2d", (None, 1)), IMAGES[2])
case(new("FractionalMaxPool2d", 2, output_size=2), IMAGES[2])
case(new("FractionalMaxPool3d", 1, output_ratio=0.7), IMAGES[3])
case(new("ZeroPad1d", (2, -1)), IMAGES[1])

case(new("BatchNorm1d", 3, momentum=None, bias=False), randn(4, 3))
case(new("BatchNorm1d", 3, 1e-3, 0.5, False, False), randn(4, 3))
case(new("SyncBatchNorm", 2), IMAGES[2])
case(new("InstanceNorm1d", 2, affine=True, track_running_stats=True), randn(2, 4))
case(new("GroupNorm", 2, 4), randn(2, 4, 2))
case(new("LayerNorm", 3), randn(2, 3))
case(new("LayerNorm", (2, 3), 1e-3, False), randn(2, 3))
case(new("RMSNorm", 3), randn(2, 3))
case(new("LocalResponseNorm", 2, 0.5), randn(1, 3, 2))

case(new("Embedding", 4, 2, -1), tensor([[3, 0], [0, 2]]))
case(new("Embedding", 4, 2, max_norm=0.5, scale_grad_by_freq=True), tensor([1, 1, 2]))
case(new("EmbeddingBag", 4, 2, padding_idx=1), tensor([[1, 2], [0, 3]]))
case(new("EmbeddingBag", 4, 2, mode="sum"), tensor([1, 2, 3]), tensor([0, 2]), per_sample_weights=randn(3))

case(new("RNN", 2, 2), randn(3, 2, 2))
case(new("RNN", 2, 2, 2, "relu", False, True), randn(2, 3, 2), randn(2, 2, 2))
case(new("RNN", 2, 2), packed(1, 3))
case(new("GRU", 2, 2, 2, dropout=0.5), randn(3, 2))
case(new("GRU", 2, 1, bidirectional=True), packed(2, 3, 1), hx=randn(2, 3, 1))
case(new("LSTM", 2, 2, batch_first=True), randn(3, 2), (randn(1, 2), randn(1, 2)))
case(new("LSTM", 2, 2, 2, bidirectional=True, proj_size=1), randn(3, 2, 2))
case(new("LSTM", 2, 2), packed(1, 3, 2), (randn(1, 3, 2), randn(1, 3, 2)))
case(new("RNNCell", 2, 2), randn(2, 2))
case(new("RNNCell", 2, 2, False, "relu"), randn(2), randn(2))
case(new("GRUCell", 2, 2), randn(2, 2), randn(2, 2))
case(new("LSTMCell", 2, 2), randn(2))
case(new("LSTMCell", 2, 2), randn(1, 2), (randn(1, 2), randn(1, 2)))

CAUSAL = nn.Transformer.generate_square_subsequent_mask(3)
PADDING = tensor([[False, False, True], [False, False, False]])
SEQUENCES = randn(3, 2, 4)
case(new("MultiheadAttention", 4, 2, 0.3), SEQUENCES, SAME, SAME, attn_mask=CAUSAL)
case(new("MultiheadAttention", 4, 2, batch_first=True), randn(2, 1, 4), randn(2, 3, 4), SAME, PADDING, False)
case(
    new("MultiheadAttention", 4, 2, add_bias_kv=True, add_zero_attn=True, kdim=2, vdim=3),
    *(randn(2, 4), randn(3, 2), randn(3, 3)),
    average_attn_weights=False,
)
case(new("TransformerEncoderLayer", 4, 2, 3), SEQUENCES, src_key_padding_mask=PADDING)
case(new("TransformerDecoderLayer", 4, 2, 3, 0.1, new("SiLU"), norm_first=True), SEQUENCES, randn(2, 2, 4), CAUSAL)
ENCODER = new("TransformerEncoderLayer", 4, 1, 2, activation="gelu", batch_first=True, norm_first=True, bias=False)
case(new("TransformerEncoder", ENCODER, 2, new("LayerNorm", 4)), randn(1, 3, 4), CAUSAL.isinf())
case(new("TransformerDecoder", new("TransformerDecoderLayer", 4, 1, 2, bias=False), 2), randn(2, 4), randn(3, 4))
case(new("Transformer", 4, 2, 1, 1, 3), SEQUENCES, SEQUENCES, tgt_mask=CAUSAL, memory_key_padding_mask=PADDING)

emit(cases)
