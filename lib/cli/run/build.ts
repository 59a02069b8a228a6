// Turns the parts of a config into objects: the model, the data module, the optimizer and the Trainer.
import { homedir } from 'node:os';
import { suggest } from '../../common/names';
import { describe, isArray, isPlainObject } from '../../common/values';
import { LightningDataModule, LightningModule, type Callback, type State } from '../../core';
import { Trainer, type TrainerOptions } from '../../trainer';
import { oldOptionNames } from '../../trainer/options/old-options';
import { optionNames } from '../../trainer/options/settings';
import { isClassSpec, classSpecOf, type Section } from '../config/merge';
import { ownName, TAKES_OBJECTS, type Config } from '../config/read';
import { UsageError } from '../exit';
import { asUsage, build, type ConstructorCall } from './constructor-call';
import { isBuiltIn, type Constructor, type UserModule } from './classes';
import { warnOfMisspellings } from './misspellings';
import { withOptimizer } from './optimizer';

/** A config whose classes have all been found. Nothing is built until it is asked for. */
export interface Plan {
  /** `saved` holds the hyperparameters of a checkpoint, which the config's override. */
  model(saved: State): LightningModule;
  datamodule(saved: State): LightningDataModule | undefined;
  trainer(...callbacks: Callback[]): Trainer;
}

/** `path` with a leading `~/` as the home folder, as a shell would have it. */
export function expandHome<T>(path: T): T | string {
  return typeof path === 'string' && path.startsWith('~/') ? homedir() + path.slice(1) : path;
}

/** Finds every class that `config` names, and checks the names of the Trainer's options. */
export async function planRun(module: UserModule, config: Config): Promise<Plan> {
  const makeModel = await planOwner(module, LightningModule, 'model', config.model);
  const makeData = await planOwner(module, LightningDataModule, 'data', config.data);
  const addOptimizer = await planOptimizer(module, config);
  const options = await planArguments(module, trainerOptions(config.trainer ?? {}), 'trainer');
  return {
    model: (saved) => addOptimizer(makeModel?.(saved) as LightningModule),
    datamodule: (saved) => makeData?.(saved) as LightningDataModule | undefined,
    trainer(...own) {
      const given = options() as TrainerOptions;
      return asUsage('', () => new Trainer({ ...given, callbacks: [given.callbacks ?? [], own].flat() }));
    },
  };
}

function classless(where: string): Error {
  return new UsageError(
    `${where} has arguments but no class. Name the class first, or give it a class_path.`,
  );
}

/** Lightning's saved configs list every option, so one that Fulmen lacks is let through while it is unset. */
function trainerOptions(section: Section): Section {
  const known = [...optionNames, ...oldOptionNames];
  const entries = Object.entries(section).filter(([name, value]) => known.includes(name) || value !== null);
  for (const [name, value] of entries) {
    const isClassless = (item: unknown): boolean => isPlainObject(item) && !isClassSpec(item);
    if (TAKES_OBJECTS.test(name) && [value].flat().some(isClassless)) throw classless(`trainer.${name}`);
    if (known.includes(name)) continue;
    throw new UsageError(`the Trainer has no option ${describe(name)}. ${suggest(name, optionNames)}`);
  }
  return ownOptions(Object.fromEntries(entries));
}

function ownOptions(section: Section): Section {
  return Object.fromEntries(
    Object.entries(section).map(([name, value]) => [ownName(name), expandHome(value)]),
  );
}

async function planValue(module: UserModule, value: unknown, where: string): Promise<() => unknown> {
  if (isClassSpec(value)) {
    const planned = await planObject(module, value, where);
    return () => build(planned());
  }
  if (isPlainObject(value)) return planArguments(module, value, where);
  if (!isArray(value)) return () => value;
  const items = await planArguments(module, { ...value } as object as Section, where);
  return () => Object.values(items());
}

async function planArguments(module: UserModule, section: Section, where: string): Promise<() => Section> {
  const makers: [string, () => unknown][] = [];
  for (const [name, value] of Object.entries(section)) {
    makers.push([name, await planValue(module, value, `${where}.${name}`)]);
  }
  return () => Object.fromEntries(makers.map(([name, make]) => [name, make()]));
}

async function planObject(
  module: UserModule,
  section: Section,
  where: string,
): Promise<() => ConstructorCall> {
  const { classPath, initArgs } = classSpecOf(section);
  if (classPath === undefined) throw classless(where);
  const cls = await module.find(classPath, where);
  const args = await planArguments(module, isBuiltIn(cls) ? ownOptions(initArgs) : initArgs, where);
  return () => ({ cls, named: args(), where });
}

/** The model or the data module. Its class need not be named, and only the model must exist. */
async function planOwner(
  module: UserModule,
  base: typeof LightningModule | typeof LightningDataModule,
  setting: 'model' | 'data',
  section: Section | undefined,
): Promise<((saved: State) => object) | undefined> {
  const { classPath, initArgs } = classSpecOf(section ?? {});
  const cls: Constructor | undefined =
    classPath === undefined ? module.soleSubclass(base, setting) : await module.find(classPath, setting);
  if (!cls && setting === 'data' && !section) return undefined;
  if (!(cls?.prototype instanceof base)) {
    const problem = cls ? `${cls.name} is not a ${base.name}` : `'${module.file}' exports no ${base.name}`;
    throw new UsageError(
      `${problem}, which '${setting}' needs. Export a class that extends it, and run the fulmen that it imports: npx fulmen.`,
    );
  }
  const args = await planArguments(module, initArgs, setting);
  return (saved) => {
    warnOfMisspellings(cls, module.file, setting, Object.keys(initArgs));
    return new cls({ ...saved, ...args() });
  };
}

/** Gives a function that replaces a model's `configureOptimizers`, if the config has an optimizer. */
async function planOptimizer(
  module: UserModule,
  config: Config,
): Promise<(model: LightningModule) => LightningModule> {
  if (!config.optimizer) {
    if (config.lrScheduler)
      throw new UsageError('lrScheduler needs an optimizer too, as in --optimizer Adam.');
    return (model) => model;
  }
  const optimizer = await planObject(module, config.optimizer, 'optimizer');
  const { classPath, initArgs } = classSpecOf(config.lrScheduler ?? {});
  const { monitor, ...schedulerArgs } = initArgs;
  const scheduler = config.lrScheduler
    ? await planObject(module, { ...(classPath && { classPath }), initArgs: schedulerArgs }, 'lrScheduler')
    : undefined;
  return (model) =>
    withOptimizer(model, {
      optimizer: optimizer(),
      scheduler: scheduler?.(),
      monitor: monitor as string | undefined,
    });
}
