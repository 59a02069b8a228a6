"""A rank in PyTorch, beside one in Node: it does what test/distributed/fixtures/mixed-rank.ts does."""

import json

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor([1.5, 2.5]) * (dist.get_rank() + 1)
dist.all_reduce(total)
largest = torch.tensor([dist.get_rank()])
dist.all_reduce(largest, dist.ReduceOp.MAX, dist.new_group([0, 1]))
dist.barrier()
dist.destroy_process_group()
print(json.dumps({"total": total.tolist(), "largest": largest.item()}))
