// Counts a model's layers and parameters, and with an example input records the shapes that pass through them.
import { bindArguments, type Arguments } from '../common/arguments';
import { checkWhole } from '../common/ranges';
import { formatTable } from '../common/table';
import { isArray } from '../common/values';
import { LightningModule } from '../core';
import { trainerOf } from '../core/lightning-module';
import { Submodule } from '../export/submodules';
import type { Module } from '../nn';
import { mapTensors, noGrad, Tensor } from '../tensor';

/** A tensor's shape, the sizes of a list's items, or `'?'` for anything else. */
export type Sizes = number[] | Sizes[] | '?';

/** One row of a {@link Summary}. */
export interface LayerSummary {
  name: string;
  type: string;
  /** Its own and those of its children. */
  numParameters: number;
  training: boolean;
  /** What its first call received and returned, if the model has an `exampleInputArray`. */
  inSize?: Sizes;
  outSize?: Sizes;
}

/** What {@link summarize} gives. Its text is the table. */
export interface Summary {
  layers: LayerSummary[];
  /** A parameter that layers share counts once. */
  totalParameters: number;
  trainableParameters: number;
  /** The parameters' size in megabytes. */
  modelSize: number;
  /** How many submodules are in each mode. */
  totalTrainingModes: { train: number; eval: number };
  toString(): string;
}

const sum = <T>(items: readonly T[], of: (item: T) => number): number =>
  items.reduce((total, item) => total + of(item), 0);
const count = (tensors: readonly Tensor[]): number => sum(tensors, (tensor) => tensor.numel());

/** Describes `model` down to `maxDepth` levels of layers: 1 by default, and all for `-1`. */
export function summarize(model: Module, ...args: Arguments<{ maxDepth?: number }, ['maxDepth']>): Summary {
  const { maxDepth } = bindArguments('summarize', args, { maxDepth: 1 });
  checkWhole('summarize', 'maxDepth', maxDepth, -1);
  const submodules = model.namedModules().slice(1);
  const shown =
    maxDepth === 1
      ? model.namedChildren()
      : submodules.filter(([name]) => maxDepth === -1 || name.split('.').length <= maxDepth);
  const layers = new Map<Module, LayerSummary>();
  for (const [name, layer] of shown) {
    const { constructor, training } = layer;
    layers.set(layer, { name, type: constructor.name, numParameters: count(layer.parameters()), training });
  }
  if (model instanceof LightningModule && model.exampleInputArray != null) {
    recordSizes(model as LightningModule, layers);
  }

  const parameters = model.parameters();
  const train = sum(submodules, ([, layer]) => Number(layer.training));
  const summary: Summary = {
    layers: [...layers.values()],
    totalParameters: count(parameters),
    trainableParameters: count(parameters.filter(({ requiresGrad }) => requiresGrad)),
    modelSize: sum(parameters, (parameter) => parameter.numel() * parameter.elementSize()) / 1e6,
    totalTrainingModes: { train, eval: submodules.length - train },
    toString: () => format(summary),
  };
  return summary;
}

/** Runs the example in evaluation mode, so that it leaves no mark on running statistics. */
function recordSizes(model: LightningModule, layers: Map<Module, LayerSummary>): void {
  const plugin = trainerOf(model)?.precisionPlugin;
  const modes = model.modules().map((layer) => [layer, layer.training] as const);
  // Most parts of an exported graph would refuse a hook.
  const hookable = [...layers].filter(([layer]) => layer.constructor !== Submodule);
  const hooks = hookable.map(([layer, row]) =>
    layer.registerForwardHook((_, inputs, output) => {
      row.inSize ??= sizesOf(inputs.length === 1 ? inputs[0] : inputs);
      row.outSize ??= sizesOf(output);
    }),
  );
  const forward = (): void => {
    const example = mapTensors(model.exampleInputArray, (tensor) => tensor.to(model.device));
    const input = plugin ? plugin.convertInput(example) : example;
    model.forward(...(isArray(input) ? input : [input]));
  };
  try {
    model.eval();
    noGrad(() => (plugin ? plugin.forwardContext(forward) : forward()));
  } finally {
    for (const hook of hooks) hook.remove();
    for (const [layer, training] of modes) layer.training = training;
  }
  for (const row of layers.values())
    Object.assign(row, { inSize: row.inSize ?? '?', outSize: row.outSize ?? '?' });
}

function sizesOf(value: unknown): Sizes {
  if (value instanceof Tensor) return [...value.shape];
  return isArray(value) ? value.map(sizesOf) : '?';
}

function format({
  layers,
  totalParameters,
  trainableParameters,
  modelSize,
  totalTrainingModes,
}: Summary): string {
  const show = (sizes: Sizes | number = '?'): string =>
    isArray(sizes) ? `[${sizes.map(show).join(', ')}]` : `${sizes}`;
  const header = ['', 'Name', 'Type', 'Params', 'Mode', 'In sizes', 'Out sizes'];
  const rows = layers.map(({ name, type, numParameters, training, inSize, outSize }, i) => {
    return [
      `${i}`,
      name,
      type,
      readable(numParameters),
      training ? 'train' : 'eval',
      show(inSize),
      show(outSize),
    ];
  });
  const topLevel = layers.filter(({ name }) => !layers.some((other) => name.startsWith(`${other.name}.`)));
  const others = totalParameters - sum(topLevel, ({ numParameters }) => numParameters);
  if (others > 0) rows.push(['', 'other params', 'n/a', readable(others), 'n/a', 'n/a', 'n/a']);

  const columns = layers.some(({ inSize }) => inSize) ? header.length : -2;
  const totals = [
    [readable(trainableParameters), 'Trainable params'],
    [readable(totalParameters - trainableParameters), 'Non-trainable params'],
    [readable(totalParameters), 'Total params'],
    [modelSize.toFixed(3), 'Total estimated model params size (MB)'],
    [`${totalTrainingModes.train}`, 'Modules in train mode'],
    [`${totalTrainingModes.eval}`, 'Modules in eval mode'],
  ];
  return [
    formatTable(
      header.slice(0, columns),
      rows.map((row) => row.slice(0, columns)),
      ['Params'],
    ),
    ...totals.map(([value, label]) => `${value.padEnd(9)} ${label}`),
  ].join('\n');
}

/** `123`, `1.2 K`, `400 M`. */
function readable(count: number): string {
  const group = Math.min(4, Math.floor((String(count).length - 1) / 3));
  const scaled = count / 1000 ** group;
  return group === 0
    ? `${count}`
    : `${scaled >= 100 ? Math.floor(scaled) : scaled.toFixed(1)} ${'KMBT'[group - 1]}`;
}
