// Collectives that leave their input alone and give a new tensor, and the check that must come before them.
import { createHash } from 'node:crypto';
import { describe } from '../common/values';
import { empty, scope, tensor as tensorOf, type Device, type Tensor } from '../tensor';
import type { ProcessGroup } from './process-group';

/** Blocks until every rank has reached `point`, and gives the `value` of each. */
export type Meet = (point: string, value?: number) => number[];

/** Every member's tensor, stacked on `device`. */
export function gathered(tensor: Tensor, group: ProcessGroup, device: Device): Tensor {
  return scope(() => {
    const own = tensor.detach().to(device).contiguous();
    const all = empty([group.size(), ...own.shape], { dtype: own.dtype, device });
    group.allGatherIntoTensor(all.view([-1]), own.view([-1])).wait();
    return all;
  });
}

/** Every member's tensor, combined element by element on `device`. */
export function reduced(
  tensor: Tensor,
  op: 'mean' | 'sum' | 'max' | 'min',
  group: ProcessGroup,
  device: Device,
): Tensor {
  return scope(() => {
    const total = tensor.detach().to({ device, copy: true }).contiguous();
    group.allReduce(total, op === 'mean' ? 'sum' : op).wait();
    return op === 'mean' ? total.div(group.size()) : total;
  });
}

/** Meetings over a group that carries tensors. They wait for `device`, and do not compare the ranks' points. */
export function meetOver(group: ProcessGroup, device: Device): Meet {
  return (_point, value = 0) =>
    scope(() => gathered(tensorOf(value, { dtype: 'float64' }), group, device).tolist<number[]>());
}

/** A rank whose `text` differs from that of rank 0, if there is one. */
export function findDisagreement(meet: Meet, point: string, text: string): number | undefined {
  const hash = createHash('sha256').update(text).digest().readUIntLE(0, 6);
  const rank = meet(point, hash).findIndex((other, _, [first]) => other !== first);
  return rank < 0 ? undefined : rank;
}

/** Throws unless all ranks have a tensor of one shape and dtype. Gloo would end the process on different sizes. */
export function checkSameShape(meet: Meet, call: string, tensor: Tensor): void {
  const other = findDisagreement(meet, call, `${tensor.dtype} ${tensor.shape.join()}`);
  if (other === undefined) return;
  throw new RangeError(
    `${call}: ranks 0 and ${other} passed tensors of different shapes or dtypes; here it is ${describe(tensor)}. Use allGatherObject for those.`,
  );
}
