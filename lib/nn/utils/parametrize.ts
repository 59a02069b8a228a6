// `nn.utils.parametrize`: a module's tensor, computed from the tensors that are really stored and trained.
import { bindArguments, type Arguments } from '../../common/arguments';
import { camelCase, suggest } from '../../common/names';
import { describe, isArray } from '../../common/values';
import { registerBuiltIns } from '../../serialization';
import { noGrad, Parameter, runSynchronously, Tensor } from '../../tensor';
import { keepingErrorNames } from '../layer-errors';
import { ModuleDict, ModuleList } from '../layers/module-containers';
import { checkModule, membersOf, onOwnerCopied, type TensorMember } from '../members';
import type { Module } from '../module';

/** A module that computes a tensor from the stored one, or from several. */
export interface Parametrization extends Module {
  forward(...originals: Tensor[]): Tensor;
  /** What to store so that `forward` gives `value`. Without it, the tensor cannot be assigned to. */
  rightInverse?(value: Tensor): Tensor | readonly Tensor[];
}

/** A module that has a parametrized tensor. */
export type Parametrized<M extends Module = Module> = M & {
  /** The parametrizations of each such tensor, under its key in the state dict. */
  parametrizations: ModuleDict<ParametrizationList>;
};

/** The values computed inside {@link cached}. */
let cache: Map<ParametrizationList, Tensor> | undefined;

/** `value`, taken back through `modules`. One with no `rightInverse` passes it on as it is. */
function invert(modules: readonly Parametrization[], value: Tensor): Tensor | readonly Tensor[] {
  return modules.reduceRight<Tensor | readonly Tensor[]>((output, module) => {
    const input: unknown = noGrad(() => module.rightInverse?.(output as Tensor) ?? output);
    if (input instanceof Tensor || (isArray(input) && input.every((each) => each instanceof Tensor)))
      return input;
    throw new TypeError(
      `${module.constructor.name}.rightInverse: expected tensors, and it gave ${describe(input)}.`,
    );
  }, value);
}

/** The parametrizations of one tensor, in the order that they are applied, and what they start from. */
export class ParametrizationList extends ModuleList<Parametrization> {
  /** The stored tensor. Where `rightInverse` gives several, they are `original0`, `original1` and so on. */
  declare original: Tensor;
  [name: `original${number}`]: Tensor;
  /** The fields that hold the stored tensors. */
  private readonly stored: string[];

  /** @internal `fields` are those of the owner that give the tensor: a buffer may have two spellings. */
  constructor(
    first: Parametrization,
    { value, persistent }: TensorMember,
    private readonly fields: readonly string[],
  ) {
    super([first]);
    const inverse = invert([first], value);
    this.stored = isArray(inverse) ? inverse.map((_, i) => `original${i}`) : ['original'];
    // One stored tensor stays the same object, so that optimizers and ties remain valid.
    const originals = isArray(inverse) ? inverse : [value];
    this.stored.forEach((name, i) => {
      if (!(value instanceof Parameter)) this.registerBuffer(name, originals[i], persistent);
      else
        this.registerParameter(
          name,
          isArray(inverse) ? new Parameter(inverse[i], value.requiresGrad) : value,
        );
    });
    if (!isArray(inverse)) this.store(inverse);
  }

  /** The tensor that the parametrizations give. */
  override forward(): Tensor {
    const [first, ...rest] = this;
    return keepingErrorNames(() =>
      rest.reduce((value, module) => module.forward(value), first.forward(...this.originals())),
    );
  }

  /** Changes the stored tensors so that {@link forward} gives `value`. */
  rightInverse(value: Tensor): void {
    const lacking = [...this].find((module) => !module.rightInverse);
    if (lacking)
      throw new TypeError(
        `${lacking.constructor.name} has no rightInverse, so its tensor cannot be assigned to.`,
      );
    this.store(invert([...this], value));
  }

  /** @internal */
  originals(): Tensor[] {
    return this.stored.map((name) => Reflect.get(this, name) as Tensor);
  }

  /** @internal Makes the tensor's fields of `owner` compute it. They are not enumerable, so that no search runs them. */
  attachTo(owner: Module): void {
    const get = (): Tensor => {
      if (cache && !cache.has(this)) cache.set(this, this.forward().keep());
      return cache?.get(this) ?? this.forward();
    };
    const set = (value: Tensor): void => this.rightInverse(value);
    for (const field of this.fields)
      Object.defineProperty(owner, field, { get, set, enumerable: false, configurable: true });
  }

  /** @internal Makes `tensor` an ordinary member of `owner` again. */
  detachFrom(owner: Module, tensor: Tensor): void {
    const [field, ...aliases] = this.fields;
    for (const each of this.fields) Reflect.deleteProperty(owner, each);
    if (tensor instanceof Parameter) owner.registerParameter(field, tensor);
    else owner.registerBuffer(field, tensor, this._buffers[this.stored[0]]);
    for (const alias of aliases) Reflect.set(owner, alias, tensor);
  }

  private store(value: Tensor | readonly Tensor[]): void {
    const [originals, values] = [this.originals(), [value].flat()];
    const fits = (each: Tensor, i: number): boolean =>
      each.dtype === originals[i].dtype && each.device === originals[i].device;
    if (values.length !== originals.length || !values.every(fits)) {
      throw new TypeError(`rightInverse: gave ${describe(values)} for the stored ${describe(originals)}.`);
    }
    noGrad(() => originals.forEach((original, i) => original === values[i] || original.set_(values[i])));
  }
}

/** The field `parametrizations` of a module. */
class Parametrizations extends ModuleDict<ParametrizationList> {
  override [onOwnerCopied](owner: Module): void {
    for (const list of this.values()) list.attachTo(owner);
  }
}

function listsOf(module: Module): Parametrizations | undefined {
  const lists: unknown = Reflect.get(module, 'parametrizations');
  return lists instanceof Parametrizations ? lists : undefined;
}

/** Whether `name` is the key of a tensor in the state dict, or its field. */
const names = (name: string, key: string): boolean => name === key || name === camelCase(key);

function keyAmong(lists: Parametrizations | undefined, name: string): string | undefined {
  return lists?.keys().find((key) => names(name, key));
}

function memberOf(call: string, module: Module, name: string): TensorMember {
  const members = membersOf(module).filter((member) => member.kind !== 'module' && member.holder === module);
  const found = members.find(({ key }) => names(name, key));
  if (found) return found as TensorMember;
  const advice = suggest(
    String(name),
    members.map(({ key }) => key),
  );
  throw new TypeError(
    `${call}: ${module.constructor.name} has no parameter or buffer ${describe(name)}. ${advice}`,
  );
}

/** @internal The present value of the tensor `name` of `module`, parametrized or not. */
export function tensorOf(call: string, module: Module, name: string): Tensor {
  checkModule(call, module);
  const lists = listsOf(module);
  const key = keyAmong(lists, name);
  return key === undefined ? memberOf(call, module, name).value : lists!.get(key).forward();
}

function checkUnchanged(call: string, before: string, after: unknown): void {
  if (after instanceof Tensor && describe(after) === before) return;
  throw new TypeError(
    `${call}: the parametrization turns ${before} into ${describe(after)}. If that is meant, pass { unsafe: true }.`,
  );
}

/**
 * Makes `module[tensorName]` the output of `parametrization`, computed on each read. The tensor that is trained moves to
 * `parametrizations.<tensorName>.original`. A second parametrization is applied after the first. With `unsafe`, the
 * output's shape and dtype are not checked.
 */
export function registerParametrization<M extends Module>(
  module: M,
  tensorName: string,
  parametrization: Parametrization,
  options: { unsafe?: boolean } = {},
): Parametrized<M> {
  const call = 'registerParametrization';
  const { unsafe } = bindArguments(call, [options], { unsafe: false });
  for (const each of [module, parametrization]) checkModule(call, each);
  parametrization.train(module.training);
  const lists = listsOf(module) ?? new Parametrizations();
  const key = keyAmong(lists, tensorName);
  if (key !== undefined) {
    const before = unsafe ? null : lists.get(key).forward();
    if (before) checkUnchanged(call, describe(before), parametrization.forward(before));
    lists.get(key).append(parametrization);
    return module as Parametrized<M>;
  }
  if (lists.length === 0 && 'parametrizations' in module) {
    throw new TypeError(`${call}: ${module.constructor.name} already has a field named 'parametrizations'.`);
  }

  const member = memberOf(call, module, tensorName);
  const { value, field } = member;
  const fields = [...new Set([field, camelCase(field)])].filter(
    (each) => Reflect.get(module, each) === value,
  );
  const before = value.detach();
  const list = new ParametrizationList(parametrization, member, fields);
  try {
    if (!unsafe) checkUnchanged(call, describe(before), list.forward());
  } catch (error) {
    noGrad(() => value.set_(before));
    throw error;
  }
  delete module._buffers[field];
  list.attachTo(module);
  lists.set(member.key, list).train(module.training);
  return Object.assign(module, { parametrizations: lists });
}

/** Whether the tensor `tensorName` of `module` is parametrized, or with no name, whether any is. */
export function isParametrized<M extends Module>(
  module: M,
  ...args: Arguments<{ tensorName?: string | null }, ['tensorName']>
): module is Parametrized<M> {
  const call = 'isParametrized';
  const { tensorName } = bindArguments<{ tensorName?: string | null }>(call, args, { tensorName: null });
  checkModule(call, module);
  const lists = listsOf(module);
  return (tensorName === null ? lists : keyAmong(lists, tensorName)) !== undefined;
}

/** Makes `module[tensorName]` an ordinary tensor again: its present value, or with `leaveParametrized: false` the stored one. */
export function removeParametrizations<M extends Module>(
  module: M,
  tensorName: string,
  ...args: Arguments<{ leaveParametrized?: boolean }, ['leaveParametrized']>
): M {
  const call = 'removeParametrizations';
  const { leaveParametrized } = bindArguments(call, args, { leaveParametrized: true });
  checkModule(call, module);
  const lists = listsOf(module);
  const key = keyAmong(lists, tensorName);
  if (!lists || key === undefined) {
    throw new TypeError(
      `${call}: ${describe(tensorName)} of ${module.constructor.name} is not parametrized.`,
    );
  }
  const list = lists.get(key);
  let [tensor] = list.originals();
  if (tensor === list.original) {
    if (leaveParametrized) noGrad(() => tensor.set_(list.forward()));
  } else {
    if (!leaveParametrized)
      throw new TypeError(`${call}: '${key}' is stored as several tensors, so none is its original.`);
    const value = noGrad(() => list.forward());
    tensor = tensor instanceof Parameter ? new Parameter(value, tensor.requiresGrad) : value;
  }
  lists.pop(key).detachFrom(module, tensor);
  if (lists.length === 0) Reflect.deleteProperty(module, 'parametrizations');
  return module;
}

/** Runs `body`, in which each parametrized tensor is computed only once. It suits a weight that a loop reads many times. */
export function cached<T>(body: () => T): T {
  const outer = cache;
  cache ??= new Map();
  try {
    return runSynchronously('parametrize.cached', body);
  } finally {
    cache = outer;
  }
}

registerBuiltIns('nn.parametrize', { ParametrizationList, Parametrizations });
