// The manual's tables of what is absent, against the public names of Lightning, torchmetrics and PyTorch's packages.
import { readFileSync } from 'node:fs';
import path from 'node:path';
import * as fulmen from 'fulmen';
import { camelCase } from '#lib/common/names';
import { HOOKS } from '#lib/core/hook-table';
import { reference } from './support/reference';
import { quietTrainer } from './support/training';

/** Members that are `undefined` until they are set, as hooks are. */
const OPTIONAL = { ...HOOKS, exampleInputArray: true, fabric: true };

/** The objects in which Fulmen has the names of the Python module or class `of`. */
function counterpartsOf(of: string): object[] {
  const classes: Record<string, () => object[]> = {
    Trainer: () => [quietTrainer()],
    Tuner: () => [new fulmen.Tuner(quietTrainer())],
    Fabric: () => [new fulmen.Fabric({ accelerator: 'cpu' })],
    LightningModule: () => [new fulmen.LightningModule(), OPTIONAL],
    LightningDataModule: () => [new fulmen.LightningDataModule(), HOOKS],
  };
  if (of in classes) return classes[of]().flatMap((instance) => [instance, instance.constructor]);
  if (of.startsWith('lightning') || of === 'torch.utils.data') return [fulmen];
  if (of.startsWith('torchmetrics')) return [fulmen.metrics];
  return [
    of.split('.').reduce<object>((holder, name) => Reflect.get(holder, camelCase(name)) as object, fulmen),
  ];
}

const quotedIn = (cell: string): string[] => Array.from(cell.matchAll(/`([\w.*]+)`/g), ([, name]) => name);

/** `*` is a wildcard, a metric stands for its forms too, and a package for all its modules. */
function patternOf(owner: string, name: string): RegExp {
  const modules = owner.includes('.') ? '' : '[.\\w]*';
  return new RegExp(`^${owner}${modules} (Binary|Multiclass|Multilabel)?${name.replaceAll('*', '\\w*')}$`);
}

const page = readFileSync(path.join(__dirname, '../docs/compatibility.md'), 'utf8');
const documented = page
  .slice(page.indexOf('## Missing classes and helpers'))
  .split('\n')
  .filter((line) => line.startsWith('| `'))
  .flatMap((row) => {
    const [, owners, names] = row.split('|').map(quotedIn);
    return owners.flatMap((owner) => names.map((name) => patternOf(owner, name)));
  });

const names = Object.entries(reference<Record<string, string[]>>('library_names')).flatMap(([of, list]) => {
  const holders = counterpartsOf(of);
  return list.map((name) => ({
    title: `${of} ${name}`,
    isPresent: holders.some((holder) => camelCase(name) in holder || name in holder),
    isListed: documented.some((pattern) => pattern.test(`${of} ${name}`)),
  }));
});

test('the manual gives a reason for every name that is absent', () => {
  expect(
    names.filter(({ isPresent, isListed }) => !isPresent && !isListed).map(({ title }) => title),
  ).toEqual([]);
});

test('the manual lists nothing as absent that is present', () => {
  expect(names.filter(({ isPresent, isListed }) => isPresent && isListed).map(({ title }) => title)).toEqual(
    [],
  );
});
