// What `fulmen inspect` says of a checkpoint, as data and as text.
import { MisconfigurationError } from '../common/errors';
import { formatTable, printable } from '../common/table';
import { describe, isArray, isPlainObject } from '../common/values';
import type { State } from '../core';
import { plainHyperparams } from '../loggers/values';
import { load } from '../serialization';
import { statFile } from '../storage';
import { Tensor } from '../tensor';

const CALL = 'fulmen inspect';

/** A value on a line of the text is cut at this length. */
const MAX_CHARACTERS = 100;

/** Plain data that JSON can hold. What the file lacks is `null` or empty. */
export interface Report {
  file: string;
  bytes: number;
  writer: 'fulmen' | 'lightning' | null;
  /** The version of what only Fulmen saves. */
  format: number | null;
  lightningVersion: string | null;
  epoch: number | null;
  globalStep: number | null;
  /** Whether `fit` can go on from it. */
  resumable: boolean;
  hyperParameters: State;
  datamoduleHyperParameters: State;
  weights: { name: string; dtype: string; shape: number[] }[];
  /** The elements of all weights, buffers included. */
  elements: number;
  /** Each optimizer's parameter groups, with a count in place of the list `params`. */
  optimizers: State[][];
  lrSchedulers: State[];
  callbacks: Record<string, State>;
}

const recordOf = (value: unknown): State => (isPlainObject(value) ? value : {});
const listOf = (value: unknown): readonly unknown[] => (isArray(value) ? value : []);
const numberOf = (value: unknown): number | null => (typeof value === 'number' ? value : null);
const plain = (value: unknown): State => plainHyperparams(CALL, recordOf(value));

/** Reads `file`. It trusts none of the layout: any `torch.save` archive may be given. */
export async function reportOn(file: string): Promise<Report> {
  const loaded = await load<unknown>(file, { mapLocation: 'cpu' });
  const isCheckpoint = isPlainObject(loaded) && isPlainObject(loaded.state_dict);
  const checkpoint = isCheckpoint ? loaded : { state_dict: loaded };
  const tensors = Object.entries(recordOf(checkpoint.state_dict)).filter(
    (entry): entry is [string, Tensor] => entry[1] instanceof Tensor,
  );
  if (!isCheckpoint && tensors.length === 0) {
    throw new MisconfigurationError(
      `${CALL}: '${file}' holds neither a 'state_dict' nor named weights, but ${printable(describe(loaded, 1))}.`,
    );
  }
  const version = checkpoint['pytorch-lightning_version'];
  const lightningVersion = typeof version === 'string' ? version : null;
  const format = numberOf(recordOf(checkpoint.fulmen).format);
  const resumable = isArray(checkpoint.optimizer_states);
  return {
    file,
    bytes: (await statFile(file))?.size ?? 0,
    // With only weights, Fulmen's checkpoint and Lightning's cannot be told apart.
    writer: format !== null ? 'fulmen' : lightningVersion && resumable ? 'lightning' : null,
    format,
    lightningVersion,
    epoch: numberOf(checkpoint.epoch),
    globalStep: numberOf(checkpoint.global_step),
    resumable,
    hyperParameters: plain(checkpoint.hyper_parameters),
    datamoduleHyperParameters: plain(checkpoint.datamodule_hyper_parameters),
    weights: tensors.map(([name, { dtype, shape }]) => ({ name, dtype, shape })),
    elements: tensors.reduce((sum, [, tensor]) => sum + tensor.numel(), 0),
    optimizers: listOf(checkpoint.optimizer_states).map((state) =>
      listOf(recordOf(state).param_groups).map((group) => ({
        ...plain(group),
        params: listOf(recordOf(group).params).length,
      })),
    ),
    lrSchedulers: listOf(checkpoint.lr_schedulers).map(plain),
    callbacks: Object.fromEntries(
      Object.entries(recordOf(checkpoint.callbacks)).map(([key, state]) => [key, plain(state)]),
    ),
  };
}

function show(value: unknown): string {
  const text = typeof value === 'number' ? String(value) : JSON.stringify(value);
  return text.length > MAX_CHARACTERS ? `${text.slice(0, MAX_CHARACTERS)}…` : text;
}

function section(title: string, state: State): string[] {
  const entries = Object.entries(state).filter(([, value]) => value !== null && value !== '');
  return entries.length > 0 ? ['', title, ...entries.map(([key, value]) => `  ${key}: ${show(value)}`)] : [];
}

function kindOf({ writer, format, lightningVersion }: Report): string {
  if (writer === 'fulmen') return `a Fulmen checkpoint of format ${format}`;
  if (writer === 'lightning') return `a checkpoint of Lightning ${lightningVersion}`;
  return lightningVersion ? 'a checkpoint with only weights' : 'a file of weights';
}

/** The report for a terminal. No name in the file can act as a control sequence. */
export function formatReport(report: Report): string {
  const { file, bytes, epoch, globalStep, resumable, weights, elements, optimizers, lrSchedulers } = report;
  const count = (number: number): string => number.toLocaleString('en-US');
  const place = globalStep === null ? '' : `Epoch ${epoch}, step ${globalStep}. `;
  const lines = [
    `${file}: ${kindOf(report)}, ${count(bytes)} bytes`,
    `${place}Training ${resumable ? 'can' : 'cannot'} resume from it.`,
    ...section('Hyperparameters', report.hyperParameters),
    ...section("The data module's hyperparameters", report.datamoduleHyperParameters),
    ...optimizers.flatMap((groups, i) =>
      groups.flatMap((group, j) => section(`Optimizer ${i}, group ${j}`, group)),
    ),
    ...lrSchedulers.flatMap((state, i) => section(`Scheduler ${i}`, state)),
    ...Object.entries(report.callbacks).flatMap(([key, state]) => section(key, state)),
  ];
  const rows = weights.map(({ name, dtype, shape }) => [name, dtype, `[${shape.join(', ')}]`]);
  const table = formatTable(['Name', 'Type', 'Shape'], rows);
  return [...lines.map(printable), '', table, `${count(elements)} elements in ${rows.length} tensors`].join(
    '\n',
  );
}
