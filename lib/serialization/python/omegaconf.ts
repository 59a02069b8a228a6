// OmegaConf's configs, which Hydra passes to a module as its hyperparameters. They become the data that they hold.
import { MAX_DEPTH } from '../../common/tree';
import { isKind, type Pickled, type PickledCall } from '../pickle/values';
import type { Builder, Loader } from './loader';

/** A value that is wholly a reference to another: `${a.b}` from the root, or `${.a}` from its own container. */
const REFERENCE = /^\$\{(\.*)([\w-]+(?:\.[\w-]+)*)\}$/;

function entryOf(dict: Pickled | undefined, key: string, loader: Loader): Pickled | undefined {
  if (!isKind(dict, 'dict', 'list')) return undefined;
  if (dict.kind === 'list') return dict.items[Number(key)];
  loader.spend(dict.items.length);
  const index = dict.items.findIndex((item, i) => i % 2 === 0 && item === key);
  return index < 0 ? undefined : dict.items[index + 1];
}

function attributeOf(node: Pickled | undefined, name: string, loader: Loader): Pickled | undefined {
  return isKind(node, 'call') ? entryOf(node.state, name, loader) : undefined;
}

/** The node that `text` refers to from `node`, if it is a reference and the config has that node. */
function referent(node: PickledCall, text: string, loader: Loader): Pickled | undefined {
  const [, dots, keys] = REFERENCE.exec(text) ?? [];
  if (!keys) return undefined;
  let base: Pickled | undefined = node;
  for (let level = 0; level < Math.min(dots.length || Infinity, MAX_DEPTH); level++) {
    const parent = attributeOf(base, '_parent', loader);
    if (!parent) break;
    base = parent;
  }
  loader.spend(text.length);
  for (const key of keys.split('.')) base = entryOf(attributeOf(base, '_content', loader), key, loader);
  return base;
}

/** The builder of the nodes that keep their value in the attribute `name`. */
function valueIn(name: string): Builder {
  return (node, loader) => {
    const value = attributeOf(node, name, loader);
    if (value === undefined) return undefined;
    if (name === '_content') loader.foreignNames.add(node.callee);
    return loader.convert((typeof value === 'string' && referent(node, value, loader)) || value);
  };
}

const VALUE_NODES = ['Any', 'String', 'Integer', 'Float', 'Boolean', 'Bytes', 'Path', 'Enum'];

/** By the names of OmegaConf 2. */
export const omegaConfBuilders: Record<string, Builder> = {
  'omegaconf.dictconfig.DictConfig': valueIn('_content'),
  'omegaconf.listconfig.ListConfig': valueIn('_content'),
  'omegaconf.base.UnionNode': valueIn('_content'),
  ...Object.fromEntries(VALUE_NODES.map((kind) => [`omegaconf.nodes.${kind}Node`, valueIn('_val')])),
};
