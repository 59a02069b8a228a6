// What the placements over several ranks share: equal modules, equal buffers and synchronised batch norm.
import { MisconfigurationError } from '../../common/errors';
import { findDisagreement, type Meet, type ProcessGroup } from '../../distributed';
import type { BatchNorm, Module } from '../../nn';
import { layoutOf, tensorMembers, type TensorMember } from '../../nn/members';
import type { Device, Tensor } from '../../tensor';
import { BatchNormRelay, sharedLayersOf } from './batch-norm-relay';
import { ModelPlacement } from './model-placement';
import type { Replicas } from './replicas';
import { Rounds } from './rounds';

/** The ranks that share a module, and how they use it. */
export interface Peers {
  /** Their number. */
  size: number;
  meet: Meet;
  /** For each flag, whether any rank has set it. */
  any(flags: readonly boolean[]): boolean[];
  /** The mean of every rank's tensor. */
  mean(tensor: Tensor): Tensor;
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
export function checkSameModule(module: Module, meet: Meet): void {
  const other = findDisagreement(meet, 'setup', layoutOf(module));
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
  readonly #normalizing: BatchNorm[] = [];
  readonly #modules: Module[] = [];
  #persistentBuffers: TensorMember[] | undefined;

  constructor(
    module: Module,
    protected readonly peers: Peers,
    replicas?: Replicas,
  ) {
    super(module, replicas);
    this.rounds = new Rounds(peers.meet);
  }

  override close(_failed: boolean): void {
    this.relay?.close();
  }

  /** Takes charge of the batch-norm layers and the buffers of a finished module. */
  protected adoptBuffers(module: Module): void {
    const { size, group, device, trains, syncBatchnorm } = this.peers;
    const layers = trains && size > 1 ? sharedLayersOf(module, syncBatchnorm) : [];
    if (this.#normalizing.push(...layers) > 0)
      this.relay = new BatchNormRelay(this.#normalizing, this.rounds, group, device);
    this.#modules.push(module);
    this.#persistentBuffers = undefined;
  }

  /** Call it after a backward pass and not before a forward one, so that evaluation also finds the buffers equal. */
  protected broadcastBuffers(): void {
    this.#persistentBuffers ??= this.#modules
      .flatMap(tensorMembers)
      .filter(({ kind, persistent }) => kind === 'buffer' && persistent);
    broadcastMembers(this.#persistentBuffers, this.peers.group);
  }
}
