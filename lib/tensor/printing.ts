// Tensors as text, laid out as PyTorch lays them out.
import { inspect } from 'node:util';
import { checkOptions } from '../common/arguments';
import { getDefaultDtype } from './default-dtype';
import { isComplexDType, isFloatDType } from './dtype';
import { noGrad } from './modes';
import { NumberFormat } from './number-format';
import type { Nested } from './readout';
import type { Complex } from './scalar';
import { scope } from './memory';
import { defineMethods, Parameter, type Tensor } from './tensor';

/** How tensors print. */
export interface PrintOptions {
  /** Digits after the point. 4 at first. */
  precision?: number;
  /** A tensor with more elements is abridged. 1,000 at first. */
  threshold?: number;
  /** The entries shown at each end of an abridged dimension. 3 at first. */
  edgeitems?: number;
  /** The characters in a line. 80 at first. */
  linewidth?: number;
  /** Forces scientific notation on or off. `null`, as at first, decides by the values. */
  sciMode?: boolean | null;
}

const settings: Required<PrintOptions> = {
  precision: 4,
  threshold: 1000,
  edgeitems: 3,
  linewidth: 80,
  sciMode: null,
};

/** Changes how tensors print, in this thread. */
export function setPrintoptions(options: PrintOptions): void {
  checkOptions('torch.setPrintoptions', options, Object.keys(settings));
  Object.assign(
    settings,
    Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined)),
  );
}

const PREFIX = 'tensor(';

type Element = number | bigint | boolean | Complex;

/** Formats each element to one width. */
interface Cells {
  width: number;
  format(element: Element): string;
}

function cellsFor(tensor: Tensor, elements: Element[]): Cells {
  if (isFloatDType(tensor.dtype)) return new NumberFormat(elements as number[], settings);
  if (isComplexDType(tensor.dtype)) {
    const [real, imag] = (['real', 'imag'] as const).map(
      (part) =>
        new NumberFormat(
          (elements as Complex[]).map((z) => z[part]),
          settings,
        ),
    );
    return {
      width: real.width + imag.width + 1,
      format: (z: Complex) =>
        `${real.format(z.real)}${imag
          .format(z.imag)
          .trimStart()
          .replace(/^(?!-)/, '+')}j`,
    };
  }
  const text = (element: bigint | boolean): string =>
    element === true ? 'True' : element === false ? 'False' : String(element);
  const width = (elements as bigint[]).reduce((widest, element) => Math.max(widest, text(element).length), 1);
  return { width, format: (element: bigint) => text(element).padStart(width) };
}

/** Only the elements that will be shown, and for each dimension whether some were left out. */
function abridge(tensor: Tensor): [shown: Tensor, cut: boolean[]] {
  const { edgeitems, threshold } = settings;
  const cut = tensor.shape.map((size) => tensor.numel() > threshold && size > 2 * edgeitems);
  let shown = tensor;
  for (const [dim, size] of tensor.shape.entries()) {
    if (!cut[dim]) continue;
    const edges = Array.from({ length: 2 * edgeitems }, (_, i) =>
      i < edgeitems ? i : size - 2 * edgeitems + i,
    );
    shown = shown.get(...Array<':'>(dim).fill(':'), edges);
  }
  return [shown, cut];
}

function formatElements(tensor: Tensor): string {
  const [shown, cut] = abridge(tensor);
  const isInteger = tensor.dtype.includes('int');
  const values: Nested<Element> = isInteger ? shown.tolist({ bigint: true }) : shown.tolist();
  const cells = cellsFor(tensor, ([values] as unknown[]).flat(cut.length) as Element[]);

  const format = (value: Nested<Element>, dim: number): string => {
    if (!Array.isArray(value)) return cells.format(value);
    const indent = PREFIX.length + dim;
    const below = cut.length - dim - 1;
    const entries = value.map((entry) => format(entry, dim + 1));
    if (cut[dim]) entries.splice(settings.edgeitems, 0, below > 0 ? '...' : ' ...');

    const perLine =
      below > 0 ? 1 : Math.max(1, Math.floor((settings.linewidth - indent) / (cells.width + 2)));
    const lines: string[] = [];
    for (let i = 0; i < entries.length; i += perLine) lines.push(entries.slice(i, i + perLine).join(', '));
    return `[${lines.join(`,${'\n'.repeat(Math.max(below, 1))}${' '.repeat(indent + 1)}`)}]`;
  };
  return format(values, 0);
}

/** What follows the elements: whatever a reader could not tell from them. */
function annotations(tensor: Tensor): string[] {
  const { dtype, device, shape, gradFn } = tensor;
  const isEmpty = tensor.numel() === 0;
  const isHidden = isEmpty || device === 'meta';
  const defaultComplex = getDefaultDtype() === 'float64' ? 'complex128' : 'complex64';
  const evident = isHidden ? [getDefaultDtype()] : [getDefaultDtype(), defaultComplex, 'int64', 'bool'];
  return [
    device !== 'cpu' && `device='${device}'`,
    (device === 'meta' || (isEmpty && shape.length !== 1)) &&
      `size=(${shape.join(', ')}${shape.length === 1 ? ',' : ''})`,
    !evident.includes(dtype) && `dtype=torch.${dtype}`,
    gradFn
      ? `grad_fn=<${gradFn.name.replace(/^.*::|>$/g, '')}>`
      : tensor.requiresGrad && 'requires_grad=True',
  ].filter((annotation) => annotation !== false);
}

function print(tensor: Tensor): string {
  if (tensor.isDisposed) return 'tensor(<freed>)';
  let text = PREFIX;
  if (tensor.device === 'meta') text += '...';
  else if (tensor.numel() === 0) text += '[]';
  else text += scope(() => noGrad(() => formatElements(tensor.isSparse ? tensor.toDense() : tensor)));

  // PyTorch counts the last line of the elements as two characters longer than it is.
  let column = text.length - text.lastIndexOf('\n') + 1;
  for (const annotation of annotations(tensor)) {
    const fits = column + annotation.length + 2 <= settings.linewidth;
    text += fits ? `, ${annotation}` : `,\n${' '.repeat(PREFIX.length)}${annotation}`;
    column = (fits ? column + 2 : PREFIX.length) + annotation.length;
  }
  return `${tensor instanceof Parameter ? 'Parameter containing:\n' : ''}${text})`;
}

declare module './tensor' {
  interface Tensor {
    /** The tensor as PyTorch prints it. `console.log` shows the same. */
    toString(): string;
    [inspect.custom](): string;
  }
}

defineMethods({
  toString() {
    return print(this);
  },
  [inspect.custom]() {
    return print(this);
  },
});
