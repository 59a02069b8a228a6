// Reads the graph and the tensors out of a `.pt2` archive.
import type { Layout } from '../common/layout';
import { describe } from '../common/values';
import { FileFormatError, type ZipReader } from '../serialization';
import { allocate, fill, tensorOver, type View } from '../serialization/storage';
import { Parameter, type Device, type Tensor } from '../tensor';
import { corrupt } from '../serialization/input-file';
import * as layouts from './layout';
import { deviceOf, dtypeOf, SCHEMA_MAJOR, unsupported } from './schema';
import type { Argument, PayloadConfig, Program, Size, TensorMeta } from './schema';

/** With its stack traces, a graph takes about 2 KB a call. */
const MAX_JSON_BYTES = 256 * 2 ** 20;

const GRAPH = 'models/model.json';
const SAVE_AGAIN = 'Save it again with torch.export.save from PyTorch 2.9 or later.';

async function readJson<T>(zip: ZipReader, name: string, layout: Layout): Promise<T> {
  return layouts.parseAs<T>(name, String(await zip.read(name, MAX_JSON_BYTES)), layout);
}

/** The archive's program, if it is of a version that Fulmen reads. */
export async function readProgram(zip: ZipReader): Promise<Program> {
  if (zip.has('data.pkl')) throw new FileFormatError('it is not an exported program. Try torch.load.');
  if (!zip.has(GRAPH) || !zip.has('data/weights/model_weights_config.json')) {
    throw new FileFormatError(
      `it holds ${describe(zip.names)}, but no graph with raw weights. ${SAVE_AGAIN}`,
    );
  }
  if (zip.has('byteorder') && String(await zip.read('byteorder', 16)) !== 'little') {
    throw new FileFormatError(`it comes from a big-endian machine. ${SAVE_AGAIN}`);
  }
  const program = await readJson<Program>(zip, GRAPH, layouts.versioned);
  const { major, minor } = program.schema_version;
  if (major !== SCHEMA_MAJOR) {
    throw new FileFormatError(
      `it has schema version ${major}.${minor}, from PyTorch ${program.torch_version}, and Fulmen reads ${SCHEMA_MAJOR}.x. Export it with the PyTorch of torch.version.`,
    );
  }
  layouts.checkLayout(GRAPH, program, layouts.program);
  checkSignature(program);
  return program;
}

function checkSignature({ graph_module: { graph, signature, module_call_graph } }: Program): void {
  const isDescribed = ({ as_tensor }: Argument): boolean =>
    !as_tensor || Object.hasOwn(graph.tensor_values, as_tensor.name);
  if (
    !module_call_graph.at(0)?.signature ||
    signature.input_specs.length !== graph.inputs.length ||
    signature.output_specs.length !== graph.outputs.length ||
    !graph.inputs.every(isDescribed)
  ) {
    throw corrupt('the graph does not match its signature');
  }
}

function viewOf(meta: TensorMeta): View {
  const fixed = (size: Size): number => size.as_int ?? NaN;
  return {
    dtype: dtypeOf(meta.dtype),
    shape: meta.sizes.map(fixed),
    stride: meta.strides.map(fixed),
    offset: fixed(meta.storage_offset),
  };
}

/**
 * Fills `tensors` with the parameters, buffers and constants by name. Names that read one storage in the
 * same way were tied, and get one object. After a failure, what `tensors` holds is the caller's to free.
 */
export async function readTensors(
  zip: ZipReader,
  program: Program,
  place: (saved: Device) => Device,
  tensors: Map<string, Tensor>,
): Promise<void> {
  const specs = program.graph_module.signature.input_specs;
  const parameters = new Set(specs.map((spec) => spec.parameter?.parameter_name));
  const storages = new Map<string, Tensor>();
  const views = new Map<string, Tensor>();
  try {
    for (const kind of ['weights', 'constants']) {
      const { config } = await readJson<PayloadConfig>(
        zip,
        `data/${kind}/model_${kind}_config.json`,
        layouts.payloadConfig,
      );
      for (const [name, { path_name, use_pickle, tensor_meta: meta }] of Object.entries(config)) {
        if (use_pickle) throw unsupported(`a tensor subclass or a custom object as ${describe(name)}`);
        if (!meta) throw corrupt(`the tensor ${describe(name)} has no description`);
        const record = `data/${kind}/${path_name}`;
        if (!storages.has(record)) {
          storages.set(record, allocate(zip.size(record), place(deviceOf(meta.device))));
          await fill(storages.get(record)!, zip.chunks(record));
        }
        const view = viewOf(meta);
        const identity = JSON.stringify([record, view, parameters.has(name)]);
        if (!views.has(identity)) {
          const data = tensorOver(storages.get(record)!, view);
          views.set(identity, parameters.has(name) ? new Parameter(data, meta.requires_grad) : data);
          if (parameters.has(name)) data.dispose();
        }
        tensors.set(name, views.get(identity)!);
      }
    }
  } finally {
    for (const bytes of storages.values()) bytes.dispose();
  }
}
