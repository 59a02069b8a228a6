"""The orders that PyTorch's loaders, samplers and splits give."""

import torch
from record import emit
from torch.utils.data import DataLoader, DistributedSampler, random_split

samples = list(range(11))
torch.manual_seed(7)
loader = DataLoader(samples, batch_size=4, shuffle=True)
shuffled = [[batch.tolist() for batch in loader] for _ in range(2)]


def share(rank, drop_last):
    sampler = DistributedSampler(samples, 3, rank, seed=5, drop_last=drop_last)
    sampler.set_epoch(2)
    return list(sampler)


emit(
    {
        "shuffled": shuffled,
        "padded": [share(rank, False) for rank in range(3)],
        "dropped": [share(rank, True) for rank in range(3)],
        "split": [part.indices for part in random_split(samples, [0.5, 0.3, 0.2], torch.Generator().manual_seed(42))],
    }
)
