// What the placements over several ranks share: equal modules, equal buffers and synchronised batch norm.
import { MisconfigurationError } from '../../common/errors';
import type { ProcessGroup } from '../../distributed';
import type { Module } from '../../nn';
import { tensorMembers, type TensorMember } from '../../nn/members';
import type { Device, Tensor } from '../../tensor';
import type { RankGroup } from '../processes/rank-group';
import { BatchNormRelay, sharedLayersOf } from './batch-norm-relay';
import { ModelPlacement } from './model-placement';
import type { Replicas } from './replicas';
import { Rounds } from './rounds';

/** The ranks that share a module, and how they use it. */
export interface Peers {
  ranks: RankGroup;
  /** Carries the module's tensors. */
  group: ProcessGroup;
  /** This rank's device. */
  device: Device;
  /** Whether the module is to be trained, and not only evaluated. */
  trains: boolean;
  /** Whether all batch-norm layers train on the statistics of all ranks, as a `SyncBatchNorm` always does. */
  syncBatchnorm: boolean;
}

/** Throws unless the ranks' modules have tensors of the same shapes and dtypes, and freeze the same ones. */
export function checkSameModule(module: Module, ranks: RankGroup): void {
  const layout = tensorMembers(module).map(
    ({ value }) => `${value.dtype} ${value.shape.join()} ${value.requiresGrad}`,
  );
  const other = ranks.findDisagreement('setup', layout.join());
  if (other === undefined) return;
  throw new MisconfigurationError(
    `${module.constructor.name}: ranks 0 and ${other} have parameters or buffers of different shapes, or freeze different ones. Build the same model on every rank.`,
  );
}

/** Overwrites these parameters or buffers with those of rank 0. Each is read anew, as a module may reassign a buffer. */
export function broadcastMembers(members: readonly TensorMember[], group: ProcessGroup): void {
  const tensors = members.flatMap(({ holder, field }) => (Reflect.get(holder, field) as Tensor | null) ?? []);
  if (tensors.length > 0) group.broadcastCoalesced([...new Set(tensors)]);
}

/** A module that several ranks share. Every rank makes the same calls on it. */
export abstract class DistributedPlacement extends ModelPlacement {
  protected readonly rounds: Rounds;
  protected relay: BatchNormRelay | undefined;
  #persistentBuffers: TensorMember[] | undefined;

  constructor(
    module: Module,
    protected readonly peers: Peers,
    replicas?: Replicas,
  ) {
    super(module, replicas);
    this.rounds = new Rounds(peers.ranks);
  }

  override close(_failed: boolean): void {
    this.relay?.close();
  }

  /** Connects the batch-norm layers of the finished module. */
  protected shareBatchStatistics(): void {
    const { ranks, group, device, trains, syncBatchnorm } = this.peers;
    const layers = trains && ranks.size > 1 ? sharedLayersOf(this.module, syncBatchnorm) : [];
    if (layers.length > 0) this.relay = new BatchNormRelay(layers, this.rounds, group, device);
  }

  /** Call it after a backward pass and not before a forward one, so that evaluation also finds the buffers equal. */
  protected broadcastBuffers(): void {
    this.#persistentBuffers ??= tensorMembers(this.module).filter(
      ({ kind, persistent }) => kind === 'buffer' && persistent,
    );
    broadcastMembers(this.#persistentBuffers, this.peers.group);
  }
}
