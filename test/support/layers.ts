// Builds the layers and inputs that `test/reference/layers.py` describes.
import { nn, Tensor, torch } from 'fulmen';
import { camelCase } from '#lib/common/names';

interface Recipe {
  new?: string;
  args?: unknown[];
  kwargs?: object;
  randn?: number[];
  same?: true;
  packed?: unknown[];
}

/** One layer in PyTorch, and what it gave. */
export interface LayerCase {
  layer: Recipe;
  inputs: unknown[];
  named: object;
  printed: string;
  shapes: [string, number[]][];
  initial: Tensor;
  outputs: Tensor[];
  gradients: Tensor;
  evaluated?: Tensor[];
  buffers: Tensor;
}

const { PackedSequence, packSequence, padPackedSequence } = nn.utils.rnn;

function build(value: unknown, leaves: Tensor[]): unknown {
  if (Array.isArray(value)) return value.map((item) => build(item, leaves));
  if (typeof value !== 'object' || value === null || value instanceof Tensor) return value;
  const recipe: Recipe = value;
  if (recipe.randn) leaves.push(torch.randn(recipe.randn, { requiresGrad: true }));
  if (recipe.randn ?? recipe.same) return leaves.at(-1);
  if (recipe.packed) return packSequence(build(recipe.packed, leaves) as Tensor[], { enforceSorted: false });
  if (recipe.new) {
    const type = Reflect.get(nn, recipe.new) as typeof nn.Module;
    return Reflect.construct(type, argumentsOf(recipe.args!, recipe.kwargs!, leaves));
  }
  return Object.fromEntries(
    Object.entries(value).map(([key, item]) => [camelCase(key), build(item, leaves)]),
  );
}

function argumentsOf(positional: unknown[], named: object, leaves: Tensor[]): unknown[] {
  return build(Object.keys(named).length > 0 ? [...positional, named] : positional, leaves) as unknown[];
}

/** The tensors in a layer's output. */
export function flatten(output: unknown): Tensor[] {
  if (output instanceof PackedSequence) return padPackedSequence(output);
  if (Array.isArray(output)) return output.flatMap(flatten);
  return output instanceof Tensor ? [output] : [];
}

/** The layer and its arguments, with the leaves among them, as PyTorch made them. */
export function start({ layer, inputs, named }: LayerCase) {
  torch.manualSeed(0);
  const module = build(layer, []) as nn.Module;
  const leaves: Tensor[] = [];
  return { module, leaves, args: argumentsOf(inputs, named, leaves) };
}
