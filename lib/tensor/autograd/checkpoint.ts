// Activation checkpointing, of the kind that PyTorch calls non-reentrant.
import { checkFunction } from '../../common/arguments';
import { fromBytes } from '../creation';
import { getDefaultDtype, withDefaultDtype } from '../default-dtype';
import { backendOf } from '../device-backends';
import type { Device } from '../dtype';
import { captureAutocast, enableGrad, isGradEnabled } from '../modes';
import { native, type Handle } from '../native';
import { mapTensors } from '../nested';
import { defaultGeneratorOf, type Generator } from '../random';
import { scope } from '../memory';
import { adopt, Tensor } from '../tensor';

/** Notes where the generators are, and returns a function that runs a body from there and then comes back. */
function captureRandomness(devices: Iterable<Device>): (body: () => void) => void {
  const generators = Array.from(devices, defaultGeneratorOf);
  const positions = scope(() => generators.map((generator) => generator.getState().toBytes()));
  const moveTo = (generator: Generator, bytes: Uint8Array): unknown =>
    generator.setState(fromBytes(bytes, 'uint8', [bytes.length]));
  return (body) => {
    const current = generators.map((generator) => generator.getState());
    generators.forEach((generator, i) => moveTo(generator, positions[i]));
    try {
      body();
    } finally {
      generators.forEach((generator, i) => generator.setState(current[i]));
    }
  };
}

/** It is made where it cannot capture the call's inputs or outputs, which the graph would then keep alive. */
function recomputation<Args extends unknown[]>(
  body: (...args: Args) => unknown,
  template: Args,
  devices: Set<Device>,
): (inputs: Handle[]) => void {
  const inAutocast = captureAutocast();
  const withRandomness = captureRandomness(devices);
  const dtype = getDefaultDtype();
  return (handles) => {
    const inputs = handles.map(adopt);
    let next = 0;
    const args = mapTensors(template, () => inputs[next++]);
    withRandomness(() => enableGrad(() => inAutocast(() => withDefaultDtype(dtype, () => body(...args)))));
  };
}

/** Marks the place of an input. The graph holds the inputs themselves. */
const PLACEHOLDER = Object.create(Tensor.prototype) as Tensor;

/**
 * Returns `body(...args)`, but saves none of its intermediate results: the backward pass runs it again, with the
 * same random numbers and autocast. `body` must do the same work both times.
 */
export function checkpoint<Args extends unknown[], Result>(
  body: (...args: Args) => Result,
  ...args: Args
): Result {
  checkFunction('torch.checkpoint', 'body', body);
  if (!isGradEnabled()) return body(...args);

  const inputs: Tensor[] = [];
  const template = mapTensors(args, (tensor) => {
    inputs.push(tensor);
    return PLACEHOLDER;
  });
  const devices = new Set<Device>([
    'cpu',
    ...inputs.map((input) => input.device).filter((device) => backendOf(device).hasStreams),
  ]);
  return native.checkpoint(
    inputs.map((input) => input.handle),
    () => body(...args),
    recomputation(body, template, devices),
  );
}
