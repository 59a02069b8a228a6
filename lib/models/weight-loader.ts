// Matches the tensors of a checkpoint to those of a model, and copies them in piece by piece.
import { sameShape } from '../common/shapes';
import { describe } from '../common/values';
import { warn } from '../common/warn';
import { walk, type TensorMember } from '../nn/members';
import type { Source } from '../pretrained/source';
import { streamWeights, type StoredTensor } from '../pretrained/weights';
import { isFloatDType, noGrad, Parameter, scope, type Tensor } from '../tensor';
import type { PreTrainedModel } from './pretrained-model';

const MAX_LISTED = 8;

/** Buffers that older releases of `transformers` saved, and that follow from the config. */
const DERIVED = /\.(position_ids|token_type_ids|inv_freq)$/;

function list(keys: readonly string[]): string {
  const more = keys.length > MAX_LISTED ? ` and ${keys.length - MAX_LISTED} more` : '';
  return keys.slice(0, MAX_LISTED).join(', ') + more;
}

/** Calls `use` with each piece of `stored` and the same elements of `tensor`, until it gives false. */
async function everyPiece(
  stored: StoredTensor,
  tensor: Tensor,
  use: (own: Tensor, piece: Tensor) => unknown,
): Promise<boolean> {
  let start = 0;
  for await (const piece of stored.pieces()) {
    const step = (): boolean => use(tensor.view([-1]).narrow(0, start, piece.numel()), piece) !== false;
    if (!noGrad(() => scope(step))) return false;
    start += piece.numel();
  }
  return true;
}

/** One load of one model. */
export class WeightLoader {
  /** The model's tensors by key, in its order. */
  readonly #members = new Map<string, TensorMember>();
  /** The key by which each tensor was filled. */
  readonly #filled = new Map<Tensor, string>();
  /** What is wrong with the stored tensor of each key that has another shape. */
  readonly #mismatches = new Map<string, string>();
  readonly #unused: string[] = [];
  readonly #prefix: string;

  /** `mayDiffer` says which weights may have another shape than the checkpoint's, and so stay random. */
  constructor(
    private readonly model: PreTrainedModel,
    private readonly files: Source,
    private readonly mayDiffer: 'none' | 'head' | 'any',
  ) {
    this.#prefix = `${model.family.baseModelPrefix}.`;
    walk(model, { tensor: (member, key) => member.persistent && this.#members.set(key, member) });
  }

  /** Fills the model, and gives the tensors that the checkpoint had nothing for. It throws unless that may be so. */
  async load(): Promise<Set<Tensor>> {
    await streamWeights(this.files, (stored) => this.#take(stored));
    const unfilled = [...this.#members].filter(
      ([key, { value }]) => !this.#filled.has(value) && !key.endsWith('.num_batches_tracked'),
    );
    this.#report(unfilled.map(([key]) => key));
    return new Set(unfilled.map(([, { value }]) => value));
  }

  /** `name` as the bare model would have it. */
  #bareKey(name: string): string {
    const modern = name.replace(/(?<=LayerNorm\.)gamma$/, 'weight').replace(/(?<=LayerNorm\.)beta$/, 'bias');
    const { renames = [] } = this.model.family;
    const key = renames.reduce((each, [stored, own]) => each.replace(stored, own), modern);
    return key.startsWith(this.#prefix) ? key.slice(this.#prefix.length) : key;
  }

  async #take(stored: StoredTensor): Promise<void> {
    const bare = this.#bareKey(stored.name);
    const key = [this.#prefix + bare, bare].find((each) => this.#members.has(each));
    if (key === undefined) return void this.#unused.push(bare);
    const { value } = this.#members.get(key)!;
    if (!sameShape(stored.shape, value.shape) || isFloatDType(stored.dtype) !== value.isFloatingPoint()) {
      const found = `${stored.dtype}[${stored.shape.join(', ')}]`;
      return void this.#mismatches.set(key, `${key} is ${found} there and ${describe(value)} here`);
    }
    const twin = this.#filled.get(value);
    if (twin !== undefined) {
      if (await everyPiece(stored, value, (own, piece) => own.equal(piece.to(own.device, own.dtype)))) return;
      this.#untie(twin, key);
    }
    const target = this.#members.get(key)!.value;
    await everyPiece(stored, target, (own, piece) => own.copy_(piece));
    this.#filled.set(target, key);
  }

  /** A checkpoint with other values under two tied names was trained untied. The later name gets a tensor of its own. */
  #untie(...keys: [filled: string, other: string]): void {
    const key = [...this.#members.keys()].findLast((each) => keys.includes(each))!;
    const member = this.#members.get(key)!;
    const { value, holder, field } = member;
    member.value = scope(() => new Parameter(value.detach().clone(), value.requiresGrad));
    Reflect.set(holder, field, member.value);
    this.#filled.set(member.value, key);
  }

  /** Whether `key` belongs to what a checkpoint for another task lacks: a head, or the pooler that feeds one. */
  #isHead(key: string): boolean {
    const isBare = this.model.baseModel === this.model;
    return /(^|\.)pooler\./.test(key) || (!isBare && !key.startsWith(this.#prefix));
  }

  #report(unfilled: string[]): void {
    const { model, mayDiffer } = this;
    const opening = `${this.files.call}: '${model.nameOrPath}'`;
    const misfits = [...this.#mismatches]
      .filter(([key]) => mayDiffer === 'none' || (mayDiffer === 'head' && !this.#isHead(key)))
      .map(([, problem]) => problem);
    if (misfits.length > 0) {
      throw new Error(
        `${opening} has weights that do not fit: ${list(misfits)}. Pass ignoreMismatchedSizes: true to leave them random.`,
      );
    }
    const misfitTensors = new Set([...this.#mismatches.keys()].map((key) => this.#members.get(key)!.value));
    const lacking = unfilled.filter(
      (key) => !this.#isHead(key) && !misfitTensors.has(this.#members.get(key)!.value),
    );
    if (lacking.length > 0) {
      const unknown = this.#unused.length > 0 ? ` It has ${list(this.#unused)}, which the model lacks.` : '';
      throw new Error(
        `${opening} lacks weights that a ${model.constructor.name} needs: ${list(lacking)}.${unknown}`,
      );
    }

    // Unused weights of another task's head are expected. Those inside the bare model mean a config that does not fit.
    const parts = model.baseModel.namedChildren().map(([name]) => `${name}.`);
    const dropped = this.#unused.filter(
      (key) =>
        parts.some((part) => key.startsWith(part)) &&
        !DERIVED.test(key) &&
        !model.family.ignoredKeys?.test(key),
    );
    if (dropped.length > 0)
      warn(`${opening} has weights that the config leaves no place for: ${list(dropped)}.`);
    if (unfilled.length === 0) return;
    model.newModules = this.#modulesOf(unfilled);
    warn(
      `${opening} has no weights that fit ${list(unfilled)}. They are new, so train the model before you use it.`,
    );
  }

  /** The outermost modules that hold nothing but `keys`. */
  #modulesOf(keys: readonly string[]): string[] {
    const all = [...this.#members.keys()];
    const isNew = (name: string): boolean =>
      all.every((key) => !key.startsWith(`${name}.`) || keys.includes(key));
    const outermost = (key: string): string => {
      const steps = key.split('.').slice(0, -1);
      const names = steps.map((_, depth) => steps.slice(0, depth + 1).join('.'));
      return names.find(isNew) ?? steps.join('.');
    };
    return [...new Set(keys.map(outermost))];
  }
}
