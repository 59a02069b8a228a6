"""Values and gradients of every function of torch.nn.functional but the losses, and what it refuses."""

import torch

from calls import Recorder, normal, uniform
from record import emit

calls = {}
F = Recorder(calls, "F")
long = torch.tensor
x, fixed = normal(2, 3) * 3, normal(2, 3, grad=False) * 3
signal, image, volume = normal(1, 2, 5), normal(1, 2, 3, 4), normal(1, 1, 2, 3, 3)
spatial = {1: signal, 2: image, 3: volume}

for name in "relu relu6 selu silu mish hardsigmoid hardswish elu celu leaky_relu rrelu hardtanh".split():
    getattr(F, name)(x)
    getattr(F, name)(fixed, inplace=True)
for name in "gelu logsigmoid softplus hardshrink softshrink tanh sigmoid tanhshrink softsign".split():
    getattr(F, name)(x)
for name in "relu_ elu_ selu_ celu_ leaky_relu_ rrelu_ hardtanh_".split():
    getattr(F, name)(fixed)
F.elu(x, 0.5)
F.celu(x, alpha=2.0)
F.leaky_relu(x, 0.2)
F.rrelu(x, 0.1, 0.4, True)
F.hardtanh(x, -2.0, max_val=0.5)
F.refused.hardtanh(x, 1.0, -1.0)
F.threshold(x, 0.5, -2)
F.threshold_(fixed, 0.5, -2)
F.gelu(x, approximate="tanh")
F.softplus(x, 2, 3)
F.prelu(x, normal(3))
F.glu(x, 0)
F.glu(normal(4))
for name in ["softmax", "softmin", "log_softmax"]:
    getattr(F, name)(x, -1)
    getattr(F, name)(signal)
    getattr(F, name)(x, dim=0, dtype=torch.float64)
F.gumbel_softmax(x)
F.gumbel_softmax(x, 0.5, hard=True, dim=0)

F.linear(x, normal(2, 3), normal(2))
F.bilinear(x, normal(2, 2), normal(1, 3, 2))
for d, input in spatial.items():
    channels, kernel = input.shape[1], [2] * d
    getattr(F, f"conv{d}d")(input, normal(1, channels, *kernel), normal(1), 2, 1)
    getattr(F, f"conv{d}d")(input, normal(1, channels, *kernel), padding="same")
    getattr(F, f"conv_transpose{d}d")(input, normal(channels, 1, *kernel), padding=1)
    getattr(F, f"avg_pool{d}d")(input, 2, ceil_mode=True)
    getattr(F, f"max_pool{d}d")(input, 2)
    getattr(F, f"max_pool{d}d")(input, 2, 2, 1, return_indices=True)
    getattr(F, f"max_pool{d}d_with_indices")(input, kernel_size=kernel, ceil_mode=True)
    size = 2 if d == 1 else [None] + [2] * (d - 1)
    getattr(F, f"adaptive_avg_pool{d}d")(input, size)
    getattr(F, f"adaptive_max_pool{d}d")(input, size)
    getattr(F, f"adaptive_max_pool{d}d_with_indices")(input, 1)
    for power in [2, float("inf"), -float("inf")]:
        getattr(F, f"lp_pool{d}d")(input, power, 2)
    getattr(F, f"lp_pool{d}d")(input.abs(), 1.5, 2, stride=1, ceil_mode=True)
    getattr(F.refused, f"lp_pool{d}d")(input, 0, 2)
    pooled, indices = getattr(torch.nn.functional, f"max_pool{d}d")(input, 2, return_indices=True)
    getattr(F, f"max_unpool{d}d")(pooled, indices, 2, output_size=input.shape)
    getattr(F.refused, f"max_unpool{d}d")(pooled, indices, 2, output_size=[9] * d)
    getattr(F, f"dropout{d}d")(input, 0.4)
    getattr(F, f"dropout{d}d")(input[0].detach(), inplace=True)
    for mode in ["nearest", "nearest-exact", "area", ["linear", "bilinear", "trilinear"][d - 1]]:
        F.interpolate(input, 2, mode=mode)
        F.interpolate(input, scale_factor=0.7, mode=mode)
F.conv_tbc(normal(3, 1, 2), normal(2, 2, 1), normal(1))
F.fractional_max_pool2d(image, 2, [2, 2])
F.fractional_max_pool2d_with_indices(image[0], 2, output_ratio=[0.5, 0.6])
F.refused.fractional_max_pool2d(image, 2)
F.fractional_max_pool3d(normal(1, 1, 3, 3, 3), 2, output_ratio=0.5, return_indices=True)
F.fractional_max_pool3d_with_indices(normal(1, 3, 3, 3), 2, 1, _random_samples=uniform(1, 1, 3, grad=False))

for name in ["dropout", "alpha_dropout", "feature_alpha_dropout"]:
    getattr(F, name)(signal)
    getattr(F, name)(fixed, 0.3, True, True)
    getattr(F.refused, name)(x, 1.5)

mean, var = normal(2, grad=False), uniform(2, grad=False)
F.batch_norm(signal, mean, var, normal(2), normal(2), True, 0.3)
F.batch_norm(signal, mean, var)
F.refused.batch_norm(normal(1, 2), None, None, training=True)
F.refused.batch_norm(signal, mean, var, training=True, eps=0.0)
F.instance_norm(signal, mean, var, weight=normal(2))
F.instance_norm(signal, mean, var, use_input_stats=False)
F.refused.instance_norm(normal(2, 2, 1))
F.layer_norm(x, [3], normal(3), normal(3), 0.1)
F.rms_norm(x, [3], normal(3))
F.group_norm(signal, 2, normal(2), eps=0.1)
F.refused.group_norm(signal, 0)
F.refused.group_norm(normal(1, 2), 2)
F.local_response_norm(signal, 2)
F.local_response_norm(image, 3, 0.5, 0.6, 2.0)
F.refused.local_response_norm(x, 2)
F.normalize(x)
F.normalize(fixed, 1.0, 0, out=torch.zeros(2, 3))

table, bags = normal(4, 2), long([[0, 3, 3], [1, 2, 0]])
F.embedding(bags, table)
F.embedding(bags, table, -1, 0.5, scale_grad_by_freq=True)
F.refused.embedding(bags, table, 4)
F.refused.embedding(bags + 2, table)
F.embedding_bag(bags, table, padding_idx=3)
F.embedding_bag(bags, table, mode="max", max_norm=0.5)
F.embedding_bag(bags[0], table, long([0, 1, 3]), mode="sum", per_sample_weights=normal(3), include_last_offset=True)
F.refused.embedding_bag(bags[0], table)
F.refused.embedding_bag(bags, table, long([0]))
F.refused.embedding_bag(bags, table, per_sample_weights=x)
F.one_hot(bags)

F.interpolate(image, [2, 5], mode="bicubic", align_corners=True)
F.interpolate(image, scale_factor=[0.7, 1.3], mode="bilinear", recompute_scale_factor=True)
for mode in ["bilinear", "bicubic", "lanczos"]:
    F.interpolate(image, 2, mode=mode, antialias=True)
F.refused.interpolate(image)
F.refused.interpolate(image, 2, 2.0)
F.refused.interpolate(image, [2, 2, 2])
F.refused.interpolate(image, 2, align_corners=False)
F.refused.interpolate(image, 2, mode="linear")
F.refused.interpolate(image, 2, mode="lanczos")
F.upsample(signal, 7, mode="linear")
F.upsample_nearest(signal, scale_factor=2)
F.upsample_bilinear(image, [2, 5])
F.grid_sample(image, normal(1, 2, 2, 2))
F.grid_sample(image, normal(1, 2, 2, 2), "bicubic", "reflection", True)
F.grid_sample(volume, normal(1, 1, 2, 2, 3), mode="nearest", padding_mode="border")
F.affine_grid(normal(1, 2, 3), [1, 1, 2, 3])
F.affine_grid(normal(1, 3, 4), [1, 1, 2, 2, 2], True)
F.refused.affine_grid(normal(1, 3, 4), [1, 1, 2, 2])
for mode in ["constant", "reflect", "replicate", "circular"]:
    F.pad(signal, [2, 1], mode)
F.pad(x, [1, -1, 0, 1], value=0.5)
F.unfold(image, [2, 3], stride=2, padding=1)
F.fold(normal(1, 4, 4), [3, 3], 2)
F.pixel_shuffle(normal(4, 1, 2), 2)
F.pixel_unshuffle(normal(1, 2, 4), 2)
F.channel_shuffle(normal(1, 4, 2), 2)
F.native_channel_shuffle(normal(1, 4, 2, grad=False), 2)
F.pairwise_distance(x, normal(3), 1.5, keepdim=True)
F.pdist(normal(3, 2))
F.cosine_similarity(x, normal(2, 3))
F.grouped_mm(normal(2, 4, grad=False), normal(2, 4, 4, grad=False), offs=long([1, 2], dtype=torch.int32))

query, key = normal(1, 2, 2, 2), normal(1, 1, 3, 2)
F.scaled_dot_product_attention(query, query, query, is_causal=True)
F.scaled_dot_product_attention(query, key, key, fixed > 0, 0.3, scale=0.2, enable_gqa=True)

weights = dict(embed_dim_to_check=4, num_heads=2, in_proj_weight=normal(12, 4), in_proj_bias=normal(12))
weights.update(bias_k=None, bias_v=None, add_zero_attn=False, dropout_p=0.0)
weights.update(out_proj_weight=normal(4, 4), out_proj_bias=None)
query, key, value = normal(2, 2, 4), normal(3, 2, 4), normal(3, 2, 4)
padding, causal = long([[False, False, True], [False, True, False]]), long([[False, True], [False, False]])


def attend(*inputs, through=F, **options):
    through.multi_head_attention_forward(*inputs, **{**weights, **options})


F.multi_head_attention_forward(query, query, query, *weights.values())
attend(query, query, query, attn_mask=causal, is_causal=True, need_weights=False)
attend(query, key, key, key_padding_mask=padding, attn_mask=normal(4, 2, 3), average_attn_weights=False)
attend(query[:, 0], key[:, 0], value[:, 0], key_padding_mask=padding[0], dropout_p=0.3)
attend(query, key, value, static_k=normal(4, 3, 2), static_v=normal(4, 3, 2), dropout_p=0.3, training=False)
for need_weights in [True, False]:
    extra = dict(bias_k=normal(1, 1, 4), bias_v=normal(1, 1, 4), add_zero_attn=True, dropout_p=0.2)
    attend(query, key, value, **extra, key_padding_mask=padding, attn_mask=padding, need_weights=need_weights)
separate = dict(q_proj_weight=normal(4, 4), k_proj_weight=normal(4, 1), v_proj_weight=normal(4, 2))
attend(query, normal(3, 2, 1), normal(3, 2, 2), **separate, use_separate_proj_weight=True, in_proj_weight=None)
attend(query, key, key, through=F.refused, is_causal=True)
attend(query, key, key, through=F.refused, attn_mask=causal)
attend(query, key, key, through=F.refused, num_heads=3)

emit(calls)
