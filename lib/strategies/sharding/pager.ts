// Stage 3 as demand paging. An operator that meets a parameter with no elements faults, in the forward or the
// backward pass, and the pager gathers that parameter's unit, frees the oldest, and sends for the one that came
// next the last time. Nothing depends on which module uses a parameter, so ties, weights that a parent reads
// from a child, and recomputation need no care.
import { MisconfigurationError } from '../../common/errors';
import { isTrainedElsewhere } from '../../serialization/live-tensors';
import type { DType, Parameter, Tensor } from '../../tensor';
import type { Pipeline } from './pipeline';
import { PagedSlot, type Paging } from './paged-slot';
import type { Rounds } from '../placement/rounds';
import type { ShardingSettings } from './settings';
import { noGradScope } from './slot';
import type { Transport } from './transport';

/** The unit in use and the one before, which a layer at their border may need too. */
const RESIDENT_UNITS = 2;

/**
 * What is being done with the model. While `'computing'`, the pager learns the order of the units and prefetches by it.
 * While `'editing'`, the values that rank 0 writes go to all ranks. While `'idle'`, each keeps its part of its own writes.
 */
export type Activity = 'idle' | 'computing' | 'editing';

/** Gathers and frees the parameters of one placement. */
export class Pager {
  /** Every unit. Ranks name one by its place here. */
  units: PagedSlot[][] = [];
  activity: Activity = 'idle';
  /** The parameters that steps use in a smaller dtype than their shards have. */
  readonly lowered = new Map<PagedSlot, DType>();
  #isLowered = false;
  readonly #paging: Paging;
  readonly #unitOf = new Map<PagedSlot, number>();
  /** The gathered units, oldest first. */
  #resident: number[] = [];
  readonly #arriving = new Map<number, Pipeline>();
  /** The last two units that faulted. Two are enough to tell the forward pass from the backward one. */
  #history = [-1, -1];
  /** The unit that followed each such pair the last time. */
  readonly #successors = new Map<string, number>();
  #isLost = false;

  constructor(
    private readonly transport: Transport,
    private readonly rounds: Rounds,
    settings: ShardingSettings,
  ) {
    const onFault = (storages: readonly Tensor['storageId'][]): void =>
      noGradScope(() => this.#fault(storages));
    this.#paging = { transport, settings, onFault, slots: new Map() };
  }

  /** Takes charge of a parameter that has just been made, as a unit of its own. */
  add(parameter: Parameter): void {
    const slot = new PagedSlot(parameter, this.#paging);
    const unit = this.units.push([slot]) - 1;
    this.#unitOf.set(slot, unit);
    this.#makeRoom([unit]);
    slot.pageIn();
    this.#resident.push(unit);
  }

  /** Makes units of these parameters, in place of those that {@link add} gave them. */
  group(units: readonly Parameter[][]): PagedSlot[][] {
    const slots = new Map(this.units.flat().map((slot) => [slot.parameter, slot]));
    const made = units.map((unit) => unit.map((p) => slots.get(p) ?? new PagedSlot(p, this.#paging)));
    const grouped = new Set(made.flat());
    this.#renumber([...this.units.filter(([slot]) => !grouped.has(slot)), ...made]);
    return made;
  }

  /** Forgets all units but these. Gives the slots of the others. */
  keepOnly(units: readonly PagedSlot[][]): PagedSlot[] {
    const slots = this.units.flat();
    this.#renumber([...units]);
    return slots.filter((slot) => !this.#unitOf.has(slot));
  }

  /** Makes the parameters in {@link lowered} take that dtype, or their own. Nothing may be gathered. */
  lower(isLowered: boolean): void {
    if (isLowered === this.#isLowered) return;
    this.#isLowered = isLowered;
    for (const [slot, dtype] of this.lowered) slot.usePage(isLowered ? dtype : slot.shard.dtype);
  }

  /** Starts a gather that some rank has asked for. */
  serveGather(ticket: number, wanted: boolean): void {
    const unit = ticket >> 1;
    const items = this.#slotsOf(unit).map((slot) => {
      const dtype = (ticket & 1 ? this.lowered.get(slot) : undefined) ?? slot.shard.dtype;
      return { slot, numel: slot.numel, dtype };
    });
    const shard = ({ slot }: (typeof items)[number]): Tensor => slot.shard;
    if (!wanted) return this.transport.gatherNow(items, shard, () => null);
    const pipeline = this.transport.pipeline(Infinity);
    this.transport.gather(pipeline, items, shard, ({ slot }) => (slot.isReplaced ? null : slot.memory));
    this.#arriving.set(unit, pipeline);
  }

  /** Overwrites a unit's shards with what rank 0 has gathered. */
  servePublish(unit: number): void {
    const whole = (slot: PagedSlot): Tensor => slot.parameter.detach().contiguous();
    this.transport.scatter(this.#slotsOf(unit), whole, (slot) => slot.shard);
  }

  /** Frees every gathered parameter, so that the shards alone hold the model. */
  releaseAll(): void {
    this.#dropArrivals([]);
    for (const unit of [...this.#resident]) this.#evict(unit);
    this.#history = [-1, -1];
  }

  /** Shards the parameters whose contents are not paged, one unit after another. Nothing may be gathered. */
  shardReplaced(): void {
    this.units.forEach((_, unit) => {
      const slots = this.#slotsOf(unit);
      const replaced = slots.filter((slot) => slot.isReplaced);
      if (replaced.length === 0) return;
      if (replaced.length < slots.length) this.#bringIn(unit, []);
      noGradScope(() => this.#evict(unit));
    });
  }

  /** Makes any later use of a parameter an error, because the other ranks have ended and taken their shards along. */
  lose(): void {
    this.#isLost = true;
  }

  #renumber(units: PagedSlot[][]): void {
    this.releaseAll();
    this.units = units;
    this.#successors.clear();
    this.#unitOf.clear();
    units.forEach((unit, index) => unit.forEach((slot) => this.#unitOf.set(slot, index)));
  }

  #fault(storages: readonly Tensor['storageId'][]): void {
    if (this.#isLost) {
      throw new MisconfigurationError(
        'This parameter was sharded by a run that failed, and its elements ended with the other ranks. ' +
          'Make a new model: with loadFromCheckpoint, or with its constructor and then fit(…, { ckptPath }).',
      );
    }
    const slots = storages.flatMap((storage) => this.#paging.slots.get(storage) ?? []);
    // The other ranks would not expect this gather, and the run would fail and lose its weights.
    if (this.transport.size > 1 && slots.some(({ parameter }) => isTrainedElsewhere(parameter))) {
      throw new MisconfigurationError(
        'This parameter is sharded by a fit on several ranks, so code beside that fit cannot read it. ' +
          'Call trainer.saveCheckpoint and use the file, or wait for fit to end.',
      );
    }
    const needed = [...new Set(slots.flatMap((slot) => this.#unitOf.get(slot) ?? []))];
    this.#makeRoom(needed);
    for (const unit of needed) {
      if (this.#resident.includes(unit)) continue;
      const next = this.activity === 'computing' ? this.#predict(unit) : [];
      this.#dropArrivals([...needed, ...next]);
      this.#bringIn(unit, next);
    }
  }

  /** Records that `unit` has faulted. Gives the unit that followed it the last time, unless that is gathered already. */
  #predict(unit: number): number[] {
    this.#successors.set(this.#history.join(), unit);
    this.#history = [this.#history[1], unit];
    const next = this.#successors.get(this.#history.join());
    return next === undefined || next === unit || this.#resident.includes(next) ? [] : [next];
  }

  #bringIn(unit: number, next: readonly number[]): void {
    const missing = [unit, ...next].filter((other) => !this.#arriving.has(other));
    // A ticket is the unit's number and a bit for autocast's dtype, which a rank outside a step could not know.
    const tickets = missing.map((other) => 2 * other + Number(this.#isLowered));
    if (tickets.length > 0) this.rounds.ask('gather', tickets);
    for (const slot of this.#slotsOf(unit)) if (!slot.isReplaced) slot.makeResident();
    this.#arriving.get(unit)?.finish();
    this.#arriving.delete(unit);
    this.#resident.push(unit);
  }

  #dropArrivals(except: readonly number[]): void {
    for (const [unit, pipeline] of this.#arriving) {
      if (except.includes(unit)) continue;
      pipeline.discard();
      this.#arriving.delete(unit);
    }
  }

  #makeRoom(needed: readonly number[]): void {
    const others = this.#resident.filter((unit) => !needed.includes(unit));
    const excess = others.length + needed.length - RESIDENT_UNITS;
    for (const unit of others.slice(0, Math.max(0, excess))) this.#evict(unit);
  }

  #evict(unit: number): void {
    const slots = this.#slotsOf(unit);
    const isEditing = this.activity === 'editing';
    for (const slot of slots) if (isEditing || slot.isChanged) slot.store();
    if (isEditing) this.rounds.ask('publish', [unit]);
    for (const slot of slots) slot.release();
    this.#resident = this.#resident.filter((other) => other !== unit);
  }

  #slotsOf(unit: number): PagedSlot[] {
    if (unit < this.units.length) return this.units[unit].filter((slot) => !slot.parameter.isDisposed);
    throw new MisconfigurationError(
      'configureModel or initModule: the ranks made or used different parameters. At stage 3, run the same code on all of them.',
    );
  }
}
