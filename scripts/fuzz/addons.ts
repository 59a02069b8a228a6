// Calls the addons' own functions, past the wrappers that would have checked the arguments. Each argument is mostly
// of the right kind, but may be closed, released, of another size or on another device.
import { torch } from 'fulmen';
import { loadAddon } from '#lib/runtime/index';
import { requireCpuPlugin } from '#lib/runtime/pjrt-plugins';
import { native } from '#lib/tensor/native';
import type { Pick, Subject } from './subject';
import { callText, Values } from './values';

type Addon = Record<string, (...args: unknown[]) => unknown>;

/** The makers of each kind of argument for one call, and what must follow that call. */
interface Scene {
  kinds: Record<string, () => unknown>;
  close?: () => void;
}

/** A subject for each function in `signatures`, whose words name the kinds that `open` gives. */
function subjectsOf(
  label: string,
  addon: Addon,
  signatures: Record<string, string>,
  open: (values: Values) => Scene,
): Subject[] {
  return Object.entries(signatures).map(([key, signature]) => {
    const name = `${label}.${key}`;
    const draw = (pick: Pick) => {
      const values = new Values(pick);
      const scene = open(values);
      const { int, bool, word, anything } = values;
      const bytes = () => new Uint8Array(pick([8, 8, 8, 0, 3, 16])).fill(pick([0, 0, 255]));
      const kinds: Scene['kinds'] = { int, bool, word, bytes, ...scene.kinds };
      const wrong = () => pick([anything, ...Object.values(kinds)])();
      const isWrong = () => pick([0, 1, 2, 3, 4, 5, 6, 7]) === 0;
      const args = (signature.match(/\w+/g) ?? []).map((kind) => (isWrong() ? wrong : kinds[kind])());
      const run = async (): Promise<void> => {
        try {
          await addon[key](...args);
        } finally {
          scene.close?.();
        }
      };
      return { text: callText(name, args), run };
    };
    return { name, count: 100, draw };
  });
}

/** `openClient` is left out, because it loads the library that a string names. */
const XLA = {
  fromHost: 'client type int bytes',
  toHost: 'array bytes',
  copyTo: 'array int',
  typeOf: 'array',
  release: 'array',
  compile: 'client signature text',
  compileSync: 'client signature text',
  serialize: 'executable',
  run: 'executable replicas int',
};

function pjrt(): Subject[] {
  const addon = loadAddon('xla') as Addon;
  const { handle: client } = addon.openClient(requireCpuPlugin().file, 2) as { handle: unknown };
  const pair = { dtype: 'float32', length: 2 };
  const identity = (type: string, attributes = ''): string =>
    `func.func @main(%x: ${type} ${attributes}) -> ${type} { return %x : ${type} }`;
  const [plain, donating] = ['', '{tf.aliasing_output = 0 : i32}'].map((each) =>
    identity('tensor<2xf32>', each),
  );
  const odd = ['tensor<f32>', 'tensor<2x2xf32>', 'tensor<2xcomplex<f32>>', '!stablehlo.token'];
  const executables = [plain, donating].flatMap((text) =>
    [[], [0, 1]].map((replicas) => addon.compileSync(client, { parameters: [pair], replicas }, text)),
  );
  const texts = [plain, ...odd.map((type) => identity(type)), addon.serialize(executables[1])];

  return subjectsOf('xla', addon, XLA, (values) => {
    const { pick } = values;
    const type = () => pick([pair, pair, { dtype: values.dtype(), length: values.int() }]);
    const arrays = [0, 1, 0].map((device) => addon.fromHost(client, pair, device, new Uint8Array(8)));
    addon.release(arrays[2]);
    const array = () => pick(arrays);
    const kinds = {
      type,
      array,
      client: () => client,
      executable: () => pick(executables),
      text: () => pick(texts),
      signature: () => ({
        parameters: values.list(type, pick([1, 1, 0, 2])),
        replicas: values.list(values.int, pick([0, 1, 2])),
      }),
      replicas: () => values.list(() => values.list(array, pick([1, 1, 1, 0, 2])), pick([1, 2, 0])),
    };
    return { kinds };
  });
}

const CORE = {
  closeLazyMode: 'mode',
  setRecording: 'mode bool',
  makeLazy: 'mode tensor',
  bringBack: 'tensor',
  hostCopy: 'mode storage',
  takeFreed: 'mode',
  cutTrace: 'mode',
  releaseTrace: 'trace',
  traceKey: 'trace',
  describeTrace: 'trace',
  traceStorages: 'trace',
  traceSeeds: 'trace',
  traceNumbers: 'trace sources',
  recordProgram: 'tensors body',
  observeOperators: 'names body',
  closeRange: 'int',
  copyRows: 'tensor bytes',
  writeBytes: 'tensor bytes',
  readLater: 'tensor',
  leadsTo: 'tensor tensors',
  markChanged: 'tensors',
  isTouched: 'tensor',
  settle: 'word',
  aside: 'body',
  collectYoung: '',
  weakenCallbacks: '',
};

/** Each call meets an open lazy mode, with a trace and a tensor that has no memory yet. */
function core(): Subject[] {
  const addon = native as unknown as Addon;
  return subjectsOf('core', addon, CORE, (values) => {
    const { pick, int } = values;
    const mode = addon.openLazyMode(String, () => pick([undefined, undefined, new Uint8Array(8)]));
    const close = (): void => void addon.closeLazyMode(mode);
    const input = torch.ones([2]);
    addon.makeLazy(mode, input.handle);
    addon.setRecording(mode, true);
    const tensors = [input, input.add(2).clamp(0, 1), values.tensor()];
    const trace = addon.cutTrace(mode);
    addon.setRecording(mode, values.bool());
    const tensor = () => pick(tensors).handle;
    const body = () => pick([() => [pick(tensors).mul(2).handle], () => addon.releaseTrace(trace), close]);
    const source = () =>
      pick([{ buffer: int() }, { call: int(), position: int(), item: pick([null, int()]) }]);
    const kinds = {
      tensor,
      body,
      mode: () => mode,
      trace: () => trace,
      tensors: () => values.list(tensor),
      storage: () => pick([addon.storageId(tensor()), int()]),
      sources: () => values.list(source, 1),
      names: () => ['aten::mul'],
    };
    const finish = (): void => {
      addon.strengthenCallbacks();
      close();
      for (const each of tensors) each.sum();
    };
    return { kinds, close: finish };
  });
}

/** The functions of the xla addon, and those of the core addon that no public function passes values on to. */
export function addons(): Subject[] {
  return [...pjrt(), ...core()];
}
