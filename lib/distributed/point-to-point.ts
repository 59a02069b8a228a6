// Tensors from one rank to another. `src` and `dst` are ranks in the whole job.
import { bindArguments, required, type Arguments } from '../common/arguments';
import type { Tensor } from '../tensor';
import type { ProcessGroup } from './process-group';
import type { Work } from './work';
import { getGroupRank, resolveGroup } from './world';

interface Channel {
  group?: ProcessGroup | null;
  /** Only a receive with the same tag matches a send. */
  tag?: number;
}

type SendArguments = Arguments<Channel & { dst: number }, ['dst', 'group', 'tag']>;
type RecvArguments = Arguments<Channel & { src?: number | null }, ['src', 'group', 'tag']>;

/** Starts sending `tensor` to rank `dst`. */
export function isend(tensor: Tensor, ...args: SendArguments): Work {
  const { dst, group, tag } = bindArguments<Channel & { dst: number }>('send', args, {
    dst: required,
    group: null,
    tag: 0,
  });
  return resolveGroup('send', group).send(tensor, getGroupRank(group, dst), tag);
}

/** Sends `tensor` to rank `dst`, and blocks until it is on its way. */
export function send(tensor: Tensor, ...args: SendArguments): void {
  isend(tensor, ...args).wait();
}

function receive(tensor: Tensor, args: RecvArguments): { work: Work; sender: () => number } {
  const options = bindArguments<Channel & { src?: number | null }>('recv', args, {
    src: null,
    group: null,
    tag: 0,
  });
  const { src, tag } = options;
  const group = resolveGroup('recv', options.group);
  const work = group.recv(tensor, src === null ? null : getGroupRank(group, src), tag);
  return { work, sender: () => src ?? group.settings.ranks[work.sourceRank()] };
}

/** Starts filling `tensor` with what rank `src` sends, or by default any rank. */
export function irecv(tensor: Tensor, ...args: RecvArguments): Work {
  return receive(tensor, args).work;
}

/** Blocks until rank `src`, or by default any rank, has filled `tensor`. Gives the sender. */
export function recv(tensor: Tensor, ...args: RecvArguments): number {
  const { work, sender } = receive(tensor, args);
  work.wait();
  return sender();
}
